"""What an Intel GPU would refuse or ignore, among the calls that the simulated one is given."""

from __future__ import annotations

import functools
import inspect
import threading
import weakref
from typing import Any

import torch
from torch import Tensor

from ..hooks import callers
from ..hooks.wrapping import attach
from ..records.events import Obstacle
from . import _torch_private, arguments
from .fingerprint import is_dense
from .sites import IN_AN_IMPORT, Sites

_ALLOCATION_LIMIT = 4 * 2**30
_PACKAGE = __name__.partition(".")[0]
_finders: weakref.WeakValueDictionary[int, ObstacleFinder] = weakref.WeakValueDictionary()


class ObstacleFinder:
    """Notes each obstacle where it starts. What merely follows from one is left out."""

    def __init__(self, sites: Sites) -> None:
        self.found: dict[Obstacle, None] = {}  # in the order of their first appearance
        self._sites = sites
        _finders[threading.get_ident()] = self
        attach("mixed-precision", _note_precision_for_cuda)
        attach("cuda-function", _note_function_of_cuda)

    def call(self, function: Any, operator: str, /, *args: Any, **kwargs: Any) -> Any:
        inputs, plain = arguments.split((*args, *kwargs.values()))
        devices = [*(t.device for t in inputs), *(v for v in plain if isinstance(v, torch.device))]
        if any(device.type == "xpu" for device in devices) and _is_missing(operator):
            self.note("missing-operator", operator)  # before the call, which may raise
        result = function(*args, **kwargs)
        outputs, _ = arguments.split([result])
        if any(map(_is_double, outputs)) and not any(map(_is_double, inputs)):
            self.note("float64", operator)
        if _large_storages(outputs) - _large_storages(inputs):
            self.note("large-allocation", operator)
        return result

    def note(self, kind: str, operator: str) -> None:
        if (site := self._sites.here()) is not IN_AN_IMPORT:
            self.found[Obstacle(kind, operator, site.file, site.line)] = None


def _note_precision_for_cuda(initialise: Any, /, *args: Any, **kwargs: Any) -> None:
    initialise(*args, **kwargs)
    given = inspect.signature(initialise).bind(*args, **kwargs).arguments
    device = given.get("device_type", given.get("device", "cuda"))
    if device == "cuda" and given.get("enabled", True):
        _note_leftover(f"{type(args[0]).__name__} for CUDA")


def _note_function_of_cuda(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    caller = next(f for f in callers.frames() if not callers.module_of(f).startswith(_PACKAGE))
    if callers.owner_of(caller) is callers.Owner.USER:  # libraries call these for every device
        _note_leftover(f"torch.cuda.{function.__name__}")
    return function(*args, **kwargs)


def _note_leftover(name: str) -> None:
    if finder := _finders.get(threading.get_ident()):
        finder.note("cuda-leftover", name)


@functools.cache
def _is_missing(operator: str) -> bool:
    from ..simulator.intel import lacks

    if operator.startswith(("aten::", "torchvision::")):
        return lacks(operator)
    return _torch_private.has_no_kernel_for_xpu(operator)  # an extension's may serve any device


def _is_double(tensor: Tensor) -> bool:
    return tensor.is_xpu and tensor.dtype in (torch.float64, torch.complex128)


def _large_storages(tensors: list[Tensor]) -> set[int]:
    storages = (t.untyped_storage() for t in tensors if t.is_xpu and is_dense(t))
    return {storage.data_ptr() for storage in storages if storage.nbytes() >= _ALLOCATION_LIMIT}
