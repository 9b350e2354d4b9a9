"""The kernels that multiply bytes on the matrix units, and round the sums.

Each product of floats here is by a power of two. So it is harmless if a compiler fuses one with an
addition.
"""

from __future__ import annotations

import triton
import triton.language as tl

from ...runtime.launching import Kernel


@triton.jit
def _two_to(power: tl.tensor) -> tl.tensor:
    return ((power + 127) << 23).to(tl.float32, bitcast=True)


@triton.jit
def _rounded(
    first: tl.tensor,
    second: tl.tensor,
    third: tl.tensor,
    fourth: tl.tensor,
    row_shift: tl.tensor,
    column_shift: tl.tensor,
    DIGITS: tl.constexpr,
) -> tl.tensor:
    total = third.to(tl.float32) * 256 + fourth.to(tl.float32)
    total = first.to(tl.float32) * 16777216 + (second.to(tl.float32) * 65536 + total)
    of_row, of_column = 16 * DIGITS - 40 - row_shift, -column_shift
    total = total * _two_to((of_row >> 1) + (of_column >> 1))
    return total * _two_to(of_row - (of_row >> 1) + of_column - (of_column >> 1))


@triton.jit
def _plus(total: tl.tensor, a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return tl.dot(a, b, total, out_dtype=tl.int32)


# fmt: off
@Kernel
def multiply_bytes(
    a: tl.tensor, b: tl.tensor, row_shifts: tl.tensor, column_shifts: tl.tensor,
    partial: tl.tensor, result: tl.tensor,
    groups: int, all_rows: int, first_row: int, rows: int, columns: int, splits: int,
    runs: int, runs_per_split: int,
    DIGITS: tl.constexpr, TERMS: tl.constexpr,
    ROWS: tl.constexpr, COLUMNS: tl.constexpr, STEP: tl.constexpr,
) -> None:
    """Write a tile of the result. If the sums are split, write one split's levels to `partial`."""
    across, down, tile = tl.cdiv(columns, COLUMNS), tl.cdiv(rows, ROWS), tl.program_id(0)
    split, group = tile // across // down // groups, tile // across // down % groups
    row = tile // across % down * ROWS + tl.arange(0, ROWS)
    column = tile % across * COLUMNS + tl.arange(0, COLUMNS)
    length = tl.cast(runs, tl.int64) * TERMS
    a_plane, b_plane = length * groups * rows, length * groups * columns
    term = split * runs_per_split * TERMS + tl.arange(0, STEP)
    # Rows past the end repeat others, which is cheaper than a mask.
    a += ((group * rows + row % rows) * length)[:, None] + term[None, :]
    b += ((group * columns + column % columns) * length)[None, :] + term[:, None]

    first = tl.zeros((ROWS, COLUMNS), tl.int32)
    second, third, fourth = tl.zeros_like(first), tl.zeros_like(first), tl.zeros_like(first)
    for _ in range(tl.minimum(runs_per_split, runs - split * runs_per_split) * (TERMS // STEP)):
        a0, a1, b0, b1 = tl.load(a), tl.load(a + a_plane), tl.load(b), tl.load(b + b_plane)
        first = _plus(first, a0, b0)
        second = _plus(_plus(second, a0, b1), a1, b0)
        third = _plus(third, a1, b1)
        if DIGITS > 2:
            a2, b2 = tl.load(a + 2 * a_plane), tl.load(b + 2 * b_plane)
            third = _plus(_plus(third, a0, b2), a2, b0)
            fourth = _plus(_plus(fourth, a1, b2), a2, b1)
        if DIGITS > 3:
            fourth = _plus(fourth, a0, tl.load(b + 3 * b_plane))
            fourth = _plus(fourth, tl.load(a + 3 * a_plane), b0)
        a += STEP
        b += STEP

    inside = (row < rows)[:, None] & (column < columns)[None, :]
    if splits > 1:
        level = tl.cast(groups, tl.int64) * rows * columns
        place = (group * rows + row).to(tl.int64)[:, None] * columns + column[None, :]
        target = partial + 4 * split * level + place
        tl.store(target, first, inside)
        tl.store(target + level, second, inside)
        tl.store(target + 2 * level, third, inside)
        tl.store(target + 3 * level, fourth, inside)
    else:
        line = group * all_rows + first_row + row
        row_shift = tl.load(row_shifts + line, row < rows, 0)[:, None]
        column_shift = tl.load(column_shifts + group * columns + column, column < columns, 0)
        total = _rounded(first, second, third, fourth, row_shift, column_shift[None, :], DIGITS)
        tl.store(result + line.to(tl.int64)[:, None] * columns + column[None, :], total, inside)


@Kernel
def join_splits(
    row_shifts: tl.tensor, column_shifts: tl.tensor, partial: tl.tensor, result: tl.tensor,
    groups: int, all_rows: int, first_row: int, rows: int, columns: int, splits: int,
    DIGITS: tl.constexpr, BLOCK: tl.constexpr,
) -> None:
    level = tl.cast(groups, tl.int64) * rows * columns
    place = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    inside = place < level
    first = tl.zeros((BLOCK,), tl.int64)
    second, third, fourth = tl.zeros_like(first), tl.zeros_like(first), tl.zeros_like(first)
    for split in range(splits):
        source = partial + 4 * split * level + place
        first += tl.load(source, inside, 0)
        second += tl.load(source + level, inside, 0)
        third += tl.load(source + 2 * level, inside, 0)
        fourth += tl.load(source + 3 * level, inside, 0)
    group, column = place // columns // rows, place % columns
    line = group * all_rows + first_row + place // columns % rows
    row_shift = tl.load(row_shifts + line, inside, 0)
    column_shift = tl.load(column_shifts + group * columns + column, inside, 0)
    total = _rounded(first, second, third, fourth, row_shift, column_shift, DIGITS)
    tl.store(result + line * columns + column, total, inside)
# fmt: on
