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


def unfilled(shape: Sequence[int], dtype: torch.dtype, device: torch.device) -> Tensor:
    """torch.empty on the current device, without the NaN fill that determinism turns on."""
    shape = tuple(shape)
    return allocate(_allocator(device), shape, _strides(shape), dtype)


def unfilled_anywhere(shape: Sequence[int], dtype: torch.dtype, device: torch.device) -> Tensor:
    """The same, on a device that need not be the current one."""
    if device.type == "cpu" or getattr(torch, device.type).current_device() == device.index:
        return unfilled(shape, dtype, device)
    shape = tuple(shape)
    return allocate(functools.partial(_on_a_bare_storage, device), shape, _strides(shape), dtype)


@functools.lru_cache(maxsize=256)
def _strides(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple([math.prod(shape[dim + 1 :]) for dim in range(len(shape))])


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
