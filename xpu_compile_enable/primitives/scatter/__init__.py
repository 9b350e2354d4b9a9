"""Writing values to places that the data names, where several may name the same one.

`result` is a contiguous [outer, slots, inner]. `index` and `source` are [outer, terms, inner], with
any strides, and `index` names a slot. A term whose index is out of range is left out; with a
`complaint`, that also fails an assertion on the device.
"""

from __future__ import annotations

from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from ...runtime.routes import Primitive
from ...runtime.self_check import wave
from ...runtime.tuning import channel_class
from . import plain
from .rules import BITS, FEW_TERMS, MAX_TERMS, Way, way_to_add

__all__ = ["add", "add_if_fast", "assign", "assign_if_fast", "multiply"]

# These two ways do some work for every slot, and torch's fallback only for every term.
_SLOTS_FOR_A_TERM = {Way.SORTED: 64, Way.FIXED_POINT: 16}


def add(result: Tensor, index: Tensor, source: Tensor, route: str, complaint: str = "") -> None:
    """Add each term to its slot. Half precision sums in float32."""
    if _has_work(result, index, complaint):
        if way_to_add(result, index) is None:
            plain.add_into(*_signed(result, index, source), complaint)
        else:
            ADD(route, result, index, source, complaint)


def assign(result: Tensor, index: Tensor, source: Tensor, route: str, complaint: str = "") -> None:
    """Write each term to its slot. Of several for one slot, the last stays."""
    if _has_work(result, index, complaint):
        if result.itemsize in BITS:
            ASSIGN(route, *_as_integers(result, index, source), complaint)
        else:
            plain.assign(result, index, source, complaint)


def multiply(result: Tensor, index: Tensor, source: Tensor, complaint: str = "") -> None:
    """Multiply each slot by its terms. It is rare enough to have no kernel."""
    if _has_work(result, index, complaint):
        plain.multiply_into(*_signed(result, index, source), complaint)


def add_if_fast(result: Tensor, index: Tensor, source: Tensor, route: str, complaint: str) -> bool:
    """`add`, if kernels serve it and the result is not so sparse as to slow them. None is empty."""
    way, terms = way_to_add(result, index), index.shape[1]
    sparse = way in _SLOTS_FOR_A_TERM and result.shape[1] > _SLOTS_FOR_A_TERM[way] * terms
    if way is None or sparse or terms > MAX_TERMS:
        return False
    return ADD.only_with_triton(route, result, index, source, complaint)


def assign_if_fast(
    result: Tensor, index: Tensor, source: Tensor, route: str, complaint: str
) -> bool:
    """`assign`, if kernels serve it. None is empty."""
    if result.itemsize not in BITS or max(index.shape[1], result.shape[1]) > MAX_TERMS:
        return False
    return ASSIGN.only_with_triton(route, *_as_integers(result, index, source), complaint)


def _has_work(result: Tensor, index: Tensor, complaint: str) -> bool:
    if index.shape[1] > MAX_TERMS:
        raise RuntimeError(
            f"the index may have {MAX_TERMS} entries in a line, not {index.shape[1]}"
        )
    if complaint and index.numel() and not result.numel():
        raise RuntimeError(complaint)
    return bool(index.numel() and result.numel())


def _signed(result: Tensor, index: Tensor, source: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """torch cannot index wide unsigned integers. Signed ones add and multiply to the same bits."""
    if result.dtype in (torch.uint16, torch.uint32, torch.uint64):
        return _as_integers(result, index, source)
    return result, index, source


def _as_integers(result: Tensor, index: Tensor, source: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    bits = BITS[result.itemsize]
    return result.view(bits), index, source.view(bits)


def _triton() -> ModuleType:
    from . import triton

    return triton


def _add_variant(result: Tensor, index: Tensor, *_: Any) -> tuple[Any, ...]:
    way = way_to_add(result, index)
    terms = 1 if way == Way.ALONE else FEW_TERMS + 9 if way == Way.SORTED else 150
    inner = channel_class(index.shape[2]) if way in (Way.SHORT_LISTS, Way.SORTED) else 3
    return result.dtype, index.dtype, terms, inner


def _assign_variant(result: Tensor, index: Tensor, *_: Any) -> tuple[Any, ...]:
    return result.dtype, index.dtype, 1 if index.shape[1] == 1 else 150, 3


def _example(
    dtype: torch.dtype, index_dtype: torch.dtype, terms: int, inner: int
) -> tuple[Any, ...]:
    shape = 2, terms, inner
    index = (wave(torch.float32, 2, terms, 3 if inner == 3 else 1) * 3 + 3).to(index_dtype)
    index[1, :140] = 2  # so many in one slot have a kernel of their own
    result, source = (wave(torch.float32, *size) * 99 for size in [(2, 7, inner), shape])
    return result.to(dtype), index.expand(shape), source.to(dtype), ""


ADD = Primitive("scatter.add", plain.add_into, lambda: _triton().add_into, _add_variant, _example)
ASSIGN = Primitive(
    "scatter.assign", plain.assign, lambda: _triton().assign, _assign_variant, _example
)
