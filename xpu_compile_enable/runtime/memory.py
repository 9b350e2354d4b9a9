"""Buffers for the kernels."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Callable

import torch
from torch import Tensor

from .._core import torch_private
from .._core.patch import Unsupported
from .planner import step


def unfilled(shape: Sequence[int], dtype: torch.dtype, device: torch.device) -> Tensor:
    """torch.empty on the current device, without the NaN fill that determinism turns on."""
    if allocate := _fast_allocator(device):
        shape = tuple(shape)
        return step(allocate, shape, _strides(shape[1:]), dtype)
    return step(_on_a_bare_storage, shape, dtype, device)


def unfilled_anywhere(shape: Sequence[int], dtype: torch.dtype, device: torch.device) -> Tensor:
    """The same, a little slower, on a device that need not be the current one."""
    if (
        device.type in ("xpu", "cuda")
        and getattr(torch, device.type).current_device() == device.index
    ):
        return unfilled(shape, dtype, device)
    return step(_on_a_bare_storage, shape, dtype, device)


def _on_a_bare_storage(shape: Sequence[int], dtype: torch.dtype, device: torch.device) -> Tensor:
    storage = torch.UntypedStorage(math.prod(shape) * dtype.itemsize, device=device)
    return torch.empty(0, dtype=dtype, device=device).set_(storage).view(shape)


@functools.lru_cache(maxsize=256)
def _strides(inner_sizes: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(math.prod(inner_sizes[dim:]) for dim in range(len(inner_sizes) + 1))


@functools.cache
def _fast_allocator(device: torch.device) -> Callable[..., Tensor] | None:
    try:
        allocate = torch_private.inductors_allocator(device.type)
        return allocate if allocate((0,), (1,), torch.int32).device.type == device.type else None
    except (Unsupported, RuntimeError, TypeError):
        return None
