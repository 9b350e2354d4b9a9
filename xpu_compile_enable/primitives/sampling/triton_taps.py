"""The pixels that a sample reads. `plain.py` says the same without Triton."""

from __future__ import annotations

from typing import Any

import triton
import triton.language as tl

from .. import filters
from .rules import Padding

_ZEROS = tl.constexpr(int(Padding.ZEROS))
_REFLECTION = tl.constexpr(int(Padding.REFLECTION))
_A = tl.constexpr(filters.CUBIC)


@triton.jit
def load_samples(
    grid: tl.tensor,
    samples: tl.tensor,
    dtype: tl.constexpr,
    RANK: tl.constexpr,
    BLOCK: tl.constexpr,
) -> Any:
    """This program's image and samples, whether each exists, and their coordinates."""
    image = (tl.program_id(0) // tl.cdiv(samples, BLOCK)).to(tl.int64)
    sample = tl.program_id(0) % tl.cdiv(samples, BLOCK) * BLOCK + tl.arange(0, BLOCK)
    point, exists = grid + (image * samples + sample) * RANK, sample < samples
    x, y = tl.load(point, exists, 0).to(dtype), tl.load(point + 1, exists, 0).to(dtype)
    z = tl.load(point + 2, exists, 0).to(dtype) if RANK == 3 else x
    return image, sample, exists, x, y, z


@triton.jit
def tap_of(
    x: tl.tensor,
    y: tl.tensor,
    z: tl.tensor,
    tap: tl.tensor,
    depth: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    RANK: tl.constexpr,
    TAPS: tl.constexpr,
    PADDING: tl.constexpr,
    ALIGN: tl.constexpr,
    IN_PIXELS: tl.constexpr,
) -> Any:
    """A tap's pixel in its image, its weight, and that weight's slope along x, y and z."""
    column, wx, sx = _axis_tap(x, tap % TAPS, width, TAPS, PADDING, ALIGN, IN_PIXELS)
    row, wy, sy = _axis_tap(y, tap // TAPS % TAPS, height, TAPS, PADDING, ALIGN, IN_PIXELS)
    weight, sx, sy = wx * wy, sx * wy, wx * sy
    if RANK == 3:
        layer, wz, sz = _axis_tap(z, tap // TAPS // TAPS, depth, TAPS, PADDING, ALIGN, IN_PIXELS)
        row += layer * height
        weight, sx, sy, sz = weight * wz, sx * wz, sy * wz, weight * sz
    else:
        sz = tl.zeros_like(weight)
    return row * width + column, weight, sx, sy, sz


@triton.jit
def _axis_tap(
    coordinate: tl.tensor,
    tap: tl.tensor,
    side: tl.tensor,
    TAPS: tl.constexpr,
    PADDING: tl.constexpr,
    ALIGN: tl.constexpr,
    IN_PIXELS: tl.constexpr,
) -> Any:
    """One pixel along one axis, its weight, and that weight's slope. Outside, all are zero."""
    size = side.to(coordinate.dtype)
    if IN_PIXELS:
        place, speed = coordinate, 1.0
    elif ALIGN:
        place, speed = (coordinate + 1) * 0.5 * (size - 1), (size - 1) * 0.5
    else:
        place, speed = ((coordinate + 1) * size - 1) * 0.5, size * 0.5

    if TAPS == 4:  # cubic pads each tap, not the coordinate
        pixel = tl.floor(place) + (tap - 1)
        d, sign = tl.abs(place - pixel), tl.where(place < pixel, -1, 1)
        weight = tl.where(
            d <= 1, ((_A + 2) * d - (_A + 3)) * d * d + 1, _A * (((d - 5) * d + 8) * d - 4)
        )
        slope = sign * tl.where(
            d <= 1, (3 * (_A + 2) * d - 2 * (_A + 3)) * d, _A * ((3 * d - 10) * d + 8)
        )
        pixel, direction = _pad(pixel, size, PADDING, ALIGN)
        known = d <= 2
    else:
        known = coordinate == coordinate
        place, direction = _pad(place, size, PADDING, ALIGN)
        low = tl.floor(place)
        if TAPS == 2:
            pixel = low + tap
            weight = tl.where(tap == 0, low + 1 - place, place - low)
            slope = tl.where(tap == 0, -direction, direction)
        else:  # halves go to the even pixel
            odd = tl.floor(low * 0.5) * 2 != low
            pixel = low + tl.where((place - low > 0.5) | ((place - low == 0.5) & odd), 1, 0)
            weight, slope = direction * 0 + 1, direction * 0
    inside = known & (pixel >= 0) & (pixel < size)
    return (
        tl.where(inside, pixel, 0).to(tl.int32),
        tl.where(inside, weight, 0),
        tl.where(inside, slope * speed, 0),
    )


@triton.jit
def _pad(place: tl.tensor, size: tl.tensor, PADDING: tl.constexpr, ALIGN: tl.constexpr) -> Any:
    """The place that padding reads instead, and its derivative. NaN stays NaN."""
    direction = tl.full(place.shape, 1, place.dtype)
    if PADDING == _REFLECTION:
        edge = 0.0 if ALIGN else -0.5
        span = tl.maximum(size - 1, 1) if ALIGN else size
        distance = tl.abs(place - edge)
        # Rounding in the quotient can leave this a little past either end, where it folds back.
        beyond = distance - tl.floor(distance / (2 * span)) * (2 * span)
        beyond = tl.where(
            beyond < 0, beyond + 2 * span, tl.where(beyond >= 2 * span, beyond - 2 * span, beyond)
        )
        direction = tl.where((place < edge) == (beyond >= span), direction, -direction)
        place = edge + tl.where(beyond < span, beyond, 2 * span - beyond)
    if PADDING != _ZEROS:
        direction = tl.where((place > 0) & (place < size - 1), direction, 0)
        place = tl.where(place < 0, 0, tl.where(place > size - 1, size - 1, place))
    return place, direction
