"""The kernels that take floats as they are: to add terms in order, or to find infinities and NaN.

A row of a tile is one place of one `a`. The axes are z, y and x.
"""

from __future__ import annotations

import triton
import triton.language as tl

from ...runtime.ieee import as_float, loaded, product, store
from ...runtime.lanes import LANES, by_axis, divided, on_axis, within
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
def _signs(pointer: tl.tensor, inside: tl.tensor) -> tl.tensor:
    value = loaded(pointer, inside)
    sign = tl.where(value > 0, 1.0, tl.where(value < 0, -1.0, 0.0))
    return tl.where(tl.abs(value) < float("inf"), sign, value).to(tl.float16)


@triton.jit
def _tile(
    columns: tl.tensor, ACROSS_ROWS: tl.constexpr, FAST: tl.constexpr, SLOW: tl.constexpr
) -> tl.tuple:
    """This program's rows and columns, with neighbours in memory along the lanes."""
    ROW: tl.constexpr = LANES if ACROSS_ROWS else 1 - LANES
    ROWS: tl.constexpr = FAST if ACROSS_ROWS else SLOW
    COLUMNS: tl.constexpr = SLOW if ACROSS_ROWS else FAST
    top, left = divided(tl.program_id(0), tl.cdiv(columns, COLUMNS))
    row, column = top * ROWS + tl.arange(0, ROWS), left * COLUMNS + tl.arange(0, COLUMNS)
    return on_axis(row, ROW), on_axis(column, 1 - ROW)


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
    ACROSS_ROWS: tl.constexpr, FAST: tl.constexpr, SLOW: tl.constexpr,
) -> None:
    """A tile's columns are those of all groups, as a depthwise convolution has one in each.

    The names that begin with `a_` are pitches. `b` is [terms, taps, groups, columns].
    """
    row, of_all = _tile(groups * columns, ACROSS_ROWS, FAST, SLOW)
    exists = of_all < groups * columns
    group, column = divided(of_all, columns)
    which, place = divided(row, places)
    z, y, x = by_axis(place, places_y, places_x)
    z, y, x = z * step_z - pad_z, y * step_y - pad_y, x * step_x - pad_x
    a += group * a_group + (which * a_row + z * a_z + y * a_y + x * a_x)
    b += of_all

    total = _negative_zeros(a.shape)
    for term in range(terms):
        for tap_z in range(taps_z):
            for tap_y in range(taps_y):
                has_line = within(z + tap_z * gap_z, side_z) & within(y + tap_y * gap_y, side_y)
                line = term * a_term + tap_z * gap_z * a_z + tap_y * gap_y * a_y
                for tap_x in range(taps_x):
                    is_pixel = (row < rows) & has_line & within(x + tap_x * gap_x, side_x)
                    value = loaded(a + (line + tap_x * gap_x * a_x), is_pixel & exists)
                    total += product(value, loaded(b, exists), zero)
                    b += groups * columns
    total += bias_of(bias, has_bias, of_all, exists)
    of_column = group * group_pitch + column * column_pitch
    spot = of_column + (which * row_pitch + place * place_pitch)
    store(result + spot, total, (row < rows) & exists)


@Kernel
def add_patches(
    patches: tl.tensor, bias: tl.tensor, result: tl.tensor,
    zero: int, has_bias: int, groups: int, rows: int, pixels: int, columns: int,
    group_pitch: int, row_pitch: int, column_pitch: int, pixel_pitch: int,
    side_y: int, side_x: int, taps_z: int, taps_y: int, taps_x: int,
    places_z: int, places_y: int, places_x: int, step_z: int, step_y: int, step_x: int,
    pad_z: int, pad_y: int, pad_x: int,
    by_tap_z: int, by_tap_y: int, by_tap_x: int, by_z: int, by_y: int, by_x: int,
    by_group: int, by_row: int, by_column: int,
    ACROSS_ROWS: tl.constexpr, FAST: tl.constexpr, SLOW: tl.constexpr,
) -> None:
    """A pixel takes a tap of the last place that reaches it, then one of the place before."""
    row, of_all = _tile(groups * columns, ACROSS_ROWS, FAST, SLOW)
    exists = (row < rows) & (of_all < groups * columns)
    group, column = divided(of_all, columns)
    which, pixel = divided(row, pixels)
    z, y, x = by_axis(pixel, side_y, side_x)
    z, tap_z = divided(z + pad_z, step_z)
    y, tap_y = divided(y + pad_y, step_y)
    x, tap_x = divided(x + pad_x, step_x)
    of_tap = tap_z * by_tap_z + tap_y * by_tap_y + tap_x * by_tap_x
    of_place = which * by_row + z * by_z + y * by_y + x * by_x
    patches += group * by_group + column * by_column + (of_place + of_tap)

    total = tl.zeros(patches.shape, tl.float32)
    for back_z in range(tl.cdiv(taps_z, step_z)):
        has_plane = within(z - back_z, places_z) & (tap_z + back_z * step_z < taps_z)
        for back_y in range(tl.cdiv(taps_y, step_y)):
            has_line = within(y - back_y, places_y) & (tap_y + back_y * step_y < taps_y)
            line = back_z * (step_z * by_tap_z - by_z) + back_y * (step_y * by_tap_y - by_y)
            for back_x in range(tl.cdiv(taps_x, step_x)):
                has_tap = within(x - back_x, places_x) & (tap_x + back_x * step_x < taps_x)
                source = patches + (line + back_x * (step_x * by_tap_x - by_x))
                total += loaded(source, has_plane & has_line & has_tap & exists)
    total += bias_of(bias, has_bias, of_all, of_all < groups * columns)
    of_column = group * group_pitch + column * column_pitch
    store(result + (of_column + (which * row_pitch + pixel * pixel_pitch)), total, exists)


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
    tiles = groups * down * across * tl.load(scales + last).to(tl.int32)
    for tile in range(tl.program_id(0), tiles, tl.num_programs(0)):
        group = tl.cast(tile // across // down, tl.int64)
        row = tile // across % down * SIDE + tl.arange(0, SIDE)[:, None]
        column = tile % across * SIDE + tl.arange(0, SIDE)[None, :]
        place_z, place_y, place_x = by_axis(row % places, places_y, places_x)
        total = tl.zeros((SIDE, SIDE), tl.float32)
        for first in range(0, terms * taps, SIDE):
            index = first + tl.arange(0, SIDE)
            term = (index // taps).to(tl.int64)
            tap_z, tap_y, tap_x = by_axis(index % taps, taps_y, taps_x)
            z = place_z * step_z - pad_z + tap_z[None, :] * gap_z
            y = place_y * step_y - pad_y + tap_y[None, :] * gap_y
            x = place_x * step_x - pad_x + tap_x[None, :] * gap_x
            is_pixel = within(z, side_z) & within(y, side_y) & within(x, side_x)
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
