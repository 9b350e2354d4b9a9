"""The kernels that read a product's factors, through views of any strides.

A view has a dimension of groups, four of rows and four of terms. `r1` to `r3` and `t1` to `t3` are
the sizes of all but the outermost. Names that end in `_pitch` are strides.
"""

from __future__ import annotations

import triton
import triton.language as tl

from ...runtime.launching import Kernel


@triton.jit
def _offset(
    index: tl.tensor,
    size1: tl.tensor,
    size2: tl.tensor,
    size3: tl.tensor,
    pitch0: tl.tensor,
    pitch1: tl.tensor,
    pitch2: tl.tensor,
    pitch3: tl.tensor,
) -> tl.tensor:
    inner = index % size3 * pitch3 + index // size3 % size2 * pitch2
    outer = index // (size3 * size2)
    return inner + outer % size1 * pitch1 + outer // size1 * pitch0


@triton.jit
def _is_finite(values: tl.tensor) -> tl.tensor:
    return tl.abs(values) < float("inf")


# fmt: off
@Kernel
def cut_into_bytes(
    values: tl.tensor, shifts: tl.tensor, is_infinite: tl.tensor, out: tl.tensor,
    groups: int, all_rows: int, first_row: int, rows: int, terms: int, runs: int,
    r1: int, r2: int, r3: int, t1: int, t2: int, t3: int,
    group_pitch: int, r0_pitch: int, r1_pitch: int, r2_pitch: int, r3_pitch: int,
    t0_pitch: int, t1_pitch: int, t2_pitch: int, t3_pitch: int,
    DIGITS: tl.constexpr, TERMS: tl.constexpr, ROWS: tl.constexpr,
) -> None:
    """Write the digits of a tile, and set `is_infinite` if it holds infinity or NaN."""
    tile, tiles_down = tl.program_id(0), tl.cdiv(rows, ROWS)
    group = tile // runs // tiles_down
    row = tile // runs % tiles_down * ROWS + tl.arange(0, ROWS)
    term = tile % runs * TERMS + tl.arange(0, TERMS)
    of_row = _offset(first_row + row, r1, r2, r3, r0_pitch, r1_pitch, r2_pitch, r3_pitch)
    of_term = _offset(term, t1, t2, t3, t0_pitch, t1_pitch, t2_pitch, t3_pitch)
    inside = (row < rows)[:, None] & (term < terms)[None, :]
    place = values + group * group_pitch + of_row[:, None] + of_term[None, :]
    value = tl.load(place, inside, 0).to(tl.float32)
    finite = _is_finite(value)
    if tl.min(finite.to(tl.int32)) == 0:
        tl.atomic_max(is_infinite, 1)

    shift = tl.load(shifts + group * all_rows + first_row + row, row < rows, 0)
    scale = ((shift + 127) << 23).to(tl.float32, bitcast=True)
    scaled = tl.where(finite, value, 0) * scale[:, None]
    # Adding 2**23 rounds a smaller number to a whole one. A larger one is whole already.
    size = (tl.abs(scaled) + 8388608.0).to(tl.int32, bitcast=True) - 0x4B000000
    if DIGITS > 3:
        size = tl.where(size < 8388608, size, tl.abs(scaled).to(tl.int32))
    whole = tl.where(scaled < 0, -size, size)
    for step in tl.static_range(DIGITS):
        digit = ((whole + 128) & 255) - 128
        whole = (whole - digit) >> 8
        line = ((DIGITS - 1 - step) * groups + group).to(tl.int64) * rows + row
        target = out + line[:, None] * runs * TERMS + term[None, :]
        tl.store(target, digit.to(tl.int8), (row < rows)[:, None])


@triton.jit
def _signs(place: tl.tensor, inside: tl.tensor) -> tl.tensor:
    value = tl.load(place, inside, 0).to(tl.float32)
    sign = tl.where(value > 0, 1.0, tl.where(value < 0, -1.0, 0.0))
    return tl.where(_is_finite(value), sign, value).to(tl.float16)


@Kernel
def put_infinities(
    a: tl.tensor, b: tl.tensor, is_infinite: tl.tensor, result: tl.tensor,
    tiles: int, rows: int, columns: int, terms: int,
    a_r1: int, a_r2: int, a_r3: int, a_t1: int, a_t2: int, a_t3: int,
    a_group_pitch: int, a_r0_pitch: int, a_r1_pitch: int, a_r2_pitch: int, a_r3_pitch: int,
    a_t0_pitch: int, a_t1_pitch: int, a_t2_pitch: int, a_t3_pitch: int,
    b_r1: int, b_r2: int, b_r3: int, b_t1: int, b_t2: int, b_t3: int,
    b_group_pitch: int, b_r0_pitch: int, b_r1_pitch: int, b_r2_pitch: int, b_r3_pitch: int,
    b_t0_pitch: int, b_t1_pitch: int, b_t2_pitch: int, b_t3_pitch: int,
    SIDE: tl.constexpr,
) -> None:
    """Overwrite each sum that has an infinite or NaN term. If no factor has one, do nothing."""
    across, down = tl.cdiv(columns, SIDE), tl.cdiv(rows, SIDE)
    for tile in range(tl.program_id(0), tiles * tl.load(is_infinite), tl.num_programs(0)):
        group = tile // across // down
        row = tile // across % down * SIDE + tl.arange(0, SIDE)
        column = tile % across * SIDE + tl.arange(0, SIDE)
        a_row = _offset(row, a_r1, a_r2, a_r3, a_r0_pitch, a_r1_pitch, a_r2_pitch, a_r3_pitch)
        b_row = _offset(column, b_r1, b_r2, b_r3, b_r0_pitch, b_r1_pitch, b_r2_pitch, b_r3_pitch)
        total = tl.zeros((SIDE, SIDE), tl.float32)
        for first in range(0, terms, SIDE):
            term = first + tl.arange(0, SIDE)
            a_term = _offset(term, a_t1, a_t2, a_t3, a_t0_pitch, a_t1_pitch, a_t2_pitch, a_t3_pitch)
            b_term = _offset(term, b_t1, b_t2, b_t3, b_t0_pitch, b_t1_pitch, b_t2_pitch, b_t3_pitch)
            left = a + group * a_group_pitch + a_row[:, None] + a_term[None, :]
            right = b + group * b_group_pitch + b_row[None, :] + b_term[:, None]
            total = tl.dot(
                _signs(left, (row < rows)[:, None] & (term < terms)[None, :]),
                _signs(right, (column < columns)[None, :] & (term < terms)[:, None]),
                total,
            )
        inside = (row < rows)[:, None] & (column < columns)[None, :]
        place = (group * rows + row).to(tl.int64)[:, None] * columns + column[None, :]
        tl.store(result + place, total, inside & ~_is_finite(total))
# fmt: on
