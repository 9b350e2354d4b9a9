"""Sums in fixed point, in three steps: find the units, add the integers, and round.

If several programs share a sum, each step is a launch, and they combine their shares with integer
atomics, whose order cannot matter.
"""

from __future__ import annotations

from collections.abc import Sequence

import torch
import triton
import triton.language as tl
from torch import Tensor

from ...runtime.ieee import loaded, quotient
from ...runtime.lanes import LANES, divided, on_axis
from ...runtime.launching import Kernel
from ...runtime.memory import unfilled
from ...runtime.tensors import memory_order
from ...runtime.tuning import Tuning, blocks
from . import triton_terms as fixed
from .rules import BITS, TILE, Grid, Walk, bits_given_up

_TILE = Tuning(nvidia=dict(TILE=TILE, num_warps=4), intel=dict(TILE=256, num_warps=8))
_BLOCK = Tuning(nvidia=dict(BLOCK=256, num_warps=4), intel=dict(BLOCK=128, num_warps=4))
# Shared sums are split until there are about so many programs. Those of columns have more atomics.
_PROGRAMS = {True: 2112, False: 1056}


def along(terms: Tensor, dims: Sequence[int], walk: Walk, divisor: int) -> Tensor:
    grid = Grid.of(terms, dims)
    assert grid
    rounding = BITS - 1 - bits_given_up(grid.terms), divisor
    if walk.is_whole:
        totals = unfilled([grid.sums], torch.float32, terms.device)
        _launch(terms, totals, grid, walk, rounding, FINDS=True, ADDS=True)
    else:
        scratch = unfilled([3, grid.sums], torch.int64, terms.device).zero_()
        for adds in (False, True):
            _launch(terms, scratch, grid, walk, rounding, FINDS=not adds, ADDS=adds)
        totals = rounded(scratch, rounding)
    return _by_place(totals, terms, dims)


def survey(values: Tensor, dims: Sequence[int], walk: Walk) -> Tensor:
    grid = Grid.of(values, dims)
    assert grid
    found = unfilled([2, grid.sums], torch.int64, values.device)
    if not walk.is_whole:
        found.zero_()
    _launch(values, found, grid, walk, (0, 1), FINDS=True, ADDS=False)
    first = _by_place(found, values, dims)
    return found.as_strided((2, *first.shape), (grid.sums, *first.stride()))


def by_slot(terms: Tensor, slot: Tensor, slots: int) -> Tensor:
    terms, slot, width = terms.contiguous(), slot.contiguous(), terms.shape[1]
    scratch = terms.new_zeros(3, slots * width, dtype=torch.int64)
    scratch[0, :slots].index_select(0, slot)  # it raises stock's error for a slot out of range
    settings = _BLOCK.on(terms.device)
    for adds in (False, True):
        _take_slots(
            (blocks(terms.numel(), settings["BLOCK"]), 1), terms, slot, scratch,
            terms.numel(), width, slots, ADDS=adds, **settings,
        )  # fmt: skip
    return rounded(scratch).view(slots, width)


def rounded(scratch: Tensor, rounding: Sequence[int] = (BITS - 1, 1)) -> Tensor:
    """For each sum, the scratch has its largest term, its infinities, and its total."""
    sums, settings = scratch.shape[1], _BLOCK.on(scratch.device)
    totals = unfilled([sums], torch.float32, scratch.device)
    _round((blocks(sums, settings["BLOCK"]), 1), scratch, totals, sums, *rounding, **settings)
    return totals


def _by_place(flat: Tensor, terms: Tensor, dims: Sequence[int]) -> Tensor:
    """Give values that lie in the order of the terms' memory the shape of the sums."""
    shape = [1 if dim in dims else size for dim, size in enumerate(terms.shape)]
    strides, pitch = [0] * len(shape), 1
    for dim in reversed(memory_order(terms) or ()):
        strides[dim], pitch = pitch, pitch * shape[dim]
    return flat.as_strided(shape, strides)


