"""Buffers for the kernels."""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Sequence
from typing import Callable

import torch
from torch import Tensor

from .._core import torch_private
from .._core.patch import Unsupported
from .plans import allocate
from .tensors import is_current


def unfilled(shape: Sequence[int], dtype: torch.dtype, device: torch.device) -> Tensor:
    """torch.empty on the current device, without the NaN fill that determinism turns on."""
    return allocate(_allocator(device), *_contiguous_layout(shape), dtype)


def unfilled_anywhere(shape: Sequence[int], dtype: torch.dtype, device: torch.device) -> Tensor:
    """As `unfilled`, on a device that need not be the current one."""
    return unfilled_strided(*_contiguous_layout(shape), dtype, device)


def unfilled_maps(
    shape: Sequence[int], dtype: torch.dtype, device: torch.device, channels_last: bool
) -> Tensor:
    """As `unfilled_anywhere`, for [batch, channels, ...] in either layout."""
    if not channels_last:
        return unfilled_anywhere(shape, dtype, device)
    batch, *sides, channels = _contiguous_layout((shape[0], *shape[2:], shape[1]))[1]
    return unfilled_strided(tuple(shape), (batch, channels, *sides), dtype, device)


def unfilled_strided(
    shape: tuple[int, ...], strides: tuple[int, ...], dtype: torch.dtype, device: torch.device
) -> Tensor:
    """As `unfilled_anywhere`. The strides may leave no gaps."""
    elsewhere = functools.partial(_on_a_bare_storage, device)
    return allocate(_allocator(device) if is_current(device) else elsewhere, shape, strides, dtype)


def _contiguous_layout(shape: Sequence[int]) -> tuple[tuple[int, ...], tuple[int, ...]]:
    shape = tuple(shape)
    return shape, _strides(shape[1:]) if shape else ()


@functools.lru_cache(maxsize=256)
def _strides(inner_sizes: tuple[int, ...]) -> tuple[int, ...]:
    """The first size affects no stride. Leaving it out lets each new box count hit the cache."""
    return tuple([math.prod(inner_sizes[dim:]) for dim in range(len(inner_sizes) + 1)])


@functools.cache
def _allocator(device: torch.device) -> Callable[..., Tensor]:
    with contextlib.suppress(Unsupported, RuntimeError, TypeError):
        fast = torch_private.inductors_allocator(device.type)
        if fast((0,), (1,), torch.int32).device.type == device.type:
            return fast
    return functools.partial(_on_a_bare_storage, device)


def _on_a_bare_storage(
    device: torch.device, shape: tuple[int, ...], strides: tuple[int, ...], dtype: torch.dtype
) -> Tensor:
    storage = torch.UntypedStorage(math.prod(shape) * dtype.itemsize, device=device)
    return torch.empty(0, dtype=dtype, device=device).set_(storage, 0, shape, strides)
