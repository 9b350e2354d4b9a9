"""The kernels that multiply the factors as they are: in order, or to find infinities and NaN.

A row of a tile is one place of one `a`. The axes are z, y and x.
"""

from __future__ import annotations

import triton
import triton.language as tl

from ...runtime.ieee import as_float, loaded, product, store
from ...runtime.launching import Kernel


@triton.jit
def bias_of(bias: tl.tensor, has_bias: tl.tensor, at: tl.tensor, exists: tl.tensor) -> tl.tensor:
    """Without a bias, a negative zero. Adding that changes no value."""
    values = loaded(bias + at, exists & (has_bias != 0))
    return tl.where(has_bias != 0, values, _negative_zeros(values.shape))


@triton.jit
def _negative_zeros(SHAPE: tl.constexpr) -> tl.tensor:
    return as_float(tl.full(SHAPE, 1, tl.int32) << 31)


@triton.jit
def _by_axis(index: tl.tensor, ys: tl.tensor, xs: tl.tensor) -> tl.tuple:
    return index // xs // ys, index // xs % ys, index % xs


@triton.jit
def _within(coordinate: tl.tensor, side: tl.tensor) -> tl.tensor:
    return (coordinate >= 0) & (coordinate < side)


@triton.jit
def _signs(pointer: tl.tensor, inside: tl.tensor) -> tl.tensor:
    value = loaded(pointer, inside)
    sign = tl.where(value > 0, 1.0, tl.where(value < 0, -1.0, 0.0))
    return tl.where(tl.abs(value) < float("inf"), sign, value).to(tl.float16)


# fmt: off
@Kernel
def multiply_in_order(
    a: tl.tensor, b: tl.tensor, bias: tl.tensor, result: tl.tensor,
    zero: int, has_bias: int, groups: int, rows: int, places: int, columns: int,
    group_pitch: int, row_pitch: int, column_pitch: int, place_pitch: int,
    terms: int, places_y: int, places_x: int, taps_z: int, taps_y: int, taps_x: int,
    side_z: int, side_y: int, side_x: int, step_z: int, step_y: int, step_x: int,
    gap_z: int, gap_y: int, gap_x: int, pad_z: int, pad_y: int, pad_x: int,
    a_group: int, a_row: int, a_term: int, a_z: int, a_y: int, a_x: int,
    b_group: int, b_row: int, b_term: int, b_z: int, b_y: int, b_x: int,
    ACROSS_ROWS: tl.constexpr, SIDE: tl.constexpr,
) -> None:
    """A tile's columns are those of all groups, as a depthwise convolution has one in each.

    The names that begin with `a_` and `b_` are the factors' pitches.
    """
    across, tile = tl.cdiv(groups * columns, SIDE), tl.program_id(0)
    row = tl.expand_dims(tile // across * SIDE + tl.arange(0, SIDE), 0 if ACROSS_ROWS else 1)
    of_all = tl.expand_dims(tile % across * SIDE + tl.arange(0, SIDE), 1 if ACROSS_ROWS else 0)
    group, column = (of_all // columns).to(tl.int64), of_all % columns
    exists = of_all < groups * columns
    z, y, x = _by_axis(row % places, places_y, places_x)
    z, y, x = z * step_z - pad_z, y * step_y - pad_y, x * step_x - pad_x
    a += group * a_group + (row // places).to(tl.int64) * a_row
    b += group * b_group + column.to(tl.int64) * b_row

    total = _negative_zeros((SIDE, SIDE))
    for outer in range(terms * taps_z * taps_y):
        term, tap_z, tap_y = _by_axis(tl.cast(outer, tl.int64), taps_z, taps_y)
        at_z, at_y = z + tap_z * gap_z, y + tap_y * gap_y
        has_line = (row < rows) & _within(at_z, side_z) & _within(at_y, side_y)
        pixels = a + (term * a_term + at_z * a_z + at_y * a_y)
        weights = b + (term * b_term + tap_z * b_z + tap_y * b_y)
        for tap_x in range(taps_x):
            at_x = x + tap_x * gap_x
            is_pixel = has_line & _within(at_x, side_x) & exists
            left = loaded(pixels + at_x.to(tl.int64) * a_x, is_pixel)
            total += product(left, loaded(weights + tap_x * b_x, exists), zero)
    total += bias_of(bias, has_bias, of_all, exists)
    of_row = row // places * row_pitch + row % places * place_pitch
    of_column = group * group_pitch + column * column_pitch
    store(result + of_column + of_row, total, (row < rows) & exists)


@Kernel
def put_infinities(
    a: tl.tensor, b: tl.tensor, bias: tl.tensor, result: tl.tensor, scales: tl.tensor, last: int,
    zero: int, has_bias: int, groups: int, rows: int, places: int, columns: int,
    group_pitch: int, row_pitch: int, column_pitch: int, place_pitch: int,
    terms: int, places_y: int, places_x: int, taps_z: int, taps_y: int, taps_x: int,
    side_z: int, side_y: int, side_x: int, step_z: int, step_y: int, step_x: int,
    gap_z: int, gap_y: int, gap_x: int, pad_z: int, pad_y: int, pad_x: int,
    a_group: int, a_row: int, a_term: int, a_z: int, a_y: int, a_x: int,
    b_group: int, b_row: int, b_term: int, b_z: int, b_y: int, b_x: int,
    SIDE: tl.constexpr,
) -> None:
    """Overwrite each sum that has an infinite or NaN term. The last scale says if there is any."""
    across, down, taps = tl.cdiv(columns, SIDE), tl.cdiv(rows, SIDE), taps_z * taps_y * taps_x
    tiles = groups * down * across * tl.load(scales + last)
    for tile in range(tl.program_id(0), tiles, tl.num_programs(0)):
        group = tl.cast(tile // across // down, tl.int64)
        row = tile // across % down * SIDE + tl.arange(0, SIDE)[:, None]
        column = tile % across * SIDE + tl.arange(0, SIDE)[None, :]
        place_z, place_y, place_x = _by_axis(row % places, places_y, places_x)
        total = tl.zeros((SIDE, SIDE), tl.float32)
        for first in range(0, terms * taps, SIDE):
            index = first + tl.arange(0, SIDE)
            term = (index // taps).to(tl.int64)
            tap_z, tap_y, tap_x = _by_axis(index % taps, taps_y, taps_x)
            z = place_z * step_z - pad_z + tap_z[None, :] * gap_z
            y = place_y * step_y - pad_y + tap_y[None, :] * gap_y
            x = place_x * step_x - pad_x + tap_x[None, :] * gap_x
            is_pixel = _within(z, side_z) & _within(y, side_y) & _within(x, side_x)
            left = a + group * a_group + (row // places).to(tl.int64) * a_row
            left += term[None, :] * a_term
            left += z.to(tl.int64) * a_z + y.to(tl.int64) * a_y + x.to(tl.int64) * a_x
            of_term = term * b_term + tap_z.to(tl.int64) * b_z + tap_y.to(tl.int64) * b_y
            of_term += tap_x.to(tl.int64) * b_x
            right = b + group * b_group + column.to(tl.int64) * b_row + of_term[:, None]
            total = tl.dot(
                _signs(left, (row < rows) & (term < terms)[None, :] & is_pixel),
                _signs(right, (column < columns) & (term < terms)[:, None]),
                total,
            )
        inside = (row < rows) & (column < columns) & ~(tl.abs(total) < float("inf"))
        total += bias_of(bias, has_bias, group * columns + column, column < columns)
        of_row = group * group_pitch + row // places * row_pitch + row % places * place_pitch
        store(result + of_row + column * column_pitch, total, inside)
# fmt: on