def _launch(
    terms: Tensor, out: Tensor, grid: Grid, walk: Walk, rounding: Sequence[int], **steps: bool
) -> None:
    tile, warps = _TILE.on(terms.device).values()
    width = min(walk.width, tile)
    sums, each = (tile // width, width) if walk.sums_rows else (width, tile // width)
    side_by_side, tiles = blocks(grid.sums, sums), blocks(grid.terms, each)
    programs = blocks(_PROGRAMS[walk.sums_rows], side_by_side)
    taken = tiles if walk.is_whole else blocks(tiles, programs)
    _take_tiles(
        (side_by_side * blocks(tiles, taken), 1), terms, out, *grid[:3], taken, *rounding, **steps,
        IS_WHOLE=walk.is_whole, SUMS_ROWS=walk.sums_rows, SUMS=sums, TERMS=each, num_warps=warps,
    )  # fmt: skip


@triton.jit
def _mean(total: tl.tensor, divisor: tl.tensor) -> tl.tensor:
    is_divided = (divisor != 1) & (tl.abs(total) < float("inf"))
    return tl.where(is_divided, quotient(total, tl.zeros_like(total) + divisor), total)


# fmt: off
@triton.jit
def _tile(
    terms: tl.tensor, slot: tl.tensor, term: tl.tensor, batches: int, rows: int, columns: int,
    SUMS_ROWS: tl.constexpr,
) -> tl.tensor:
    """The columns of all batches lie along the lanes."""
    row, column = (slot, term) if SUMS_ROWS else (term, slot)
    of_column = column // columns * rows * columns + column % columns
    spot = on_axis(row * columns, 1 - LANES) + on_axis(of_column, LANES)
    inside = on_axis(row < rows, 1 - LANES) & on_axis(column < batches * columns, LANES)
    return loaded(terms + spot, inside)


@Kernel.specialised_on("columns")
def _take_tiles(
    terms: tl.tensor, out: tl.tensor,
    batches: int, rows: int, columns: int, taken: int, lowered: int, divisor: int,
    FINDS: tl.constexpr, ADDS: tl.constexpr, IS_WHOLE: tl.constexpr, SUMS_ROWS: tl.constexpr,
    SUMS: tl.constexpr, TERMS: tl.constexpr,
) -> None:
    """Find the largest terms and the infinities, or add the terms as integers, or do both."""
    TERM: tl.constexpr = LANES if SUMS_ROWS else 1 - LANES
    sums, count = (rows, batches * columns) if SUMS_ROWS else (batches * columns, rows)
    part, block = divided(tl.program_id(0), tl.cdiv(sums, SUMS))
    slot, term = block * SUMS + tl.arange(0, SUMS), tl.arange(0, TERMS)
    first, end = part * taken, tl.minimum((part + 1) * taken, tl.cdiv(count, TERMS))
    zeros = tl.zeros((SUMS, TERMS) if TERM else (TERMS, SUMS), tl.int32)

    if FINDS:
        sizes, infinities = zeros, zeros.to(tl.float32)
        for step in range(first, end):
            value = _tile(terms, slot, step * TERMS + term, batches, rows, columns, SUMS_ROWS)
            sizes = tl.maximum(sizes, fixed.size_of(value))
            infinities += fixed.infinite_part(value)
        largest, code = tl.max(sizes, TERM).to(tl.int64), fixed.code_of(tl.sum(infinities, TERM))
    else:
        largest = tl.load(out + slot, slot < sums, 0)
    if ADDS:
        wholes = zeros.to(tl.int64)
        for step in range(first, end):
            value = _tile(terms, slot, step * TERMS + term, batches, rows, columns, SUMS_ROWS)
            wholes += fixed.in_units(value, on_axis(largest, 1 - TERM), lowered)
        whole = tl.sum(wholes, TERM)

    out, exists = out + slot, slot < sums
    if FINDS and ADDS:
        tl.store(out, _mean(fixed.rounded(largest, code, whole, lowered), divisor), exists)
    elif IS_WHOLE:
        tl.store(out, largest, exists)
        tl.store(out + sums, code, exists)
    elif FINDS:
        tl.atomic_max(out, largest, exists, sem="relaxed")
        tl.atomic_or(out + sums, code, exists & (code != 0), sem="relaxed")
    else:
        tl.atomic_add(out + sums + sums, whole, exists, sem="relaxed")


@Kernel
def _take_slots(
    terms: tl.tensor, slot_of_row: tl.tensor, scratch: tl.tensor,
    count: int, width: int, slots: int, ADDS: tl.constexpr, BLOCK: tl.constexpr,
) -> None:
    """As `_take_tiles`, where each row of terms names the row of its sums."""
    spot, sums = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK), slots * width
    slot = tl.load(slot_of_row + spot // width, spot < count, -1)
    value = loaded(terms + spot, spot < count)
    own = scratch + slot * width + spot % width
    fixed.put_in_slot(own, sums, value, (slot >= 0) & (slot < slots), ADDS)


@Kernel
def _round(
    scratch: tl.tensor, totals: tl.tensor, sums: int, lowered: int, divisor: int,
    BLOCK: tl.constexpr,
) -> None:
    slot = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    own, exists = scratch + slot, slot < sums
    largest, code = tl.load(own, exists, 0), tl.load(own + sums, exists, 0)
    whole = tl.load(own + sums + sums, exists, 0)
    tl.store(totals + slot, _mean(fixed.rounded(largest, code, whole, lowered), divisor), exists)
# fmt: on
