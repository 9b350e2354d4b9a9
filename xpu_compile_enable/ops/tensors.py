"""Precision, layout and slicing, as every operator needs them."""

from __future__ import annotations

from collections.abc import Iterator

import torch
from torch import Tensor
from torch._prims_common import suggest_memory_format

FLOATS = (torch.float16, torch.bfloat16, torch.float32, torch.float64)


def working_dtype(tensor: Tensor) -> torch.dtype:
    """The type of coordinates and sums: float32, unless the tensor has more."""
    if tensor.dtype not in FLOATS:
        raise TypeError(f"expected float16, bfloat16, float32 or float64, not {tensor.dtype}")
    return torch.float64 if tensor.dtype == torch.float64 else torch.float32


def stock_memory_format(tensor: Tensor) -> torch.memory_format:
    """The layout that a stock kernel gives its result. Compiled graphs rely on it."""
    return torch.contiguous_format if tensor.is_contiguous() else suggest_memory_format(tensor)


def slices(length: int, step: int) -> Iterator[slice]:
    step = max(step, 1)
    return (slice(start, min(start + step, length)) for start in range(0, length, step))
