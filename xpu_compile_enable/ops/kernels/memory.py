"""Buffers for the kernels, and the layout in which they read maps: one row for each cell."""

from __future__ import annotations

import math
from collections.abc import Sequence

import torch
import triton
import triton.language as tl
from torch import Tensor

from .shapes import blocks, shape_of


def unfilled(shape: Sequence[int], dtype: torch.dtype, device: torch.device) -> Tensor:
    """torch.empty, without the pass that fills it with NaN under determinism."""
    storage = torch.UntypedStorage(math.prod(shape) * dtype.itemsize, device=device)
    return torch.empty(0, dtype=dtype, device=device).set_(storage, 0, shape)


def dense(maps: Tensor) -> Tensor:
    """[batch, channels, ...] with the channels either first or last in memory."""
    return (
        maps if maps.is_contiguous() or maps.movedim(1, -1).is_contiguous() else maps.contiguous()
    )


def to_rows(maps: Tensor, channels: slice) -> tuple[Tensor, int]:
    """Some channels of `dense` maps, next to each other, and the distance from cell to cell."""
    batch, all_channels = maps.shape[:2]
    cells, count = maps.shape[2:].numel(), channels.stop - channels.start
    if all_channels == 1 or cells == 1 or not maps.is_contiguous():
        return maps[:, channels], all_channels
    rows = unfilled((batch, cells, count), maps.dtype, maps.device)
    shape = shape_of("transpose", maps.device, all_channels)
    programs = batch * blocks(cells, shape["CELLS"]) * blocks(count, shape["CHANNELS"])
    _transpose[(programs,)](maps, rows, channels.start, count, all_channels, cells, **shape)
    return rows, count


@triton.jit(do_not_specialize=["first_channel", "all_channels", "cells"])
def _transpose(
    maps: tl.tensor,
    rows: tl.tensor,
    first_channel: int,
    channels: int,
    all_channels: int,
    cells: int,
    CHANNELS: tl.constexpr,
    CELLS: tl.constexpr,
) -> None:
    program = tl.program_id(0).to(tl.int64)
    across, down = tl.cdiv(channels, CHANNELS), tl.cdiv(cells, CELLS)
    channel = program % across * CHANNELS + tl.arange(0, CHANNELS)[:, None]
    cell = program // across % down * CELLS + tl.arange(0, CELLS)[None, :]
    item = program // across // down
    inside = (channel < channels) & (cell < cells)
    values = tl.load(maps + (item * all_channels + first_channel + channel) * cells + cell, inside)
    tl.store(rows + (item * cells + cell) * channels + channel, values, inside)
