"""`torch.xpu.Stream` and `torch.xpu.Event`. Every call is synchronous, so nothing has to wait."""

from __future__ import annotations

from typing import Any

import torch

from .facts import torch_is_at_least
from .rebind import rebind

_library = torch.library.Library("aten", "IMPL")


class Stream(torch.Stream):
    priority: int

    def __new__(cls, device: Any = None, priority: int = 0, **identity: int) -> Stream:
        create: Any = super().__new__
        with torch.xpu.device(device):  # Raises for any device but xpu:0.
            stream: Stream = create(cls, **identity) if identity else create(cls, "xpu:0")
        stream.priority = priority
        return stream


class Event(torch.Event):
    def __new__(cls, enable_timing: bool = False) -> Any:
        # A plain torch.Event, because `elapsed_time` refuses an instance of any subclass.
        return torch.Event("xpu", enable_timing=enable_timing)


def _current_stream(device_index: int) -> tuple[int, int, int]:
    return torch.ops._simulated_xpu.current_stream(), 0, torch._C._autograd.DeviceType.XPU.value


def _set_stream(stream_id: int, device_index: int, device_type: int) -> None:
    torch.ops._simulated_xpu.set_current_stream(stream_id)


def install() -> None:
    vars(torch._C).update(_xpu_getCurrentStream=_current_stream, _xpu_setStream=_set_stream)
    rebind(torch.xpu, "Stream", Stream)
    rebind(torch.xpu, "Event", Event)
    if not torch_is_at_least("2.6"):  # Dynamo checks these base classes as it loads.
        torch._streambase._StreamBase.register(Stream)  # type: ignore[attr-defined]
        torch._streambase._EventBase.register(Event)  # type: ignore[attr-defined]
    _library.impl("record_stream", lambda tensor, stream: None, "XPU")
