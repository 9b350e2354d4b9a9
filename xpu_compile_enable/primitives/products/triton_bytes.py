"""The kernels that multiply bytes on the matrix units, and round the sums.

A row of a tile is one place of one `a`. Names that end in `_lines` count lines of bytes.
"""

from __future__ import annotations

import triton
import triton.language as tl

from ...runtime.ieee import loaded, store, unfused
from ...runtime.lanes import LANES, as_pair, by_axis, divided, on_axis
from ...runtime.launching import Kernel
from .triton_cutting import digits_after
from .triton_floats import bias_of

ALIGNED = tl.constexpr(16)  # the lines of a split's levels are padded to a multiple of this


@triton.jit
def _joined(levels: tl.tuple, LEVELS: tl.constexpr) -> tl.tensor:
    """The levels' weights are powers of two, so it is harmless if the compiler fuses these sums."""
    total = levels[LEVELS - 1].to(tl.float32)
    for place in tl.static_range(1, LEVELS):
        total += levels[LEVELS - 1 - place].to(tl.float32) * (256.0**place)
    return total


@triton.jit
def _scaled(
    total: tl.tensor,
    row_scale: tl.tensor,
    column_scale: tl.tensor,
    LOWEST_BIT: tl.constexpr,
) -> tl.tensor:
    """In three steps, so that nothing overflows or underflows unless the result does."""
    of_row = tl.abs(row_scale) * 2.0**LOWEST_BIT
    first, last = tl.minimum(of_row, 2.0**50), tl.maximum(of_row * 2.0**-50, 1.0)
    return total * first * tl.abs(column_scale) * last


