"""Sorted sums in Triton. An *entry* adds one row of channels, times a weight, to one pixel."""

from __future__ import annotations

import torch
import triton.language as tl
from torch import Tensor

from ...runtime.launching import Kernel
from ...runtime.memory import unfilled
from ...runtime.tensors import working_dtype
from ...runtime.tuning import Tuning, blocks

_TRANSPOSE = Tuning(
    nvidia=dict(CHANNELS=32, CELLS=64, num_warps=4), intel=dict(CHANNELS=32, CELLS=32, num_warps=16)
)
_STARTS = Tuning(nvidia=dict(LISTS=256, num_warps=8), intel=dict(LISTS=256, num_warps=8))
_RUNS = Tuning(
    nvidia=dict(CHANNELS=32, ENTRIES=32, num_warps=2),
    intel=dict(CHANNELS=32, ENTRIES=4, num_warps=4),
)
_LISTS = Tuning(
    nvidia=dict(LISTS=32, CHANNELS=32, num_warps=4), intel=dict(LISTS=16, CHANNELS=16, num_warps=8)
)
_ROW_LISTS = Tuning(nvidia=dict(LISTS=8, CHANNELS=64, num_warps=2), intel=_LISTS.intel)

# A run of this many sorted entries that all name one pixel is summed ahead, in parallel with the
# other runs. So a pixel that takes every sample does not hold up the whole kernel.
_RUN = 64


def sum_into(maps: Tensor, rows: Tensor, pixel: Tensor, weight: Tensor) -> None:
    """Fill `maps` [images, channels, ...] with the weighted sums of `rows` [rows, channels].

    `pixel` and `weight` are [rows, entries of a row]. Pixels are numbered through all images, and
    an entry whose pixel lies past the last image is left out.
    """
    _sum(maps, rows, pixel, weight, len(maps), maps.shape[1], maps.shape[2:].numel())


def add_rows(table: Tensor, rows: Tensor, destination: Tensor) -> None:
    """Add each row to the row of `table` that `destination` [rows, 1] names, if there is one."""
    _sum(table, rows, destination, None, 1, table.shape[1], table.shape[0])


def _sum(
    result: Tensor,
    rows: Tensor,
    pixel: Tensor,
    weight: Tensor | None,
    images: int,
    channels: int,
    area: int,
) -> None:
    entries, pixels, device = pixel.numel(), images * area, result.device
    variant = {"TAPS": pixel.shape[1], "RUN": _RUN, "ADD_ROWS": weight is None}
    pixel, order = pixel.view(-1).sort(stable=True)

    starts, tuning = unfilled((pixels + 1,), torch.int32, device), _STARTS.on(device)
    grid = blocks(pixels + 1, tuning["LISTS"]), 1
    _find_starts(grid, pixel, starts, entries, pixels, entries.bit_length(), **tuning)

    runs = unfilled((blocks(entries, _RUN), channels), working_dtype(rows), device)
    terms, tuning = (order, runs if weight is None else weight, runs), _RUNS.on(device, channels)
    grid = blocks(entries, _RUN), blocks(channels, tuning["CHANNELS"])
    _sum_runs(grid, rows, pixel, *terms, channels, entries, pixels, **variant, **tuning)

    tuning = (_ROW_LISTS if weight is None else _LISTS).on(device, channels)
    grid = images * blocks(area, tuning["LISTS"]), blocks(channels, tuning["CHANNELS"])
    _sum_lists(grid, rows, starts, *terms, result, channels, area, **variant, **tuning)


def to_rows(maps: Tensor) -> Tensor:
    """A tensor whose memory holds `maps` [batch, channels, cells] as [batch, cells, channels]."""
    if maps.mT.is_contiguous():
        return maps
    batch, channels, cells = maps.shape
    rows = unfilled((batch, cells, channels), maps.dtype, maps.device)
    tuning = _TRANSPOSE.on(maps.device, channels)
    programs = batch * blocks(cells, tuning["CELLS"]) * blocks(channels, tuning["CHANNELS"])
    _transpose((programs, 1), maps.contiguous(), rows, channels, cells, **tuning)
    return rows


