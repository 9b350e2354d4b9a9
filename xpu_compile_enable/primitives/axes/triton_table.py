"""Writes, for each pixel of one axis, the outputs that read it and their weights.

`plain.py` has the same rules the other way round: it lists the pixels that each output reads.
"""

from __future__ import annotations

import triton
import triton.language as tl

from ...runtime.launching import Kernel
from .. import filters
from .rules import Rule

_LINEAR = tl.constexpr(int(Rule.LINEAR))
_CUBIC = tl.constexpr(int(Rule.CUBIC))
_ANTIALIASED_LINEAR = tl.constexpr(int(Rule.ANTIALIASED_LINEAR))
_ADAPTIVE_MEAN = tl.constexpr(int(Rule.ADAPTIVE_MEAN))
_WINDOW_MEAN = tl.constexpr(int(Rule.WINDOW_MEAN))
_A = tl.constexpr(filters.CUBIC)
_ANTIALIASED_A = tl.constexpr(filters.ANTIALIASED_CUBIC)


@Kernel
def write_table(
    readers: tl.tensor,
    weights: tl.tensor,
    column: int,
    offset: tl.int64,
    most: int,
    inputs: int,
    outputs: int,
    origin: tl.int64,
    step: tl.int64,
    radius: tl.int64,
    bits: int,
    divisor: int,
    counts_padding: int,
    RULE: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """`readers` gets each pixel's first reader and their count. `weights` is [most, inputs]."""
    entry = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    pixel, turn = entry % inputs, entry // inputs
    origin, step, radius = origin.to(tl.int64), step.to(tl.int64), radius.to(tl.int64)
    dtype: tl.constexpr = weights.dtype.element_ty
    if RULE == _ADAPTIVE_MEAN:
        first, end = pixel * outputs // inputs, tl.cdiv((pixel + 1) * outputs, inputs)
        output = first + turn
        size = tl.cdiv((output + 1) * inputs, outputs) - output * inputs // outputs
        weight = 1 / size.to(dtype)
    elif RULE == _WINDOW_MEAN:
        first = outputs_up_to(pixel - radius, origin, step, outputs)
        end = outputs_up_to(pixel, origin, step, outputs)
        start = origin + (first + turn) * step
        stop = tl.minimum(start + radius, inputs - origin)
        inside = tl.minimum(stop, inputs) - tl.maximum(start, 0)
        size = tl.where(divisor != 0, divisor, tl.where(counts_padding != 0, stop - start, inside))
        weight = 1 / tl.where(size != 0, size, 1).to(dtype)
    else:
        centre = pixel << bits
        first = tl.where(pixel > 0, outputs_up_to(centre - radius, origin, step, outputs), 0)
        end = outputs_up_to(centre + radius - 1, origin, step, outputs)
        end = tl.where(pixel < inputs - 1, end, outputs)
        place = origin + tl.minimum(first + turn, outputs) * step
        weight = _filter_weight(place, pixel, inputs, radius, bits, dtype, RULE)
    tl.store(weights + offset + entry, weight, turn < most)
    tl.store(readers + (column + pixel) * 2, first, turn == 0)
    tl.store(readers + (column + pixel) * 2 + 1, end - first, turn == 0)


@triton.jit
def outputs_up_to(
    place: tl.tensor, origin: tl.tensor, step: tl.tensor, outputs: tl.tensor
) -> tl.tensor:
    return tl.where(place < origin, 0, tl.minimum((place - origin) // step + 1, outputs))


@triton.jit
def _filter_weight(
    place: tl.tensor,
    pixel: tl.tensor,
    inputs: tl.tensor,
    radius: tl.tensor,
    bits: tl.tensor,
    dtype: tl.constexpr,
    RULE: tl.constexpr,
) -> tl.tensor:
    last = inputs.to(tl.int64) - 1
    if RULE == _LINEAR:
        place = tl.minimum(tl.maximum(place, 0), last << bits)
        weight = _filter(place - (pixel << bits), radius, dtype, RULE)
    elif RULE == _CUBIC:  # a tap past the edge reads the pixel at the edge
        weight = tl.zeros(place.shape, dtype)
        for step in range(-1, 3):
            tap = (place >> bits) + step
            reads_it = tl.minimum(tl.maximum(tap, 0), last) == pixel
            weight += tl.where(reads_it, _filter(place - (tap << bits), radius, dtype, RULE), 0)
    else:  # the filter is cut off at the image's edges, and the remainder is scaled to sum to one
        first = tl.maximum((place - radius) >> bits, 0)
        total = tl.zeros(place.shape, dtype)
        for step in range(tl.minimum((2 * radius >> bits) + 2, inputs).to(tl.int32)):
            tap = first + step
            total += tl.where(tap <= last, _filter(place - (tap << bits), radius, dtype, RULE), 0)
        weight = _filter(place - (pixel << bits), radius, dtype, RULE) / tl.where(
            total != 0, total, 1
        )
    return weight


@triton.jit
def _filter(
    distance: tl.tensor, radius: tl.tensor, dtype: tl.constexpr, RULE: tl.constexpr
) -> tl.tensor:
    d = tl.abs(distance).to(dtype) / radius.to(dtype)
    if (RULE == _LINEAR) | (RULE == _ANTIALIASED_LINEAR):
        weight = 1 - d
    else:
        a: tl.constexpr = _A if RULE == _CUBIC else _ANTIALIASED_A
        d = 2 * d
        weight = tl.where(
            d <= 1, ((a + 2) * d - (a + 3)) * d * d + 1, a * (((d - 5) * d + 8) * d - 4)
        )
    return tl.where(tl.abs(distance) < radius, weight, 0)
