"""Where the bins of boxes sample the map. `plain_samples.py` says the same in plain operations.

A rounding error can move a sample off the map, or change the number of samples in a bin. So the
arithmetic follows the stock CPU kernel to the bit: exact division, and no fused multiply-add.
"""

from __future__ import annotations

from typing import Any

import triton
import triton.language as tl

from .rules import FAR, Rule

ALIGN = tl.constexpr(int(Rule.ALIGN))
MEAN = tl.constexpr(int(Rule.MEAN))
MAX = tl.constexpr(int(Rule.MAX))
AROUND_MAX = tl.constexpr(int(Rule.AROUND_MAX))
_FAR = tl.constexpr(FAR)


@triton.jit
def divide(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return a / b if a.dtype == tl.float64 else tl.math.div_rn(a, b)


@triton.jit
def _product(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    """`a * b`, rounded before anything is added to it.

    Intel's Triton ignores `enable_fp_fusion=False`, but cannot fuse across this `where`.
    """
    product = a * b
    return tl.where(tl.abs(product) < float("inf"), product, float("nan"))


@triton.jit
def load_box(roi: tl.tensor, images: tl.tensor, scale: tl.tensor) -> Any:
    """The box's image and its corners. A bad box has the image -1, and its corners at zero."""
    index = tl.load(roi)
    x0, y0 = _product(tl.load(roi + 1), scale), _product(tl.load(roi + 2), scale)
    x1, y1 = _product(tl.load(roi + 3), scale), _product(tl.load(roi + 4), scale)
    finite = (tl.abs(x1 - x0) < float("inf")) & (tl.abs(y1 - y0) < float("inf"))
    valid = finite & (index > -1) & (index < images)
    x0, x1 = tl.where(valid, x0, 0), tl.where(valid, x1, 0)
    y0, y1 = tl.where(valid, y0, 0), tl.where(valid, y1, 0)
    return tl.where(valid, index, -1).to(tl.int32), x0, y0, x1, y1


@triton.jit
def _round_half_away(x: tl.tensor) -> tl.tensor:
    whole = tl.floor(tl.abs(x))
    return tl.where(x < 0, -1, 1) * (whole + tl.floor(2 * (tl.abs(x) - whole)))


@triton.jit
def cut_bin(
    start: tl.tensor,
    end: tl.tensor,
    cell: tl.tensor,
    bins: tl.tensor,
    side: tl.tensor,
    ratio: tl.tensor,
    aligned: tl.tensor,
    RULE: tl.constexpr,
) -> Any:
    """Sample `j` of bin number `cell` lies at `origin + (j + 0.5) * extent / count`."""
    cell = cell.to(start.dtype)
    zero = cell * 0
    if RULE == ALIGN:
        shift = tl.where(aligned != 0, 0.5, 0.0)
        size = (end - shift) - (start - shift)
        extent = divide(tl.where(aligned != 0, size, tl.maximum(size, 1)) + zero, bins + zero)
        origin = (start - shift) + _product(cell, extent)
        count = tl.where(ratio > 0, ratio + zero, tl.ceil(extent))
    else:
        inclusive = 1 if RULE >= MAX else 0
        slack = 1e-6 if RULE == AROUND_MAX else 0.0
        limit = zero + (side - 1 if RULE == MEAN else side)
        if RULE >= MAX:
            start = tl.minimum(tl.maximum(start, -_FAR), _FAR)
            end = tl.minimum(tl.maximum(end, -_FAR), _FAR)
        start, end = _round_half_away(start), _round_half_away(end)
        width = divide(tl.maximum(end - start + inclusive, 1) + zero, bins + zero)
        first = tl.minimum(tl.maximum(start + tl.floor(cell * width * (1 - slack)), 0), limit)
        last = tl.minimum(tl.maximum(start + tl.ceil((cell + 1) * width * (1 + slack)), 0), limit)
        origin, extent, count = first - 0.5, last - first, last - first
    return origin, extent, count


@triton.jit
def samples_between(
    low: tl.tensor,
    high: tl.tensor,
    origin: tl.tensor,
    extent: tl.tensor,
    count: tl.tensor,
    ratio: tl.tensor,
) -> Any:
    """The first sample that may lie from `low` to `high`, and how many may."""
    count = tl.maximum(count, 0)
    step = tl.where((count > 1) & (ratio <= 0), extent / tl.maximum(count, 1), 1)
    first = tl.minimum(tl.maximum(tl.floor((low - origin) / step - 1), 0), count)
    end = tl.minimum(tl.ceil((high - origin) / step + 1), count)
    near = tl.minimum(tl.maximum(end - first, 0), 2 * (high - low) + 6)
    return tl.where(ratio > 0, 0, first), tl.where(ratio > 0, count, near).to(tl.int32)


@triton.jit
def sample_taps(
    sample: tl.tensor, origin: tl.tensor, extent: tl.tensor, count: tl.tensor, side: tl.tensor
) -> Any:
    """The pixel at or before a sample, its weight, and the next pixel's weight."""
    place = origin + divide((sample + 0.5) * extent, tl.maximum(count, 1) + sample * 0)
    inside = (place >= -1) & (place <= side) & (sample < count)
    place = tl.minimum(tl.maximum(tl.where(inside, place, 0), 0), (side - 1).to(place.dtype))
    low = tl.floor(place)
    share = tl.where(inside, 1 / tl.maximum(count, 1), 0)
    return low.to(tl.int32), (1 - (place - low)) * share, (place - low) * share
