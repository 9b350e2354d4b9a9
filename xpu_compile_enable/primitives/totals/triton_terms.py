"""The steps of a sum in fixed point, for any kernel that has one."""

from __future__ import annotations

import triton
import triton.language as tl

from ...runtime.ieee import as_bits, as_float
from .rules import BITS

LOWERED = tl.constexpr(BITS - 1)  # the bits from the largest term down to the unit, if not crowded


@triton.jit
def size_of(term: tl.tensor) -> tl.tensor:
    """The bits of its magnitude, or 0 unless it is finite."""
    return tl.where(tl.abs(term) < float("inf"), as_bits(term) & 0x7FFFFFFF, 0)


@triton.jit
def infinite_part(term: tl.tensor) -> tl.tensor:
    """These have the same sum in any order."""
    return tl.where(tl.abs(term) < float("inf"), 0.0, term)


@triton.jit
def code_of(infinity: tl.tensor) -> tl.tensor:
    """1 stands for infinity, 2 for its negative, and both for NaN."""
    code = tl.where(infinity > 0, 1, tl.where(infinity < 0, 2, 3))
    return tl.where(infinity == 0, 0, code).to(tl.int64)


@triton.jit
def _unit_field(largest: tl.tensor, lowered: tl.tensor) -> tl.tensor:
    """The exponent's field of a sum's unit."""
    return tl.maximum((largest >> 23).to(tl.int32) - lowered, 1)


@triton.jit
def in_units(term: tl.tensor, largest: tl.tensor, lowered: tl.tensor) -> tl.tensor:
    scale = as_float((254 - _unit_field(largest, lowered)) << 23)
    return (tl.where(tl.abs(term) < float("inf"), term, 0.0) * scale).to(tl.int64)


@triton.jit
def rounded(largest: tl.tensor, code: tl.tensor, units: tl.tensor, lowered: tl.tensor) -> tl.tensor:
    total = units.to(tl.float32) * as_float(_unit_field(largest, lowered) << 23)
    infinity = tl.where(code == 1, float("inf"), tl.where(code == 2, -float("inf"), float("nan")))
    return tl.where(code == 0, total, infinity)


@triton.jit
def row_total(terms: tl.tensor, inside: tl.tensor) -> tl.tensor:
    """For a kernel whose tile holds whole rows: their sums, as a column."""
    terms = tl.where(inside, terms, 0.0)
    largest, code = tl.max(size_of(terms), 1), code_of(tl.sum(infinite_part(terms), 1))
    units = tl.sum(in_units(terms, largest[:, None], LOWERED), 1)
    return rounded(largest, code, units, LOWERED)[:, None]


@triton.jit
def put_in_slot(
    slot: tl.tensor, sums: tl.tensor, term: tl.tensor, counts: tl.tensor, ADDS: tl.constexpr
) -> None:
    """`slot` points into a scratch of [3, sums]. All terms are put without `ADDS`, then with it."""
    counts &= term != 0
    if ADDS:
        units = in_units(term, tl.load(slot, counts, 0), LOWERED)
        tl.atomic_add(slot + sums + sums, units, counts, sem="relaxed")
    else:
        code = code_of(infinite_part(term))
        tl.atomic_max(slot, size_of(term).to(tl.int64), counts, sem="relaxed")
        tl.atomic_or(slot + sums, code, counts & (code != 0), sem="relaxed")
