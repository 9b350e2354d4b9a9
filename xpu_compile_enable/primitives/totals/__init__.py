"""Sums whose bits do not depend on the order of their terms.

The terms become 64-bit integers, in a unit that is set by the largest term of the same sum. The
integers are added exactly, and the total is rounded once. The two forms give the same bits.
"""

from __future__ import annotations

from collections.abc import Sequence
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from ...runtime.routes import Primitive
from ...runtime.self_check import wave
from . import plain
from .rules import ROOM, Grid

__all__ = ["along", "by_slot"]


def along(terms: Tensor, dims: list[int], route: str) -> Tensor:
    """The sums in float32, or for float64 in that. The dimensions are kept, and none is empty."""
    if route == "torch" or terms.dtype == torch.float64 or not Grid.of(terms, dims):
        return plain.along(terms, dims)
    return ALONG(route, terms, dims)


def by_slot(slots: int, slot: Tensor, terms: Tensor, route: str) -> Tensor:
    """[slots, width]: for each slot, the sum of the rows of terms that `slot` gives to it."""
    is_small = terms.numel() > 0 and len(slot) < 2 * ROOM and slots > 0
    is_small = is_small and max(len(slot), slots) * terms.shape[1] < 2**29
    has_kernel = is_small and terms.dtype == torch.float32
    return BY_SLOT(route if has_kernel else "torch", terms, slot, slots)


def _triton() -> ModuleType:
    from . import triton

    return triton


def _variant(terms: Tensor, dims: Sequence[int]) -> tuple[Any, ...]:
    grid = Grid.of(terms, dims)
    assert grid
    return terms.dtype, grid.sums_rows, grid.columns % 16 == 0


def _example(dtype: torch.dtype, sums_rows: bool, is_aligned: bool) -> tuple[Any, ...]:
    terms = wave(dtype, 3, 150, 144 if is_aligned else 141)
    terms[0, 1, 2], terms[1, 3, 4], terms[1, 3, 5] = torch.inf, -torch.inf, torch.inf
    terms[:, 6], terms[:, 7], terms[..., 8] = 0, terms[:, 7] * 1e-39, terms[..., 8] * 1e-39
    return terms, (0, 2) if sums_rows else (1,)


ALONG = Primitive(
    "totals", plain.along, lambda: _triton().along, _variant, _example, same_bits=True
)


def _example_by_slot() -> tuple[Any, ...]:
    terms = wave(torch.float32, 150, 7) * torch.logspace(-38, 20, 7, dtype=torch.float32)
    terms[1, 2], terms[3, 4], terms[14, 4] = torch.inf, -torch.inf, torch.inf
    return terms, torch.arange(150) % 11, 12


BY_SLOT = Primitive(
    "totals by slot",
    plain.by_slot,
    lambda: _triton().by_slot,
    lambda *_: (),
    _example_by_slot,
    same_bits=True,
)
