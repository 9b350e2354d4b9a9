"""The kernels that multiply bytes on the matrix units, and round the sums.

A row of a tile is one place of one `a`. Names that end in `_lines` count lines of bytes.
"""

from __future__ import annotations

import triton
import triton.language as tl

from ...runtime.ieee import as_float, product, store
from ...runtime.launching import Kernel
from .triton_floats import bias_of


@triton.jit
def _two_to(power: tl.tensor) -> tl.tensor:
    return as_float((power + 127) << 23)


@triton.jit
def _rounded(
    levels: tl.tuple,
    row_scale: tl.tensor,
    column_scale: tl.tensor,
    zero: tl.tensor,
    LEVELS: tl.constexpr,
    LOWEST_BIT: tl.constexpr,
) -> tl.tensor:
    """The levels' weights are powers of two, so it is harmless if the compiler fuses these sums."""
    total = levels[LEVELS - 1].to(tl.float32)
    for place in tl.static_range(1, LEVELS):
        total += levels[LEVELS - 1 - place].to(tl.float32) * (256.0**place)
    of_row, of_column = LOWEST_BIT - (row_scale >> 1), -(column_scale >> 1)
    total *= _two_to((of_row >> 1) + (of_column >> 1))
    return product(total, _two_to(of_row - (of_row >> 1) + of_column - (of_column >> 1)), zero)


