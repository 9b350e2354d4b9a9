"""A program walks over the samples of some bins, with their channels along its lanes."""

from __future__ import annotations

from collections.abc import Sequence

import torch
import triton
import triton.language as tl
from torch import Tensor

from ...runtime.ieee import floor, loaded, quotient, store
from ...runtime.lanes import by_axis
from ...runtime.launching import Kernel
from ...runtime.memory import unfilled
from ...runtime.tensors import slices
from ...runtime.tuning import FEW_CHANNELS, Tuning, blocks
from ..boxes import Pooling
from ..boxes.triton_samples import ALIGN, cut_bin, load_box
from ..totals import triton as totals
from ..totals import triton_terms as terms

_SUMS_AT_ONCE = 2**24  # of a gradient; each takes 28 bytes
_TILE = {  # by whether there are few channels
    False: Tuning(
        nvidia=dict(BINS=1, CHANNELS=64, num_warps=1), intel=dict(BINS=8, CHANNELS=16, num_warps=8)
    ),
    True: Tuning(
        nvidia=dict(BINS=128, CHANNELS=1, num_warps=4), intel=dict(BINS=64, CHANNELS=1, num_warps=4)
    ),
}


def pool(maps: Tensor, rois: Tensor, pooling: Pooling) -> Tensor:
    shape = len(rois), maps.shape[1], pooling.rows, pooling.columns
    output, by_pixel = unfilled(shape, maps.dtype, maps.device), maps.movedim(1, -1).contiguous()
    _launch(pool_bins, by_pixel, output, rois, maps.shape, pooling, slice(0, maps.shape[1]))
    return output


