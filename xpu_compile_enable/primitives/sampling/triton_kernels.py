"""The sampling kernels. In each, a lane takes one sample and walks over its taps.

Taps come in unrolled groups of four, whose places are worked out once for all channels.
"""

from __future__ import annotations

import triton.language as tl

from ...runtime.launching import Kernel
from ..scatter.triton_fixed_point import take_term
from .triton_taps import load_samples, tap_of


@Kernel
def read_taps(
    input: tl.tensor,
    grid: tl.tensor,
    output: tl.tensor,
    all_channels: int,
    own_channels: int,
    channel_pitch: tl.int64,
    pixel_pitch: tl.int64,
    samples: int,
    depth: int,
    height: int,
    width: int,
    RANK: tl.constexpr,
    TAPS: tl.constexpr,
    PADDING: tl.constexpr,
    ALIGN: tl.constexpr,
    IN_PIXELS: tl.constexpr,
    SUM: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    ALL_TAPS: tl.constexpr = TAPS * TAPS * (TAPS if RANK == 3 else 1)
    image, sample, exists, x, y, z = load_samples(grid, samples, SUM, RANK, BLOCK)
    input += image * all_channels * depth * height * width
    first = tl.program_id(1) * own_channels
    for channel in range(first, tl.minimum(first + own_channels, all_channels)):
        total = tl.zeros([BLOCK], SUM)
        for tap in tl.static_range(ALL_TAPS):
            pixel, weight, _sx, _sy, _sz = tap_of(
                x, y, z, tap, depth, height, width, RANK, TAPS, PADDING, ALIGN, IN_PIXELS
            )
            source = input + channel * channel_pitch + pixel.to(tl.int64) * pixel_pitch
            total += weight * tl.load(source, exists & (weight != 0), 0).to(SUM)
        tl.store(output + (image * all_channels + channel) * samples + sample, total, exists)


@Kernel
def dot_taps(
    grad: tl.tensor,
    input: tl.tensor,
    grid: tl.tensor,
    result: tl.tensor,
    all_channels: int,
    grad_image: tl.int64,
    grad_channel: tl.int64,
    grad_sample: tl.int64,
    channel_pitch: tl.int64,
    pixel_pitch: tl.int64,
    samples: int,
    depth: int,
    height: int,
    width: int,
    RANK: tl.constexpr,
    TAPS: tl.constexpr,
    PADDING: tl.constexpr,
    ALIGN: tl.constexpr,
    IN_PIXELS: tl.constexpr,
    SUM: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """The grid's gradient."""
    image, sample, exists, x, y, z = load_samples(grid, samples, SUM, RANK, BLOCK)
    grad += image * grad_image + sample.to(tl.int64) * grad_sample
    input += image * all_channels * depth * height * width
    by_x, by_y, by_z = tl.zeros([BLOCK], SUM), tl.zeros([BLOCK], SUM), tl.zeros([BLOCK], SUM)
    for group in range(TAPS * TAPS * (TAPS if RANK == 3 else 1) // 4):
        for channel in range(all_channels):
            incoming = tl.load(grad + channel * grad_channel, exists, 0).to(SUM)
            for tap in tl.static_range(4):
                pixel, _weight, sx, sy, sz = tap_of(
                    x,
                    y,
                    z,
                    group * 4 + tap,
                    depth,
                    height,
                    width,
                    RANK,
                    TAPS,
                    PADDING,
                    ALIGN,
                    IN_PIXELS,
                )
                matters = exists & ((sx != 0) | (sy != 0) | (sz != 0))
                source = input + channel * channel_pitch + pixel.to(tl.int64) * pixel_pitch
                product = tl.where(matters, incoming * tl.load(source, matters, 0).to(SUM), 0)
                by_x, by_y, by_z = by_x + product * sx, by_y + product * sy, by_z + product * sz
    target = result + (image * samples + sample) * RANK
    tl.store(target, by_x, exists)
    tl.store(target + 1, by_y, exists)
    if RANK == 3:
        tl.store(target + 2, by_z, exists)


@Kernel
def write_taps(
    grid: tl.tensor,
    pixels: tl.tensor,
    weights: tl.tensor,
    images: int,
    samples: int,
    depth: int,
    height: int,
    width: int,
    RANK: tl.constexpr,
    TAPS: tl.constexpr,
    PADDING: tl.constexpr,
    ALIGN: tl.constexpr,
    IN_PIXELS: tl.constexpr,
    SUM: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Each tap's pixel, counted through all images, and its weight: the entries to be sorted."""
    ALL_TAPS: tl.constexpr = TAPS * TAPS * (TAPS if RANK == 3 else 1)
    image, sample, exists, x, y, z = load_samples(grid, samples, SUM, RANK, BLOCK)
    area, entry = depth * height * width, (image * samples + sample) * ALL_TAPS
    for tap in tl.static_range(ALL_TAPS):
        pixel, weight, _sx, _sy, _sz = tap_of(
            x, y, z, tap, depth, height, width, RANK, TAPS, PADDING, ALIGN, IN_PIXELS
        )
        pixel = tl.where(weight != 0, image.to(tl.int32) * area + pixel, images * area)
        tl.store(pixels + entry + tap, pixel, exists)
        tl.store(weights + entry + tap, weight, exists)


@Kernel
def add_taps(
    grad: tl.tensor,
    grid: tl.tensor,
    peaks: tl.tensor,
    totals: tl.tensor,
    shift: int,
    first_image: tl.int32,
    first_channel: int,
    own_channels: int,
    grad_image: tl.int64,
    grad_channel: tl.int64,
    grad_sample: tl.int64,
    samples: int,
    depth: int,
    height: int,
    width: int,
    PEAKS: tl.constexpr,
    RANK: tl.constexpr,
    TAPS: tl.constexpr,
    PADDING: tl.constexpr,
    ALIGN: tl.constexpr,
    IN_PIXELS: tl.constexpr,
    SUM: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """One of the two passes of a sum in fixed point, for some channels of some images."""
    ALL_TAPS: tl.constexpr = TAPS * TAPS * (TAPS if RANK == 3 else 1)
    GROUP: tl.constexpr = 4 if TAPS > 1 else 1
    grid += first_image.to(tl.int64) * samples * RANK
    image, sample, exists, x, y, z = load_samples(grid, samples, SUM, RANK, BLOCK)
    grad += (first_image + image) * grad_image + sample.to(tl.int64) * grad_sample
    for group in range(ALL_TAPS // GROUP):
        for channel in range(own_channels):
            incoming = tl.load(grad + (first_channel + channel) * grad_channel, exists, 0).to(SUM)
            plane = (image.to(tl.int32) * own_channels + channel) * depth * height * width
            for tap in tl.static_range(GROUP):
                pixel, weight, _sx, _sy, _sz = tap_of(
                    x,
                    y,
                    z,
                    group * GROUP + tap,
                    depth,
                    height,
                    width,
                    RANK,
                    TAPS,
                    PADDING,
                    ALIGN,
                    IN_PIXELS,
                )
                live = exists & (weight != 0)
                take_term(peaks, totals, plane + pixel, weight * incoming, live, shift, PEAKS)
