"""Writing terms to the slots that an index names, where several terms may name the same slot.

`result` is a contiguous [outer, slots, inner]. `index` and `source` are [outer, terms, inner], with
any strides, and `index` names a slot. A term whose index is out of range is left out. If
`index_error` is not empty, such a term also fails an assertion on the device, with that message.
"""

from __future__ import annotations

import math
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from ...runtime.routes import Primitive
from ...runtime.self_check import wave
from ...runtime.tuning import channel_class
from . import plain
from .rules import FEW_TERMS, INTEGER_OF_SIZE, MAX_TERMS, Method, method_of_adding

__all__ = ["add", "add_if_fast", "assign", "assign_if_fast", "multiply"]

# These two methods do some work for every slot, while torch's fallback works only for every term.
# So with more slots than this for each term, the fallback is faster.
_MOST_SLOTS_PER_TERM: dict[Method | None, int] = {Method.SORTED: 64, Method.FIXED_POINT: 16}


def add(result: Tensor, index: Tensor, source: Tensor, route: str, index_error: str = "") -> None:
    """Add each term to its slot. Half precision sums in float32."""
    if _has_work(result, index, index_error):
        if method_of_adding(result, index) is None:
            plain.add_into(*_signed(result, index, source), index_error)
        else:
            ADD(route, result, index, source, index_error)


def assign(
    result: Tensor, index: Tensor, source: Tensor, route: str, index_error: str = ""
) -> None:
    """Write each term to its slot. Of several terms for one slot, the last stays."""
    if _has_work(result, index, index_error):
        if result.itemsize in INTEGER_OF_SIZE:
            ASSIGN(route, *_as_integers(result, index, source), index_error)
        else:
            plain.assign(result, index, source, index_error)


def multiply(result: Tensor, index: Tensor, source: Tensor, index_error: str = "") -> None:
    """Multiply each slot by its terms. This is rare, so it has no Triton form."""
    if _has_work(result, index, index_error):
        plain.multiply_into(*_signed(result, index, source), index_error)


def add_if_fast(
    result: Tensor, index: Tensor, source: Tensor, route: str, index_error: str
) -> bool:
    """Run `add` with Triton if that beats torch's fallback, and return whether it ran.

    The caller has ruled out empty tensors.
    """
    method, terms = method_of_adding(result, index), index.shape[1]
    most_slots = _MOST_SLOTS_PER_TERM.get(method, math.inf) * terms
    if method is None or result.shape[1] > most_slots or terms > MAX_TERMS:
        return False
    return ADD.only_with_triton(route, result, index, source, index_error)


def assign_if_fast(
    result: Tensor, index: Tensor, source: Tensor, route: str, index_error: str
) -> bool:
    """Run `assign` with Triton if it can, and return whether it ran.

    The caller has ruled out empty tensors.
    """
    if result.itemsize not in INTEGER_OF_SIZE or max(index.shape[1], result.shape[1]) > MAX_TERMS:
        return False
    return ASSIGN.only_with_triton(route, *_as_integers(result, index, source), index_error)


def _has_work(result: Tensor, index: Tensor, index_error: str) -> bool:
    if index.shape[1] > MAX_TERMS:
        raise RuntimeError(
            f"the index may have {MAX_TERMS} entries in a line, not {index.shape[1]}"
        )
    if index_error and index.numel() and not result.numel():
        raise RuntimeError(index_error)
    return bool(index.numel() and result.numel())


def _signed(result: Tensor, index: Tensor, source: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """torch cannot index wide unsigned integers. Signed ones add and multiply to the same bits."""
    if result.dtype in (torch.uint16, torch.uint32, torch.uint64):
        return _as_integers(result, index, source)
    return result, index, source


def _as_integers(result: Tensor, index: Tensor, source: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    bits = INTEGER_OF_SIZE[result.itemsize]
    return result.view(bits), index, source.view(bits)


def _triton() -> ModuleType:
    from . import triton

    return triton


def _add_variant(result: Tensor, index: Tensor, *_: Any) -> tuple[Any, ...]:
    method = method_of_adding(result, index)
    terms = 1 if method == Method.ONE_TERM else FEW_TERMS + 9 if method == Method.SORTED else 150
    inner = channel_class(index.shape[2]) if method in (Method.SHORT_LISTS, Method.SORTED) else 3
    return result.dtype, index.dtype, terms, inner


def _assign_variant(result: Tensor, index: Tensor, *_: Any) -> tuple[Any, ...]:
    return result.dtype, index.dtype, 1 if index.shape[1] == 1 else 150, 3


def _example(
    dtype: torch.dtype, index_dtype: torch.dtype, terms: int, inner: int
) -> tuple[Any, ...]:
    shape = 2, terms, inner
    index = (wave(torch.float32, 2, terms, 3 if inner == 3 else 1) * 3 + 3).to(index_dtype)
    index[1, :140] = 2  # a crowded slot has a kernel of its own
    result, source = (wave(torch.float32, *size) * 99 for size in [(2, 7, inner), shape])
    return result.to(dtype), index.expand(shape), source.to(dtype), ""


ADD = Primitive("scatter.add", plain.add_into, lambda: _triton().add_into, _add_variant, _example)
ASSIGN = Primitive(
    "scatter.assign", plain.assign, lambda: _triton().assign, _assign_variant, _example
)