def pool_backward(grad: Tensor, rois: Tensor, pooling: Pooling, shape: Sequence[int]) -> Tensor:
    result, grad = unfilled(shape, grad.dtype, grad.device), grad.contiguous()
    pixels = result.numel() // shape[1]
    for part in slices(shape[1], _SUMS_AT_ONCE // pixels):
        scratch = grad.new_zeros(3, pixels * (part.stop - part.start), dtype=torch.int64)
        for adds in (False, True):
            _launch(spread_bins, scratch, grad, rois, shape, pooling, part, ADDS=adds)
        by_pixel = result[:, part].movedim(1, -1)
        by_pixel.copy_(totals.rounded(scratch).view_as(by_pixel))
    return result


def _launch(
    kernel: Kernel,
    by_pixel: Tensor,
    by_bin: Tensor,
    rois: Tensor,
    shape: Sequence[int],
    pooling: Pooling,
    channels: slice,
    **constants: bool,
) -> None:
    settings = _TILE[shape[1] < FEW_CHANNELS].on(rois.device)
    bins, count = len(rois) * pooling.rows * pooling.columns, channels.stop - channels.start
    kernel(
        (blocks(bins, settings["BINS"]) * blocks(count, settings["CHANNELS"]), 1),
        by_pixel, by_bin, rois, bins, channels.start, count, *shape, float(pooling.scale),
        pooling.rows, pooling.columns, max(pooling.ratio, 0), int(pooling.aligned),
        **constants, **settings,
    )  # fmt: skip


@triton.jit
def _near_the_map(bin: tl.tuple, side: tl.tensor, ratio: tl.tensor, valid: tl.tensor) -> tl.tuple:
    """The bin, its first sample that may lie on the map, and how many may. As in `Bins`."""
    origin, extent, count = bin
    most = tl.maximum(count, 0.0)
    step = tl.where(most > 1, quotient(extent, most), 1.0)
    first = tl.minimum(tl.maximum(floor(quotient(-1.0 - origin, step) - 1.0), 0.0), most)
    end = tl.minimum(-floor(-1.0 - quotient(side - origin, step)), most)
    near = tl.minimum(tl.maximum(end - first, 0.0), 2.0 * side + 8.0)
    near = tl.where(valid, tl.where(ratio > 0, count, near), 0.0).to(tl.int32)
    return origin, extent, count, tl.where(ratio > 0, 0.0, first), near


@triton.jit
def _sample(axis: tl.tuple, step: tl.tensor, side: tl.tensor) -> tl.tuple:
    """Along one axis: the pixel at or before a sample, its weight, and the next pixel's."""
    origin, extent, count, first, near = axis
    place = origin + quotient((first + step + 0.5) * extent, count)
    inside = (place >= -1) & (place <= side) & (step < near)
    place = tl.minimum(tl.maximum(tl.where(inside, place, 0.0), 0.0), side - 1.0)
    low = place.to(tl.int32)
    share = tl.where(inside, quotient(tl.full(count.shape, 1.0, tl.float32), count), 0.0)
    return low, (1.0 - (place - low)) * share, (place - low) * share


@triton.jit
def _tap(
    image: tl.tensor, y: tl.tuple, x: tl.tuple, height: int, width: int, TAP: tl.constexpr
) -> tl.tuple:
    """One of a sample's four taps: its pixel, counted through all images, and its weight."""
    top, above, below = y
    left, before, after = x
    weight = (below if TAP // 2 else above) * (after if TAP % 2 else before)
    return (image * height + top + TAP // 2) * width + left + TAP % 2, weight


# fmt: off
@triton.jit
def _tile(
    rois: tl.tensor, bins: int, first: int, count: int, images: int, channels: int, height: int,
    width: int, scale: float, rows: int, columns: int, ratio: int, aligned: int,
    BINS: tl.constexpr, CHANNELS: tl.constexpr,
) -> tl.tuple:
    """Of each bin: its image, and its samples. Of each element: its channel and its place."""
    across = tl.cdiv(count, CHANNELS)
    bin = tl.program_id(0) // across * BINS + tl.arange(0, BINS)[:, None]
    channel = tl.program_id(0) % across * CHANNELS + tl.arange(0, CHANNELS)[None, :]
    box, row, column = by_axis(tl.minimum(bin, bins - 1), rows, columns)
    image, left, top, right, bottom = load_box(rois + box * 5, images, scale)
    ys = cut_bin(top, bottom, row, rows, height, ratio, aligned, ALIGN)
    xs = cut_bin(left, right, column, columns, width, ratio, aligned, ALIGN)
    ys = _near_the_map(ys, height, ratio, image >= 0)
    xs = _near_the_map(xs, width, ratio, image >= 0)
    spot = ((box * channels + first + channel) * rows + row) * columns + column
    return image, ys, xs, channel, spot, (bin < bins) & (channel < count)


@Kernel
def pool_bins(
    maps: tl.tensor, output: tl.tensor, rois: tl.tensor,
    bins: int, first: int, count: int, images: int, channels: int, height: int, width: int,
    scale: float, rows: int, columns: int, ratio: int, aligned: int,
    BINS: tl.constexpr, CHANNELS: tl.constexpr,
) -> None:
    image, ys, xs, channel, spot, exists = _tile(
        rois, bins, first, count, images, channels, height, width, scale, rows, columns, ratio,
        aligned, BINS, CHANNELS,
    )
    largest = tl.zeros((BINS, CHANNELS), tl.int32)
    infinity, units = largest.to(tl.float32), largest.to(tl.int64)
    for adds in tl.static_range(2):
        for down in range(tl.max(ys[4])):
            y = _sample(ys, down, height)
            for across in range(tl.max(xs[4])):
                x = _sample(xs, across, width)
                for tap in tl.static_range(4):
                    pixel, weight = _tap(image, y, x, height, width, tap)
                    term = loaded(maps + (pixel * count + channel), exists & (weight != 0)) * weight
                    if adds:
                        units += terms.in_units(term, largest, terms.LOWERED)
                    else:
                        largest = tl.maximum(largest, terms.size_of(term))
                        infinity += terms.infinite_part(term)
    total = terms.rounded(largest, terms.code_of(infinity), units, terms.LOWERED)
    store(output + spot, tl.where(image >= 0, total, float("nan")), exists)


@Kernel
def spread_bins(
    scratch: tl.tensor, grad: tl.tensor, rois: tl.tensor,
    bins: int, first: int, count: int, images: int, channels: int, height: int, width: int,
    scale: float, rows: int, columns: int, ratio: int, aligned: int,
    ADDS: tl.constexpr, BINS: tl.constexpr, CHANNELS: tl.constexpr,
) -> None:
    image, ys, xs, channel, spot, exists = _tile(
        rois, bins, first, count, images, channels, height, width, scale, rows, columns, ratio,
        aligned, BINS, CHANNELS,
    )
    value, sums = loaded(grad + spot, exists), images * height * width * count
    for down in range(tl.max(ys[4])):
        y = _sample(ys, down, height)
        for across in range(tl.max(xs[4])):
            x = _sample(xs, across, width)
            for tap in tl.static_range(4):
                pixel, weight = _tap(image, y, x, height, width, tap)
                slot = scratch + (pixel * count + channel)
                terms.put_in_slot(slot, sums, value * weight, exists & (weight != 0), ADDS)
# fmt: on
