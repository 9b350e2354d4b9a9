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


def unfilled(shape: Sequence[int], dtype: torch.dtype, device: torch.device) -> Tensor:
    """torch.empty on the current device, without the NaN fill that determinism turns on."""
    strides: tuple[int, ...] = (1,)
    for size in shape[:0:-1]:
        strides = (strides[0] * size, *strides)
    if allocate := _fast_allocator(device.type):
        return allocate(tuple(shape), strides, dtype)
    return unfilled_anywhere(shape, dtype, device)


def unfilled_anywhere(shape: Sequence[int], dtype: torch.dtype, device: torch.device) -> Tensor:
    """The same, a little slower, on a device that need not be the current one."""
    storage = torch.UntypedStorage(math.prod(shape) * dtype.itemsize, device=device)
    return torch.empty(0, dtype=dtype, device=device).set_(storage).view(shape)


@functools.cache
def _fast_allocator(device_type: str) -> Callable[..., Tensor] | None:
    try:
        allocate = torch_private.inductors_allocator(device_type)
        return allocate if allocate((0,), (1,), torch.int32).device.type == device_type else None
    except (Unsupported, RuntimeError, TypeError):
        return None
