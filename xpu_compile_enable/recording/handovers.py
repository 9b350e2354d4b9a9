"""`tolist()` and `numpy()` hand a tensor's values over without any operator that reads them.

So each is followed by a `detach()`, which the recorder takes as the sign of a handover. Like any
operator, that reaches it only where the program itself is at work, and with the plain tensor.
"""

from __future__ import annotations

import threading
from typing import Any

import torch
from torch import Tensor

from ..hooks.wrapping import attach
from . import observer


class _Announced(threading.local):
    method = ""


_announced = _Announced()


def watch() -> None:
    attach("handover", _announce)


def take() -> str:
    """The method for which this thread's current operator stands, or "". It is given only once."""
    method, _announced.method = _announced.method, ""
    return method


def _announce(method: Any, tensor: Tensor, *args: Any, **kwargs: Any) -> Any:
    values = method(tensor, *args, **kwargs)
    # A subclass comes back here through `__torch_function__`, and must not count twice.
    if observer.here.observers and not torch.overrides.has_torch_function_unary(tensor):
        _announced.method = method.__name__
        try:
            tensor.detach()
        finally:
            take()
    return values