@triton.jit
def _plus(total: tl.tensor, a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return tl.dot(a, b, total, out_dtype=tl.int32)


@triton.jit
def _counted_on(digit: tl.tensor, carry: tl.tensor, base: tl.tensor) -> tl.tuple:
    """A digit of a counter, and its own carry. A division in the loop would delay each product."""
    wraps = digit + carry == base
    return tl.where(wraps, 0, digit + carry), wraps.to(tl.int32)


@triton.jit
def _parts_of(
    row: tl.tensor, rows: tl.tensor, inner: tl.tensor, is_turned: tl.tensor, SLIDES: tl.constexpr
) -> tl.tuple:
    """A row's `a` and place. Rows past the end repeat the last, which is cheaper than a mask."""
    which, place = tl.minimum(row, rows - 1), tl.zeros_like(row)
    if SLIDES:
        which, place = as_pair(which, inner, is_turned)
    return which, place


# fmt: off
@Kernel
def multiply_bytes(
    a_scales: tl.tensor, b_scales: tl.tensor, partial: tl.tensor, bias: tl.tensor,
    result: tl.tensor,
    zero: int, has_bias: int, groups: int, rows: int, places: int, columns: int,
    group_pitch: int, row_pitch: int, column_pitch: int, place_pitch: int,
    inner: int, is_turned: int, in_a_group: int, row_scales: int, place_scales: int,
    row_lines: int, column_lines: int,
    runs: int, runs_per_split: int, runs_per_line: int, a_lines: int, b_lines: int,
    places_y: int, places_x: int, taps_z: int, taps_y: int, taps_x: int,
    place_z_lines: int, place_y_lines: int, place_x_lines: int,
    a_z_lines: int, a_y_lines: int, a_x_lines: int, b_z_lines: int, b_y_lines: int, b_x_lines: int,
    DIGITS: tl.constexpr, LEVELS: tl.constexpr, LOWEST_BIT: tl.constexpr, RUN: tl.constexpr,
    SLIDES: tl.constexpr, IS_SPLIT: tl.constexpr, ACROSS_ROWS: tl.constexpr, VECTOR: tl.constexpr,
    ROWS: tl.constexpr, COLUMNS: tl.constexpr, STEP: tl.constexpr,
) -> None:
    """Write a tile of the result. If the sums are split, write one split's levels to `partial`."""
    down, across = tl.cdiv(rows, ROWS), tl.cdiv(columns, COLUMNS)
    rest, tile = divided(tl.program_id(0), down * across)
    split, group = divided(rest, groups)
    # Programs that run at the same time share the larger factor, and the smaller fits the cache.
    top, left = as_pair(tile, tl.minimum(down, across), (down < across).to(tl.int32))
    row, column = top * ROWS + tl.arange(0, ROWS), left * COLUMNS + tl.arange(0, COLUMNS)
    which, place = _parts_of(row, rows, inner, is_turned, SLIDES)
    a_line, run = (group * in_a_group + which) * row_lines, split * runs_per_split
    b_line = (group * columns + tl.minimum(column, columns - 1)) * column_lines
    steps = tl.minimum(runs_per_split, runs - run)
    if SLIDES:
        place_z, place_y, place_x = by_axis(place, places_y, places_x)
        a_line += place_z * place_z_lines + place_y * place_y_lines + place_x * place_x_lines
        run, tap = divided(run, taps_z * taps_y * taps_x)
        z, y, x = by_axis(tap, taps_y, taps_x)
    a = digits_after(a_scales, a_lines) + ((a_line * RUN)[:, None] + tl.arange(0, STEP)[None, :])
    b = digits_after(b_scales, b_lines) + ((b_line * RUN)[None, :] + tl.arange(0, STEP)[:, None])
    a_plane = tl.cast(a_lines * runs_per_line, tl.int64) * RUN
    b_plane = tl.cast(b_lines * runs_per_line, tl.int64) * RUN

    first = tl.zeros((ROWS, COLUMNS), tl.int32)
    second, third, fourth = tl.zeros_like(first), tl.zeros_like(first), tl.zeros_like(first)
    part = tl.zeros_like(run)
    tl.assume(steps > 0)
    for _ in range(steps * (RUN // STEP)):
        into_a, into_b, term = run * a_lines, run * b_lines, part * STEP
        if STEP < RUN:
            part, carry = _counted_on(part, 1, RUN // STEP)
        else:
            carry = 1
        if SLIDES:
            into_a += z * a_z_lines + y * a_y_lines + x * a_x_lines
            into_b += z * b_z_lines + y * b_y_lines + x * b_x_lines
            x, carry = _counted_on(x, carry, taps_x)
            y, carry = _counted_on(y, carry, taps_y)
            z, carry = _counted_on(z, carry, taps_z)
        run += carry
        of_a, of_b = a + (into_a * RUN + term), b + (into_b * RUN + term)
        a0, a1 = tl.load(of_a), tl.load(of_a + a_plane)
        b0, b1 = tl.load(of_b), tl.load(of_b + b_plane)
        first = _plus(first, a0, b0)
        second = _plus(_plus(second, a0, b1), a1, b0)
        third = _plus(third, a1, b1)
        if DIGITS > 2:
            a2, b2 = tl.load(of_a + 2 * a_plane), tl.load(of_b + 2 * b_plane)
            third = _plus(_plus(third, a0, b2), a2, b0)
            if LEVELS > 3:
                fourth = _plus(_plus(fourth, a1, b2), a2, b1)
        if DIGITS > 3:
            fourth = _plus(fourth, a0, tl.load(of_b + 3 * b_plane))
            fourth = _plus(fourth, tl.load(of_a + 3 * a_plane), b0)
    levels = first, second, third, fourth
    if IS_SPLIT:
        fast, slow = row[:, None], column[None, :]
        length, count = tl.cdiv(rows, ALIGNED) * ALIGNED, columns
        if not ACROSS_ROWS:
            fast, slow, length, count = slow, fast, tl.cdiv(columns, ALIGNED) * ALIGNED, rows
        for level in tl.static_range(LEVELS):
            plane = tl.cast((split * LEVELS + level) * groups + group, tl.int64) * count * length
            inside = (fast < length) & (slow < count)
            tl.store(partial + plane + (slow * length + fast), levels[level], inside)
    else:
        total = _joined(levels, LEVELS)
        tl.debug_barrier()  # or the loads below would come first, and find no free registers

    # With `zero`, the compiler works these out again, and keeps no registers for them in the loop.
    which, place = _parts_of(row + zero, rows, inner, is_turned, SLIDES)
    row_scale = tl.load(a_scales + (group * in_a_group + which) * row_scales + place * place_scales)
    columns = columns // VECTOR * VECTOR  # the same, but known to be aligned
    first_column, own = group * columns + left * COLUMNS, tl.arange(0, COLUMNS)
    column_scale = tl.load(b_scales + first_column + own, column < columns, 0)
    tl.store(b_scales + b_lines + tl.zeros_like(row), 1, row_scale < 0)
    tl.store(b_scales + b_lines + tl.zeros_like(column), 1, column_scale < 0)
    if not IS_SPLIT:
        total = _scaled(total, row_scale[:, None], column_scale[None, :], LOWEST_BIT)
        if has_bias != 0:
            of_column = loaded(bias + first_column + own, column < columns)
            total = unfused(total, zero) + of_column[None, :]
        of_row = group * group_pitch + which * row_pitch + place * place_pitch
        if ACROSS_ROWS:
            spot = on_axis(of_row, LANES) + on_axis(column * column_pitch, 1 - LANES)
            inside = on_axis(row < rows, LANES) & on_axis(column < columns, 1 - LANES)
            store(result + spot, tl.trans(total) if LANES else total, inside)
        else:
            spot = (of_row // VECTOR * VECTOR)[:, None] + column[None, :]
            inside = (row < rows)[:, None] & (column < columns)[None, :]
            store(result + spot, total, inside)


@Kernel
def join_splits(
    a_scales: tl.tensor, b_scales: tl.tensor, partial: tl.tensor, bias: tl.tensor,
    result: tl.tensor,
    zero: int, has_bias: int, groups: int, rows: int, places: int, columns: int,
    group_pitch: int, row_pitch: int, column_pitch: int, place_pitch: int,
    inner: int, is_turned: int, in_a_group: int, row_scales: int, place_scales: int, splits: int,
    LEVELS: tl.constexpr, LOWEST_BIT: tl.constexpr, ACROSS_ROWS: tl.constexpr,
    SPLITS: tl.constexpr, BLOCK: tl.constexpr,
) -> None:
    length = tl.cdiv(rows if ACROSS_ROWS else columns, ALIGNED) * ALIGNED
    count = columns if ACROSS_ROWS else rows
    size, spot = groups * count * length, tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    first = tl.zeros((SPLITS, BLOCK), tl.int64)
    second, third, fourth = tl.zeros_like(first), tl.zeros_like(first), tl.zeros_like(first)
    for begin in range(0, splits, SPLITS):
        split = begin + tl.arange(0, SPLITS)[:, None]
        source = partial + split.to(tl.int64) * LEVELS * size + spot[None, :]
        exists = (split < splits) & (spot < size)[None, :]
        first += tl.load(source, exists, 0)
        second += tl.load(source + size, exists, 0)
        third += tl.load(source + size + size, exists, 0)
        if LEVELS > 3:
            fourth += tl.load(source + size + size + size, exists, 0)
    levels = tl.sum(first, 0), tl.sum(second, 0), tl.sum(third, 0), tl.sum(fourth, 0)

    group, row, column = by_axis(spot, count, length)
    if ACROSS_ROWS:
        row, column = column, row
    inside = (spot < size) & (row < rows) & (column < columns)
    which, place = as_pair(row, inner, is_turned)
    a_scales += (group * in_a_group + which) * row_scales + place * place_scales
    row_scale = tl.load(a_scales, inside, 0)
    column_scale = tl.load(b_scales + group * columns + column, inside, 0)
    total = _scaled(_joined(levels, LEVELS), row_scale, column_scale, LOWEST_BIT)
    total = unfused(total, zero) + bias_of(bias, has_bias, group * columns + column, inside)
    of_row = group * group_pitch + which * row_pitch + place * place_pitch
    store(result + (of_row + column * column_pitch), total, inside)
# fmt: on
