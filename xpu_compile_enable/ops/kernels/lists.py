"""Sums each pixel's list of weighted rows, in the order of the entries."""

from __future__ import annotations

import torch
import triton.language as tl
from torch import Tensor

from .launching import Kernel
from .memory import unfilled
from .shapes import blocks, shape_of

# A run of this many sorted entries that all name one pixel is summed ahead, in parallel with the
# other runs. So a pixel that takes every sample does not hold up the whole kernel.
_RUN = 64


def sum_into(result: Tensor, rows: Tensor, pixel: Tensor, weight: Tensor) -> None:
    """Fill `result` [images, channels, ...] from `pixel` and `weight` [rows, entries for each].

    Pixels count through all images. An entry whose pixel lies past them is left out.
    """
    (images, channels), device = result.shape[:2], result.device
    area, taps = result.shape[2:].numel(), pixel.shape[1]
    entries, pixels = pixel.numel(), images * area
    pixel, order = pixel.view(-1).sort(stable=True)

    starts = unfilled((pixels + 1,), torch.int32, device)
    shape = shape_of("find_starts", device)
    grid = blocks(pixels + 1, shape["LISTS"]), 1
    _find_starts(grid, pixel, starts, entries, pixels, entries.bit_length(), **shape)

    runs = unfilled((blocks(entries, _RUN), channels), weight.dtype, device)
    shape = shape_of("sum_runs", device, channels)
    grid = blocks(entries, _RUN), blocks(channels, shape["CHANNELS"])
    _sum_runs(
        grid,
        rows,
        pixel,
        order,
        weight,
        runs,
        channels,
        entries,
        pixels,
        TAPS=taps,
        RUN=_RUN,
        **shape,
    )

    shape = shape_of("sum_lists", device, channels)
    grid = images * blocks(area, shape["LISTS"]), blocks(channels, shape["CHANNELS"])
    _sum_lists(
        grid,
        rows,
        starts,
        order,
        weight,
        runs,
        result,
        channels,
        area,
        TAPS=taps,
        RUN=_RUN,
        **shape,
    )


@Kernel
def _find_starts(
    pixel: tl.tensor, starts: tl.tensor, entries: int, pixels: int, bits: int, LISTS: tl.constexpr
) -> None:
    """Count the sorted entries that come before each pixel's, one bit at a time."""
    own = tl.program_id(0).to(tl.int64) * LISTS + tl.arange(0, LISTS)
    before = tl.zeros([LISTS], tl.int32)
    for bit in range(bits):
        trial = before + (1 << (bits - 1 - bit))
        before = tl.where(tl.load(pixel + trial - 1, trial <= entries, pixels) < own, trial, before)
    tl.store(starts + own, before, own <= pixels)


@Kernel
def _sum_runs(
    rows: tl.tensor,
    pixel: tl.tensor,
    order: tl.tensor,
    weight: tl.tensor,
    runs: tl.tensor,
    channels: int,
    entries: int,
    pixels: int,
    TAPS: tl.constexpr,
    RUN: tl.constexpr,
    ENTRIES: tl.constexpr,
    CHANNELS: tl.constexpr,
) -> None:
    first = tl.program_id(0) * RUN
    last_pixel = tl.load(pixel + first + RUN - 1, first + RUN <= entries, pixels)
    if (tl.load(pixel + first) == last_pixel) & (last_pixel < pixels):
        channel = tl.program_id(1) * CHANNELS + tl.arange(0, CHANNELS)
        total = tl.zeros([ENTRIES, CHANNELS], weight.dtype.element_ty)
        for start in range(0, RUN, ENTRIES):
            entry = tl.load(order + first + start + tl.arange(0, ENTRIES))[:, None]
            value = tl.load(
                rows + entry // TAPS * channels + channel[None, :], channel[None, :] < channels, 0
            )
            total += tl.load(weight + entry) * value.to(total.dtype)
        tl.store(
            runs + tl.program_id(0).to(tl.int64) * channels + channel,
            tl.sum(total, 0),
            channel < channels,
        )


@Kernel
def _sum_lists(
    rows: tl.tensor,
    starts: tl.tensor,
    order: tl.tensor,
    weight: tl.tensor,
    runs: tl.tensor,
    result: tl.tensor,
    channels: int,
    area: int,
    TAPS: tl.constexpr,
    RUN: tl.constexpr,
    LISTS: tl.constexpr,
    CHANNELS: tl.constexpr,
) -> None:
    image = (tl.program_id(0) // tl.cdiv(area, LISTS)).to(tl.int64)
    pixel = tl.program_id(0) % tl.cdiv(area, LISTS) * LISTS + tl.arange(0, LISTS)[:, None]
    channel = tl.program_id(1) * CHANNELS + tl.arange(0, CHANNELS)[None, :]
    wanted = channel < channels
    start = tl.load(starts + image * area + pixel, pixel < area, 0)
    end = tl.load(starts + image * area + pixel + 1, pixel < area, 0)
    # A list is some single entries, its whole runs, and some more single entries.
    first_run = tl.cdiv(start, RUN)
    whole_runs = tl.maximum(end // RUN - first_run, 0)
    singles = end - start - whole_runs * RUN

    total = tl.zeros([LISTS, CHANNELS], weight.dtype.element_ty)
    for step in range(tl.max(singles)):
        place = start + step + tl.where(start + step < first_run * RUN, 0, whole_runs * RUN)
        entry = tl.load(order + place, step < singles, 0)
        value = tl.load(rows + entry // TAPS * channels + channel, wanted & (step < singles), 0)
        total += tl.load(weight + entry, step < singles, 0) * value.to(total.dtype)
    for step in range(tl.max(whole_runs)):
        run = (first_run + step).to(tl.int64)
        total += tl.load(runs + run * channels + channel, wanted & (step < whole_runs), 0)
    tl.store(result + (image * channels + channel) * area + pixel, total, wanted & (pixel < area))
