"""What an Intel GPU would refuse, among the calls that the simulated one is given."""

from __future__ import annotations

from collections.abc import Iterator

import torch
from torch import Tensor

from ..testing import _intel
from .fingerprint import is_dense

_ALLOCATION_LIMIT = 4 * 2**30


def before_call(operator: str, inputs: list[Tensor]) -> Iterator[str]:
    """The kinds of obstacle that show before a call, which may then raise."""
    if any(tensor.is_xpu for tensor in inputs) and _intel.lacks(operator):
        yield "missing-operator"


def after_call(inputs: list[Tensor], outputs: list[Tensor]) -> Iterator[str]:
    """Those that start at this call. What merely follows from one is left out."""
    if any(map(_is_double, outputs)) and not any(map(_is_double, inputs)):
        yield "float64"
    if _large_storages(outputs) - _large_storages(inputs):
        yield "large-allocation"


def _is_double(tensor: Tensor) -> bool:
    return tensor.is_xpu and tensor.dtype in (torch.float64, torch.complex128)


def _large_storages(tensors: list[Tensor]) -> set[int]:
    storages = (t.untyped_storage() for t in tensors if t.is_xpu and is_dense(t))
    return {storage.data_ptr() for storage in storages if storage.nbytes() >= _ALLOCATION_LIMIT}
