"""Sums whose bits do not depend on the order of their terms.

The terms become 64-bit integers, in a unit that is set by the largest term of the same sum. The
integers are added exactly, and the total is rounded once. The two forms give the same bits.
"""

from __future__ import annotations

from collections.abc import Sequence
from types import ModuleType
from typing import Any, Callable

import torch
from torch import Tensor

from ...runtime.routes import Primitive
from ...runtime.self_check import wave
from ...runtime.tensors import slices
from . import plain
from .rules import ROOM, Grid, Walk

__all__ = ["along", "by_slot", "by_slot_in_pieces", "survey"]

_TERMS_AT_ONCE = 2**24  # each takes about 24 bytes


def along(terms: Tensor, dims: list[int], route: str, divisor: int = 1) -> Tensor:
    """The sums in float32, or for float64 in that. The dimensions are kept, and none is empty."""
    if route == "torch" or terms.dtype == torch.float64 or not (grid := Grid.of(terms, dims)):
        return plain.along(terms, dims, divisor)
    return ALONG(route, terms, dims, Walk.of(grid), divisor)


def survey(values: Tensor, dims: list[int], route: str) -> Tensor:
    """Two int64 tensors in one, with the dimensions kept.

    The first has the largest finite magnitudes, as the bits of a float32. The second has 1 where
    there is infinity, 2 for its negative, and 3 for both or for NaN.
    """
    values = values if route == "torch" or Grid.of(values, dims) else values.contiguous()
    if route == "torch" or not (grid := Grid.of(values, dims)):
        return plain.survey(values, dims)
    return SURVEY(route, values, dims, Walk.of(grid))


def by_slot(slots: int, slot: Tensor, terms: Tensor, route: str) -> Tensor:
    """[slots, width]: for each slot, the sum of the rows of terms that `slot` gives to it."""
    is_small = terms.numel() > 0 and len(slot) < 2 * ROOM and slots > 0
    is_small = is_small and max(len(slot), slots) * terms.shape[1] < 2**29
    has_kernel = is_small and terms.dtype == torch.float32
    return BY_SLOT(route if has_kernel else "torch", terms, slot, slots)


def by_slot_in_pieces(
    slots: int, slot: Tensor, terms_of: Callable[[slice], Tensor], width: int, route: str
) -> Tensor:
    """`terms_of` gives some columns of all rows. It is called piece by piece, to bound memory."""
    parts = slices(max(width, 1), _TERMS_AT_ONCE // max(len(slot), slots, 1))
    pieces = [by_slot(slots, slot, terms_of(part), route) for part in parts]
    return torch.cat(pieces, 1) if len(pieces) > 1 else pieces[0]


def _triton() -> ModuleType:
    from . import triton

    return triton


def _variant(terms: Tensor, _dims: Sequence[int], walk: Walk, *_: Any) -> tuple[Any, ...]:
    return terms.dtype, walk


def _example(dtype: torch.dtype, walk: Walk) -> tuple[Any, ...]:
    rows, columns = (10, 2 * walk.width) if walk.sums_rows else (150, 144)
    terms = wave(dtype, 3, rows, columns if walk.is_aligned else columns - 3)
    terms[0, 1, 2], terms[1, 3, 4], terms[1, 3, 5] = torch.inf, -torch.inf, torch.inf
    terms[:, 6], terms[:, 7], terms[..., 8] = 0, terms[:, 7] * 1e-39, terms[..., 8] * 1e-39
    return terms, [0, 2] if walk.sums_rows else [1], walk


ALONG = Primitive(
    "totals",
    lambda terms, dims, _, divisor: plain.along(terms, dims, divisor),
    lambda: _triton().along,
    _variant,
    lambda *variant: (*_example(*variant), 7),
    same_bits=True,
)
SURVEY = Primitive(
    "largest values",
    lambda values, dims, _: plain.survey(values, dims),
    lambda: _triton().survey,
    _variant,
    _example,
    same_bits=True,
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
