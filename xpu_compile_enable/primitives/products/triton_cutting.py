"""The kernel that cuts a factor into lines of bytes. `layouts.py` says how those lie."""

from __future__ import annotations

import triton
import triton.language as tl

from ...runtime.ieee import as_bits, as_float, loaded, with_sign
from ...runtime.lanes import LANES, as_pair, by_axis, divided, on_axis, within
from ...runtime.launching import Kernel
from .layouts import SCALES_ALIGNED

_ALIGNED = tl.constexpr(SCALES_ALIGNED)


@triton.jit
def digits_after(scales: tl.tensor, lines: tl.tensor) -> tl.tensor:
    """They share a buffer, which spares the host an allocation."""
    return (scales + (lines // _ALIGNED + 1) * _ALIGNED).to(tl.pointer_type(tl.int8))


# fmt: off
@triton.jit
def _tile(
    values: tl.tensor, start: tl.tensor, exists: tl.tensor, x: tl.tensor, term: tl.tensor,
    terms: int, folded: int, gap: int, side: int, term_pitch: int, x_pitch: int,
    LINE: tl.constexpr, VECTOR: tl.constexpr, FOLDS: tl.constexpr,
) -> tl.tensor:
    """Some terms of some lines. `LINE` is the axis on which the lines differ."""
    TERM: tl.constexpr = 1 - LINE
    inside = on_axis(exists, LINE)
    if VECTOR > 1 and LINE != LANES:
        offset, is_term = term, term < terms // VECTOR * VECTOR
    else:
        offset, is_term = term * term_pitch, term < terms
        if FOLDS:
            k, tap = divided(term, folded)
            offset = k * term_pitch + tap * gap * x_pitch
            inside &= within(on_axis(x, LINE) + on_axis(tap * gap, TERM), side)
        offset = tl.multiple_of(offset, VECTOR)
    spot = on_axis(start, LINE) + on_axis(offset, TERM)
    return loaded(values + spot, inside & on_axis(is_term, TERM))


@Kernel
def cut_into_bytes(
    values: tl.tensor, survey: tl.tensor, scales: tl.tensor,
    lines: int, inner: int, is_turned: int, rows: int, length_y: int, length_x: int,
    terms: int, folded: int, gap: int, runs: int,
    side_z: int, side_y: int, side_x: int, step_z: int, step_y: int, step_x: int,
    pad_z: int, pad_y: int, pad_x: int,
    group_pitch: int, row_pitch: int, term_pitch: int, z_pitch: int, y_pitch: int, x_pitch: int,
    survey_specials: int, survey_group_pitch: int, survey_row_pitch: int,
    DIGITS: tl.constexpr, ACROSS_ROWS: tl.constexpr, VECTOR: tl.constexpr, SURVEYS: tl.constexpr,
    SLIDES: tl.constexpr, FOLDS: tl.constexpr, RUN: tl.constexpr,
    ROWS: tl.constexpr, TERMS: tl.constexpr,
) -> None:
    """Write the digits and the scales of some lines. Unless it surveys them, of one tile only."""
    LINE: tl.constexpr = LANES if ACROSS_ROWS else 1 - LANES
    part, block = divided(tl.program_id(0), tl.cdiv(lines, ROWS))
    line = block * ROWS + tl.arange(0, ROWS)
    row, exists = line, line < lines
    pixel, start, x = tl.zeros_like(line), tl.zeros_like(line), tl.zeros_like(line)
    if SLIDES:
        row, pixel = as_pair(line, inner, is_turned)
        z, y, x = by_axis(pixel, length_y, length_x)
        z, y, x = z * step_z - pad_z, y * step_y - pad_y, x * step_x - pad_x
        exists &= within(z, side_z) & within(y, side_y)
        if not FOLDS:
            exists &= within(x, side_x)
        start = z * z_pitch + y * y_pitch + x * x_pitch
    group, which = divided(row, rows)
    start = tl.multiple_of(start + group * group_pitch + which * row_pitch, VECTOR)
    if ACROSS_ROWS:
        start, exists = tl.max_contiguous(start, VECTOR), tl.max_constancy(exists, VECTOR)
        if SLIDES:
            x = tl.max_constancy(x, VECTOR)

    if SURVEYS:
        finite = tl.zeros((TERMS, ROWS) if LINE else (ROWS, TERMS), tl.int32)
        any_size = tl.zeros_like(finite)
        for step in range(tl.cdiv(terms, TERMS)):
            size = 0x7FFFFFFF & as_bits(_tile(
                values, start, exists, x, step * TERMS + tl.arange(0, TERMS),
                terms, folded, gap, side_x, term_pitch, x_pitch, LINE, VECTOR, FOLDS,
            ))
            finite = tl.maximum(finite, tl.where(size < 0x7F800000, size, 0))
            any_size = tl.maximum(any_size, size)
        largest = tl.max(finite, 1 - LINE)
        has_specials = tl.max(any_size, 1 - LINE) > largest
    else:
        found = survey + (group * survey_group_pitch + which * survey_row_pitch)
        largest = tl.load(found, line < lines, 0).to(tl.int32)
        has_specials = tl.load(found + survey_specials, line < lines, 0) != 0
    shift = (8 * DIGITS + 125) - tl.maximum((largest + 2**17) >> 23, 32)
    scale = as_float((127 - shift) << 23 | has_specials.to(tl.int32) << 31)
    if SURVEYS:
        tl.store(scales + line, scale, line < lines)
    else:
        tl.store(scales + row, scale, (line < lines) & (pixel == 0) & (part == 0))
    tl.store(scales + lines, 0, tl.program_id(0) == 0)

    out = digits_after(scales, lines)
    for step in range(part, tl.cdiv(runs * RUN, TERMS) if SURVEYS else part + 1):
        term = step * TERMS + tl.arange(0, TERMS)
        value = _tile(
            values, start, exists, x, term,
            terms, folded, gap, side_x, term_pitch, x_pitch, LINE, VECTOR, FOLDS,
        )
        value = tl.where(tl.abs(value) < float("inf"), value, 0.0)
        whole = _nearest_integer(value * on_axis(as_float((shift + 127) << 23), LINE), DIGITS)
        # A lower byte that counts as negative borrows from the next. This makes up for that.
        CARRIES: tl.constexpr = 0x808080 >> 8 * (4 - DIGITS)
        digits = (whole + CARRIES) ^ CARRIES
        spot = on_axis(line * RUN, LINE) + on_axis(term // RUN * lines * RUN + term % RUN, 1 - LINE)
        inside = on_axis(line < lines, LINE) & on_axis(term < runs * RUN, 1 - LINE)
        for place in tl.static_range(DIGITS):
            plane = out + tl.cast(lines * runs, tl.int64) * RUN * (DIGITS - 1 - place)
            tl.store(plane + spot, (digits >> 8 * place).to(tl.int8), inside)
# fmt: on


@triton.jit
def _nearest_integer(value: tl.tensor, DIGITS: tl.constexpr) -> tl.tensor:
    """Between 2**23 and 2**24, every float32 is whole. So an addition that ends there rounds."""
    if DIGITS == 2:
        whole = as_bits(value + 12582912.0) - 0x4B400000
    else:
        offset = with_sign(tl.full(value.shape, 8388608.0, tl.float32), value)
        rounded = (value + offset) - offset
        if DIGITS > 3:
            rounded = tl.where(tl.abs(value) < 8388608.0, rounded, value)
        whole = rounded.to(tl.int32)
    return whole
