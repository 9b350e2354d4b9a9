"""Sums in fixed point, in three kernels: find the units, add the integers, and round.

Programs combine their shares with integer atomics, whose order cannot matter.
"""

from __future__ import annotations

from collections.abc import Sequence

import torch
import triton
import triton.language as tl
from torch import Tensor

from ...runtime.ieee import as_bits, as_float, loaded
from ...runtime.launching import Kernel
from ...runtime.memory import unfilled
from ...runtime.tensors import memory_order
from ...runtime.tuning import Tuning, blocks
from .rules import BITS, Grid, bits_given_up

_TILE = Tuning(
    nvidia=dict(ROWS=16, COLUMNS=128, num_warps=4), intel=dict(ROWS=8, COLUMNS=32, num_warps=8)
)
_BLOCK = Tuning(nvidia=dict(BLOCK=256, num_warps=4), intel=dict(BLOCK=128, num_warps=4))
_LOWERED = tl.constexpr(BITS - 1)
_TILES = 16  # that one program takes, at most


def along(terms: Tensor, dims: Sequence[int]) -> Tensor:
    grid, scratch = _survey(terms, dims)
    lowered = BITS - 1 - bits_given_up(terms.numel() // grid.sums)
    _launch(terms, scratch, grid, lowered, adds=True)
    return _by_place(_rounded(scratch, lowered), terms, dims)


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
    return _rounded(scratch, BITS - 1).view(slots, width)


def _rounded(scratch: Tensor, lowered: int) -> Tensor:
    sums, settings = scratch.shape[1], _BLOCK.on(scratch.device)
    totals = unfilled([sums], torch.float32, scratch.device)
    _round((blocks(sums, settings["BLOCK"]), 1), scratch, totals, sums, lowered, **settings)
    return totals


def survey(values: Tensor, dims: Sequence[int]) -> Tensor:
    """Two int64 tensors in one, with the dimensions kept.

    The first has the largest finite magnitudes, as the bits of a float32. The second is not 0 where
    there is an infinity or a NaN.
    """
    values = values if Grid.of(values, dims) else values.contiguous()
    grid, scratch = _survey(values, dims)
    first = _by_place(scratch, values, dims)
    return scratch.as_strided((2, *first.shape), (grid.sums, *first.stride()))


def _survey(terms: Tensor, dims: Sequence[int]) -> tuple[Grid, Tensor]:
    """For each sum, the scratch has its largest term, its infinities, and room for its total."""
    grid = Grid.of(terms, dims)
    assert grid
    scratch = terms.new_zeros(3, grid.sums, dtype=torch.int64)
    _launch(terms, scratch, grid, 0, adds=False)
    return grid, scratch


def _by_place(flat: Tensor, terms: Tensor, dims: Sequence[int]) -> Tensor:
    """Give values that lie in the order of the terms' memory the shape of the sums."""
    shape = [1 if dim in dims else size for dim, size in enumerate(terms.shape)]
    strides, pitch = [0] * len(shape), 1
    for dim in reversed(memory_order(terms) or ()):
        strides[dim], pitch = pitch, pitch * shape[dim]
    return flat.as_strided(shape, strides)


def _launch(terms: Tensor, scratch: Tensor, grid: Grid, lowered: int, *, adds: bool) -> None:
    settings = _TILE.on(terms.device)
    down = blocks(grid.rows, settings["ROWS"] * (1 if grid.sums_rows else _TILES))
    across = blocks(grid.columns, settings["COLUMNS"] * (_TILES if grid.sums_rows else 1))
    _take_tiles(
        (grid.batches * down * across, 1), terms, scratch,
        grid.rows, grid.columns, grid.sums, down, across, lowered,
        ADDS=adds, AXIS=int(grid.sums_rows), TILES=_TILES, **settings,
    )  # fmt: skip


@triton.jit
def _unit_field(largest: tl.tensor, lowered: tl.tensor) -> tl.tensor:
    """The exponent's field of a sum's unit."""
    return tl.maximum((largest >> 23).to(tl.int32) - lowered, 1)


@triton.jit
def _special(value: tl.tensor) -> tl.tensor:
    """1 stands for infinity, 2 for its negative, and both for NaN."""
    return tl.where(value > 0, 1, tl.where(value < 0, 2, 3))


@triton.jit
def row_total(terms: tl.tensor, inside: tl.tensor) -> tl.tensor:
    """For a kernel whose tile holds whole rows: their sums, as a column."""
    terms = tl.where(inside, terms, 0.0)
    is_finite = tl.abs(terms) < float("inf")
    finite, special = tl.where(is_finite, terms, 0.0), tl.sum(tl.where(is_finite, 0.0, terms), 1)
    field = _unit_field(tl.max(as_bits(finite) & 0x7FFFFFFF, 1), _LOWERED)
    wholes = (finite * as_float((254 - field) << 23)[:, None]).to(tl.int64)
    total = tl.sum(wholes, 1).to(tl.float32) * as_float(field << 23)
    return tl.where(special == 0, total, special)[:, None]


# fmt: off
@Kernel.specialised_on("columns")
def _take_tiles(
    terms: tl.tensor, scratch: tl.tensor,
    rows: int, columns: int, sums: int, down: int, across: int, lowered: int,
    ADDS: tl.constexpr, AXIS: tl.constexpr, TILES: tl.constexpr,
    ROWS: tl.constexpr, COLUMNS: tl.constexpr,
) -> None:
    """Add the terms as integers, or first find the largest, and which infinities there are."""
    program = tl.program_id(0)
    batch = program // across // down
    top = program // across % down * ROWS * (1 if AXIS else TILES)
    left = program % across * COLUMNS * (TILES if AXIS else 1)
    row, column = top + tl.arange(0, ROWS), left + tl.arange(0, COLUMNS)
    if AXIS:
        slot, exists, steps = row, row < rows, tl.cdiv(columns - left, COLUMNS)
    else:
        slot, exists, steps = batch * columns + column, column < columns, tl.cdiv(rows - top, ROWS)
    if ADDS:
        field = 254 - _unit_field(tl.load(scratch + slot, exists, 0), lowered)
        scale = tl.expand_dims(as_float(field << 23), AXIS)
    wholes = tl.zeros((ROWS, COLUMNS), tl.int64)
    largest = tl.zeros((ROWS, COLUMNS), tl.int32)
    specials = tl.zeros_like(largest)

    for step in range(tl.minimum(steps, TILES)):
        y = row[:, None] + (0 if AXIS else step * ROWS)
        x = column[None, :] + (step * COLUMNS if AXIS else 0)
        value = loaded(terms + (batch * rows + y) * columns + x, (y < rows) & (x < columns))
        size = as_bits(value) & 0x7FFFFFFF
        is_finite = size < 0x7F800000
        if ADDS:
            wholes += (tl.where(is_finite, value, 0.0) * scale).to(tl.int64)
        else:
            largest = tl.maximum(largest, tl.where(is_finite, size, 0))
            specials |= tl.where(is_finite, 0, _special(value))

    if ADDS:
        tl.atomic_add(scratch + 2 * sums + slot, tl.sum(wholes, AXIS), exists, sem="relaxed")
    else:
        tl.atomic_max(scratch + slot, tl.max(largest, AXIS).to(tl.int64), exists, sem="relaxed")
        found = (tl.max(specials & 1, AXIS) | tl.max(specials & 2, AXIS)).to(tl.int64)
        tl.atomic_or(scratch + sums + slot, found, exists & (found != 0), sem="relaxed")


@Kernel
def _take_slots(
    terms: tl.tensor, slot_of_row: tl.tensor, scratch: tl.tensor,
    count: int, width: int, slots: int, ADDS: tl.constexpr, BLOCK: tl.constexpr,
) -> None:
    """As `_take_tiles`, where each row of terms names the row of its sums."""
    spot, sums = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK), slots * width
    slot = tl.load(slot_of_row + spot // width, spot < count, -1)
    value = loaded(terms + spot, spot < count)
    counts, is_finite = (slot >= 0) & (slot < slots) & (value != 0), tl.abs(value) < float("inf")
    own = scratch + slot * width + spot % width
    if ADDS:
        field = 254 - _unit_field(tl.load(own, counts, 0), _LOWERED)
        whole = (tl.where(is_finite, value, 0.0) * as_float(field << 23)).to(tl.int64)
        tl.atomic_add(own + 2 * sums, whole, counts, sem="relaxed")
    else:
        size = (as_bits(value) & 0x7FFFFFFF).to(tl.int64)
        tl.atomic_max(own, size, counts & is_finite, sem="relaxed")
        tl.atomic_or(own + sums, _special(value).to(tl.int64), counts & ~is_finite, sem="relaxed")
# fmt: on


@Kernel
def _round(
    scratch: tl.tensor, totals: tl.tensor, sums: int, lowered: int, BLOCK: tl.constexpr
) -> None:
    slot = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    exists = slot < sums
    field = _unit_field(tl.load(scratch + slot, exists, 0), lowered)
    total = tl.load(scratch + 2 * sums + slot, exists, 0).to(tl.float32)
    total *= as_float(field << 23)
    specials = tl.load(scratch + sums + slot, exists, 0)
    special = tl.where(
        specials == 1, float("inf"), tl.where(specials == 2, -float("inf"), float("nan"))
    )
    tl.store(totals + slot, tl.where(specials == 0, total, special), exists)
