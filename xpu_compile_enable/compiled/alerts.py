"""Some of torch's shape rules raise the stock kernel's error about determinism while tracing."""

from __future__ import annotations

from typing import Any

from torch import Tensor

from .._core import torch_private
from .._core.patch import Unsupported
from .._core.settings import Settings
from .._core.undo import Function, Undo
from . import private

_ON_CUDA = {
    "median CUDA with indices output": "median",
    "_histc_cuda with floating point input": "histogram",
}


def silence(settings: Settings, undo: Undo) -> None:
    alert = torch_private.python_alerts(), "alert_not_deterministic"
    on_cuda = _ON_CUDA if "cuda" in settings.devices else {}
    mended = [error for error, family in on_cuda.items() if family not in settings.skip]

    def unless_mended(original: Function, caller: str) -> None:
        if caller not in mended:
            original(caller)

    def unpool_quietly(original: Function, input: Tensor, *args: Any) -> Tensor:
        with Undo() as quiet:  # the alert is not told the device
            if input.device.type in settings.devices:
                quiet.wrap(*alert, lambda original, caller: None)
            return original(input, *args)

    if "max_unpool" not in settings.skip:
        try:
            undo.wrap(*private.unpooling_decomposition(), unpool_quietly)
        except Unsupported:  # older torch calls the operator, which still raises on other devices
            mended += [f"max_unpooling{rank}d_forward_out" for rank in (2, 3)]
    if mended:
        undo.wrap(*alert, unless_mended)