@Kernel
def _find_starts(
    pixel: tl.tensor, starts: tl.tensor, entries: int, pixels: int, bits: int, LISTS: tl.constexpr
) -> None:
    """Find where each pixel's entries start among the sorted entries, by binary search."""
    own = tl.program_id(0).to(tl.int64) * LISTS + tl.arange(0, LISTS)
    before = tl.zeros([LISTS], tl.int32)
    for bit in range(bits):
        trial = before + (1 << (bits - 1 - bit))
        before = tl.where(tl.load(pixel + trial - 1, trial <= entries, pixels) < own, trial, before)
    tl.store(starts + own, before, own <= pixels)


@Kernel.specialised_on("channels")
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
    ADD_ROWS: tl.constexpr,
    ENTRIES: tl.constexpr,
    CHANNELS: tl.constexpr,
) -> None:
    first = tl.program_id(0) * RUN
    last_pixel = tl.load(pixel + first + RUN - 1, first + RUN <= entries, pixels)
    if (tl.load(pixel + first) == last_pixel) & (last_pixel < pixels):
        channel = tl.program_id(1) * CHANNELS + tl.arange(0, CHANNELS)
        total = tl.zeros([ENTRIES, CHANNELS], runs.dtype.element_ty)
        for start in range(0, RUN, ENTRIES):
            entry = tl.load(order + first + start + tl.arange(0, ENTRIES))[:, None]
            value = tl.load(
                rows + entry // TAPS * channels + channel[None, :], channel[None, :] < channels, 0
            )
            total += (1 if ADD_ROWS else tl.load(weight + entry)) * value.to(total.dtype)
        tl.store(
            runs + tl.program_id(0).to(tl.int64) * channels + channel,
            tl.sum(total, 0),
            channel < channels,
        )


@Kernel.specialised_on("channels")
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
    ADD_ROWS: tl.constexpr,
    LISTS: tl.constexpr,
    CHANNELS: tl.constexpr,
) -> None:
    image = (tl.program_id(0) // tl.cdiv(area, LISTS)).to(tl.int64)
    pixel = tl.program_id(0) % tl.cdiv(area, LISTS) * LISTS + tl.arange(0, LISTS)[:, None]
    channel = tl.program_id(1) * CHANNELS + tl.arange(0, CHANNELS)[None, :]
    wanted = channel < channels
    start = tl.load(starts + image * area + pixel, pixel < area, 0)
    end = tl.load(starts + image * area + pixel + 1, pixel < area, 0)
    # A pixel's entries are a few singles, then whole runs that `_sum_runs` summed, then singles.
    first_run = tl.cdiv(start, RUN)
    whole_runs = tl.maximum(end // RUN - first_run, 0)
    singles = end - start - whole_runs * RUN

    total = tl.zeros([LISTS, CHANNELS], runs.dtype.element_ty)
    for step in range(tl.max(singles)):
        place = start + step + tl.where(start + step < first_run * RUN, 0, whole_runs * RUN)
        entry = tl.load(order + place, step < singles, 0)
        value = tl.load(rows + entry // TAPS * channels + channel, wanted & (step < singles), 0)
        total += (1 if ADD_ROWS else tl.load(weight + entry, step < singles, 0)) * value.to(
            total.dtype
        )
    for step in range(tl.max(whole_runs)):
        run = (first_run + step).to(tl.int64)
        total += tl.load(runs + run * channels + channel, wanted & (step < whole_runs), 0)
    if ADD_ROWS:
        target, wanted = result + pixel.to(tl.int64) * channels + channel, wanted & (end > start)
        tl.store(target, tl.load(target, wanted, 0).to(total.dtype) + total, wanted)
    else:
        target = result + (image * channels + channel) * area + pixel
        tl.store(target, total, wanted & (pixel < area))


@Kernel.specialised_on("channels")
def _transpose(
    maps: tl.tensor,
    rows: tl.tensor,
    channels: int,
    cells: tl.int64,
    CHANNELS: tl.constexpr,
    CELLS: tl.constexpr,
) -> None:
    program = tl.program_id(0)
    across, down = tl.cdiv(channels, CHANNELS), tl.cdiv(cells, CELLS).to(tl.int32)
    channel = program % across * CHANNELS + tl.arange(0, CHANNELS)[:, None]
    cell = (program // across % down).to(tl.int64) * CELLS + tl.arange(0, CELLS)[None, :]
    item = (program // across // down).to(tl.int64)
    inside = (channel < channels) & (cell < cells)
    values = tl.load(maps + (item * channels + channel) * cells + cell, inside)
    tl.store(rows + (item * cells + cell) * channels + channel, values, inside)
