"""The kernel that cuts a factor into lines of bytes. `layouts.py` says how those lie."""

from __future__ import annotations

import triton
import triton.language as tl

from ...runtime.ieee import as_bits, as_float, loaded
from ...runtime.launching import Kernel


# fmt: off
@triton.jit
def _tile(
    values: tl.tensor, start: tl.tensor, exists: tl.tensor, x: tl.tensor, term: tl.tensor,
    terms: int, folded: int, gap: int, side: int, term_pitch: int, x_pitch: int,
    ACROSS_ROWS: tl.constexpr, VECTOR: tl.constexpr,
) -> tl.tensor:
    """Some terms of some lines. Neighbours in memory lie along the tile's last axis."""
    LINE: tl.constexpr = 0 if ACROSS_ROWS else 1  # the axis that a line's terms lie along
    if VECTOR > 1 and not ACROSS_ROWS:
        offset, moved, is_term = term, tl.zeros_like(term), term < terms // VECTOR * VECTOR
    else:
        moved, is_term = term % folded * gap, term < terms
        offset = (term // folded).to(tl.int64) * term_pitch + moved.to(tl.int64) * x_pitch
        offset = offset // VECTOR * VECTOR
    x = tl.expand_dims(x, LINE) + tl.expand_dims(moved, 1 - LINE)
    inside = tl.expand_dims(exists, LINE) & tl.expand_dims(is_term, 1 - LINE)
    pointer = values + tl.expand_dims(start, LINE) + tl.expand_dims(offset, 1 - LINE)
    return loaded(pointer, inside & (x >= 0) & (x < side))


@Kernel
def cut_into_bytes(
    values: tl.tensor, survey: tl.tensor, out: tl.tensor, scales: tl.tensor,
    across: int, all_rows: int, rows: int, pixels: int, lines_by_row: int, lines_by_pixel: int,
    length_y: int, length_x: int, terms: int, folded: int, gap: int, runs: int,
    side_z: int, side_y: int, side_x: int, step_z: int, step_y: int, step_x: int,
    pad_z: int, pad_y: int, pad_x: int,
    group_pitch: int, row_pitch: int, term_pitch: int, z_pitch: int, y_pitch: int, x_pitch: int,
    survey_specials: int, survey_group_pitch: int, survey_row_pitch: int,
    DIGITS: tl.constexpr, SURVEYS: tl.constexpr, ACROSS_ROWS: tl.constexpr, VECTOR: tl.constexpr,
    RUN: tl.constexpr, ROWS: tl.constexpr, TERMS: tl.constexpr,
) -> None:
    """Write the digits and the scales of some lines. `across` programs share those lines."""
    lines, length, part = all_rows * pixels, runs * RUN, tl.program_id(0) % across
    line = tl.program_id(0) // across * ROWS + tl.arange(0, ROWS)
    row, pixel = line // lines_by_row % all_rows, line // lines_by_pixel % pixels
    group, row = (row // rows).to(tl.int64), (row % rows).to(tl.int64)
    z = pixel // length_x // length_y * step_z - pad_z
    y = pixel // length_x % length_y * step_y - pad_y
    x = pixel % length_x * step_x - pad_x
    exists = (line < lines) & (z >= 0) & (z < side_z) & (y >= 0) & (y < side_y)
    start = group * group_pitch + row * row_pitch + z.to(tl.int64) * z_pitch
    start = tl.multiple_of(start + y.to(tl.int64) * y_pitch + x.to(tl.int64) * x_pitch, VECTOR)
    if ACROSS_ROWS:
        start = tl.max_contiguous(start, VECTOR)
        exists, x = tl.max_constancy(exists, VECTOR), tl.max_constancy(x, VECTOR)

    if SURVEYS:
        finite = tl.zeros((TERMS, ROWS) if ACROSS_ROWS else (ROWS, TERMS), tl.int32)
        any_size = tl.zeros_like(finite)
        for step in range(tl.cdiv(terms, TERMS)):
            size = 0x7FFFFFFF & as_bits(_tile(
                values, start, exists, x, step * TERMS + tl.arange(0, TERMS),
                terms, folded, gap, side_x, term_pitch, x_pitch, ACROSS_ROWS, VECTOR,
            ))
            finite = tl.maximum(finite, tl.where(size < 0x7F800000, size, 0))
            any_size = tl.maximum(any_size, size)
        largest = tl.max(finite, 0 if ACROSS_ROWS else 1)
        has_specials = tl.max(any_size, 0 if ACROSS_ROWS else 1) > largest
    else:
        found = survey + group * survey_group_pitch + row * survey_row_pitch
        largest, has_specials = tl.load(found).to(tl.int32), tl.load(found + survey_specials) != 0
    shift = (8 * DIGITS + 125) - tl.maximum((largest + 2**17) >> 23, 32)
    scale = tl.where(line < lines, 2 * shift + has_specials.to(tl.int32), 0)
    tl.store(scales + line, scale, (line < lines) & (part == 0))
    tl.store(scales + lines, 0, tl.program_id(0) == 0)

    for step in range(part, tl.cdiv(length, TERMS), across):
        term = step * TERMS + tl.arange(0, TERMS)
        value = _tile(
            values, start, exists, x, term,
            terms, folded, gap, side_x, term_pitch, x_pitch, ACROSS_ROWS, VECTOR,
        )
        if ACROSS_ROWS:
            value = tl.trans(value)
        value = tl.where(tl.abs(value) < float("inf"), value, 0.0)
        whole = _nearest_integer(value * as_float((shift + 127) << 23)[:, None], DIGITS)
        inside = (line < lines)[:, None] & (term < length)[None, :]
        for place in tl.static_range(DIGITS):
            digit = ((whole + 128) & 255) - 128
            whole = (whole - digit) >> 8
            plane = out + tl.cast(lines * length, tl.int64) * (DIGITS - 1 - place)
            tl.store(plane + (line[:, None] * length + term[None, :]), digit.to(tl.int8), inside)
# fmt: on


@triton.jit
def _nearest_integer(value: tl.tensor, DIGITS: tl.constexpr) -> tl.tensor:
    """Adding 2**23 rounds a smaller number to a whole one. A larger one is whole already."""
    size = as_bits(tl.abs(value) + 8388608.0) - 0x4B000000
    if DIGITS > 3:
        size = tl.where(size < 8388608, size, tl.abs(value).to(tl.int32))
    return tl.where(value < 0, -size, size)
