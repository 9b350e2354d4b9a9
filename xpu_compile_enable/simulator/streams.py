"""`torch.xpu.Stream` and `torch.xpu.Event`. Work is done when its call returns, so none waits."""

from __future__ import annotations

from typing import Any

import torch

from .facts import has_come
from .rebind import rebind

_library = torch.library.Library("aten", "IMPL")


class Stream(torch.Stream):
    priority: int

    def __new__(cls, device: Any = None, priority: int = 0, **identity: int) -> Stream:
        create: Any = super().__new__
        with torch.xpu.device(device):  # Refuses any device but the one there is.
            stream: Stream = create(cls, **identity) if identity else create(cls, "xpu:0")
        stream.priority = priority
        return stream


class Event(torch.Event):
    def __new__(cls, enable_timing: bool = False) -> Any:
        # Not an instance of this class: torch's `elapsed_time` refuses those of any subclass.
        return torch.Event("xpu", enable_timing=enable_timing)


def _current_stream(device_index: int) -> tuple[int, int, int]:
    return torch.ops._simulated_xpu.current_stream(), 0, torch._C._autograd.DeviceType.XPU.value


def _set_stream(stream_id: int, device_index: int, device_type: int) -> None:
    torch.ops._simulated_xpu.set_current_stream(stream_id)


def install() -> None:
    vars(torch._C).update(_xpu_getCurrentStream=_current_stream, _xpu_setStream=_set_stream)
    rebind(torch.xpu, "Stream", Stream)
    rebind(torch.xpu, "Event", Event)
    if not has_come("2.6"):  # Its Dynamo checks for these as it loads.
        torch._streambase._StreamBase.register(Stream)  # type: ignore[attr-defined]
        torch._streambase._EventBase.register(Event)  # type: ignore[attr-defined]
    _library.impl("record_stream", lambda tensor, stream: None, "XPU")
