"""Some of torch's shape rules raise the stock kernel's error about determinism while tracing."""

from __future__ import annotations

import contextlib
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
    mended = tuple(error for error, family in _ON_CUDA.items() if family not in settings.skip)

    def unless_mended(original: Function, caller: str) -> None:
        if caller not in mended:
            original(caller)

    def unpool_quietly(original: Function, input: Tensor, *args: Any) -> Tensor:
        with Undo() as quiet:  # the alert is not told the device
            if input.device.type in settings.devices:
                quiet.wrap(*alert, lambda original, caller: None)
            return original(input, *args)

    if "cuda" in settings.devices:
        undo.wrap(*alert, unless_mended)
    if "max_unpool" not in settings.skip:
        with contextlib.suppress(Unsupported):  # older torch has no such rule
            undo.wrap(*private.unpooling_decomposition(), unpool_quietly)