@triton.jit
def _plus(total: tl.tensor, a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return tl.dot(a, b, total, out_dtype=tl.int32)


# fmt: off
@triton.jit
def _lines_to(index: tl.tensor, ys: int, xs: int, by_z: int, by_y: int, by_x: int) -> tl.tensor:
    return index // xs // ys * by_z + index // xs % ys * by_y + index % xs * by_x


@Kernel
def multiply_bytes(
    a: tl.tensor, b: tl.tensor, a_scales: tl.tensor, b_scales: tl.tensor, partial: tl.tensor,
    bias: tl.tensor, result: tl.tensor,
    zero: int, has_bias: int, groups: int, rows: int, places: int, columns: int,
    group_pitch: int, row_pitch: int, column_pitch: int, place_pitch: int,
    row_lines: int, scale_lines: int, column_lines: int, splits: int,
    runs: int, runs_per_split: int, runs_per_line: int, a_lines: int, b_lines: int,
    places_y: int, places_x: int, taps_y: int, taps_x: int,
    place_z_lines: int, place_y_lines: int, place_x_lines: int,
    a_z_lines: int, a_y_lines: int, a_x_lines: int, b_z_lines: int, b_y_lines: int, b_x_lines: int,
    DIGITS: tl.constexpr, LEVELS: tl.constexpr, LOWEST_BIT: tl.constexpr, RUN: tl.constexpr,
    IS_SPLIT: tl.constexpr, ACROSS_ROWS: tl.constexpr, VECTOR: tl.constexpr,
    ROWS: tl.constexpr, COLUMNS: tl.constexpr, STEP: tl.constexpr,
) -> None:
    """Write a tile of the result. If the sums are split, write one split's levels to `partial`."""
    across, down, tile = tl.cdiv(columns, COLUMNS), tl.cdiv(rows, ROWS), tl.program_id(0)
    split, group = tile // across // down // groups, tile // across // down % groups
    row = tile // across % down * ROWS + tl.arange(0, ROWS)
    column = tile % across * COLUMNS + tl.arange(0, COLUMNS)
    # Rows and columns past the end repeat others, which is cheaper than a mask.
    a_row, place = (group * rows + row % rows) // places * row_lines, row % places
    a_line = _lines_to(place, places_y, places_x, place_z_lines, place_y_lines, place_x_lines)
    b_line, length = (group * columns + column % columns) * column_lines, runs_per_line * RUN
    a += (a_row + a_line)[:, None] * length + tl.arange(0, STEP)[None, :]
    b += b_line[None, :] * length + tl.arange(0, STEP)[:, None]
    a_plane, b_plane = tl.cast(a_lines * length, tl.int64), tl.cast(b_lines * length, tl.int64)

    first = tl.zeros((ROWS, COLUMNS), tl.int32)
    second, third, fourth = tl.zeros_like(first), tl.zeros_like(first), tl.zeros_like(first)
    steps_per_line, begin = runs_per_line * (RUN // STEP), split * runs_per_split
    for step in range(begin * (RUN // STEP), min(begin + runs_per_split, runs) * (RUN // STEP)):
        tap, term = step // steps_per_line, step % steps_per_line * STEP
        x = a + (_lines_to(tap, taps_y, taps_x, a_z_lines, a_y_lines, a_x_lines) * length + term)
        y = b + (_lines_to(tap, taps_y, taps_x, b_z_lines, b_y_lines, b_x_lines) * length + term)
        a0, a1, b0, b1 = tl.load(x), tl.load(x + a_plane), tl.load(y), tl.load(y + b_plane)
        first = _plus(first, a0, b0)
        second = _plus(_plus(second, a0, b1), a1, b0)
        third = _plus(third, a1, b1)
        if DIGITS > 2:
            a2, b2 = tl.load(x + 2 * a_plane), tl.load(y + 2 * b_plane)
            third = _plus(_plus(third, a0, b2), a2, b0)
            if LEVELS > 3:
                fourth = _plus(_plus(fourth, a1, b2), a2, b1)
        if DIGITS > 3:
            fourth = _plus(fourth, a0, tl.load(y + 3 * b_plane))
            fourth = _plus(fourth, tl.load(x + 3 * a_plane), b0)
    levels = first, second, third, fourth

    row_scale = tl.load(a_scales + a_row + place * scale_lines)
    column_scale = tl.load(b_scales + b_line)
    tl.store(b_scales + b_lines, 1, (tl.max(row_scale & 1) | tl.max(column_scale & 1)) != 0)
    inside = (row < rows)[:, None] & (column < columns // VECTOR * VECTOR)[None, :]
    if IS_SPLIT:
        size = tl.cast(groups, tl.int64) * rows * columns
        spot = (group * rows + row)[:, None] * (columns // VECTOR * VECTOR) + column[None, :]
        for level in tl.static_range(LEVELS):
            plane = (split * LEVELS + level) * (size // VECTOR * VECTOR)
            tl.store(partial + plane + spot, levels[level], inside)
    else:
        scales = row_scale[:, None], column_scale[None, :]
        total = _rounded(levels, scales[0], scales[1], zero, LEVELS, LOWEST_BIT)
        total += bias_of(bias, has_bias, group * columns + column, column < columns)[None, :]
        of_row = group * group_pitch + row // places * row_pitch + row % places * place_pitch
        of_row = of_row // VECTOR * VECTOR
        of_column = column if VECTOR > 1 else column * column_pitch
        if ACROSS_ROWS:
            inside = (row < rows)[None, :] & (column < columns)[:, None]
            store(result + (of_row[None, :] + of_column[:, None]), tl.trans(total), inside)
        else:
            store(result + (of_row[:, None] + of_column[None, :]), total, inside)


@Kernel
def join_splits(
    a_scales: tl.tensor, b_scales: tl.tensor, partial: tl.tensor, bias: tl.tensor,
    result: tl.tensor,
    zero: int, has_bias: int, groups: int, rows: int, places: int, columns: int,
    group_pitch: int, row_pitch: int, column_pitch: int, place_pitch: int,
    row_lines: int, scale_lines: int, column_lines: int, splits: int,
    LEVELS: tl.constexpr, LOWEST_BIT: tl.constexpr, SPLITS: tl.constexpr, BLOCK: tl.constexpr,
) -> None:
    size, spot = groups * rows * columns, tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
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

    inside, row, column = spot < size, spot // columns, spot % columns
    group, place = row // rows, row % places
    row_scale = tl.load(a_scales + row // places * row_lines + place * scale_lines, inside, 0)
    column_scale = tl.load(b_scales + (group * columns + column) * column_lines, inside, 0)
    total = _rounded(levels, row_scale, column_scale, zero, LEVELS, LOWEST_BIT)
    total += bias_of(bias, has_bias, group * columns + column, inside)
    of_row = group * group_pitch + row % rows // places * row_pitch + place * place_pitch
    store(result + of_row + column * column_pitch, total, inside)
# fmt: on
