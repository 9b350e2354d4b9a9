"""Buffers for the kernels, and the layouts in which they read maps."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Callable

import torch
import triton.language as tl
from torch import Tensor

from .launching import Kernel
from .shapes import blocks, shape_of


def unfilled(shape: Sequence[int], dtype: torch.dtype, device: torch.device) -> Tensor:
    """torch.empty on the current device, without the NaN fill that determinism turns on."""
    allocate = _inductors_allocator(device.type)
    strides: tuple[int, ...] = (1,)
    for size in shape[:0:-1]:
        strides = (strides[0] * size, *strides)
    if allocate:
        return allocate(tuple(shape), strides, dtype)
    storage = torch.UntypedStorage(math.prod(shape) * dtype.itemsize, device=device)
    return torch.empty(0, dtype=dtype, device=device).set_(storage, 0, shape, strides)


@functools.cache
def _inductors_allocator(device_type: str) -> Callable[..., Tensor] | None:
    """A private function that takes a quarter of the public way's time, where it works."""
    try:
        allocate = getattr(torch._C._dynamo.guards, f"_empty_strided_{device_type}")
        return allocate if allocate((1,), (1,), torch.int32).device.type == device_type else None
    except (AttributeError, RuntimeError, TypeError):
        return None


def dense(maps: Tensor) -> tuple[Tensor, bool]:
    """[batch, channels, ...] without gaps, and whether its channels come last in memory."""
    if maps.is_contiguous():
        return maps, False
    return (maps, True) if maps.movedim(1, -1).is_contiguous() else (maps.contiguous(), False)


def to_rows(maps: Tensor) -> Tensor:
    """Memory in which each cell of [batch, channels, ...] has its channels side by side."""
    maps, channels_last = dense(maps)
    batch, channels, *sides = maps.shape
    cells = math.prod(sides)
    if channels_last or channels == 1:
        return maps
    rows = unfilled((batch, cells, channels), maps.dtype, maps.device)
    shape = shape_of("transpose", maps.device, channels)
    programs = batch * blocks(cells, shape["CELLS"]) * blocks(channels, shape["CHANNELS"])
    _transpose((programs, 1), maps, rows, channels, cells, **shape)
    return rows


@Kernel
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
