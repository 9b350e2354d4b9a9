"""What an Intel GPU would refuse, among the calls that the simulated one is given."""

from __future__ import annotations

import functools
from typing import Any

import torch
from torch import Tensor

from ..records.events import Obstacle
from . import _torch_private, arguments
from .fingerprint import is_dense
from .sites import Sites

_ALLOCATION_LIMIT = 4 * 2**30


class ObstacleFinder:
    """Notes each obstacle where it starts. What merely follows from one is left out."""

    def __init__(self, sites: Sites) -> None:
        self.found: dict[Obstacle, None] = {}  # in the order of their first appearance
        self._sites = sites

    def call(self, function: Any, operator: str, /, *args: Any, **kwargs: Any) -> Any:
        inputs, plain = arguments.split((*args, *kwargs.values()))
        devices = [*(t.device for t in inputs), *(v for v in plain if isinstance(v, torch.device))]
        if any(device.type == "xpu" for device in devices) and _is_missing(operator):
            self._note("missing-operator", operator)  # before the call, which may raise
        result = function(*args, **kwargs)
        outputs, _ = arguments.split([result])
        if any(map(_is_double, outputs)) and not any(map(_is_double, inputs)):
            self._note("float64", operator)
        if _large_storages(outputs) - _large_storages(inputs):
            self._note("large-allocation", operator)
        return result

    def _note(self, kind: str, operator: str) -> None:
        site = self._sites.here()
        self.found[Obstacle(kind, operator, site.file, site.line)] = None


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
