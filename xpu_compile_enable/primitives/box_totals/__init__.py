"""Pooling boxes, and its gradient, as `totals` of the samples' taps.

Each bin's taps are one sum, so a box never sees the others. In the gradient, each pixel's are. The
two forms give the same bits. Only `roi_align` has kernels.
"""

from __future__ import annotations

from collections.abc import Sequence
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from ...runtime.routes import Primitive
from ...runtime.self_check import wave
from ...runtime.tensors import MOST_ELEMENTS
from ...runtime.tuning import FEW_CHANNELS
from ..boxes import Pooling, Rule
from ..totals.rules import ROOM
from . import plain

__all__ = ["pool", "pool_backward"]

_SAMPLES_BY_A_PIXEL = 8  # along one side of a bin, at most, if their count follows the bin's size


def pool(maps: Tensor, rois: Tensor, pooling: Pooling, route: str) -> Tensor:
    """Neither tensor may be empty. A bad box gives NaN."""
    height, width = (pooling.ratio if pooling.ratio > 0 else 2 * n + 8 for n in maps.shape[2:])
    if _has_kernel(maps, rois, maps.shape, pooling) and 4 * height * width < 2 * ROOM:
        return POOL(route, maps, rois.float().contiguous(), pooling)
    return plain.pool(maps, rois, pooling, route)


def pool_backward(
    grad: Tensor, rois: Tensor, shape: Sequence[int], pooling: Pooling, route: str
) -> Tensor:
    """For `roi_align`. A bad box adds nothing."""
    samples = (pooling.ratio if pooling.ratio > 0 else _SAMPLES_BY_A_PIXEL) ** 2
    if _has_kernel(grad, rois, shape, pooling) and grad[:, 0].numel() * samples < 2 * ROOM:
        return POOL_BACKWARD(route, grad, rois.float().contiguous(), pooling, shape)
    return plain.pool_backward(grad, rois, pooling, shape, route)


def _has_kernel(values: Tensor, rois: Tensor, shape: Sequence[int], pooling: Pooling) -> bool:
    sizes = torch.Size(shape).numel(), len(rois) * max(shape[1] * pooling.rows * pooling.columns, 5)
    is_roi_align = pooling.rule == Rule.ALIGN and not pooling.position_sensitive
    return is_roi_align and values.dtype != torch.float64 and max(sizes) < MOST_ELEMENTS


def _triton() -> ModuleType:
    from . import triton

    return triton


def _variant(values: Tensor, *_: Any) -> tuple[Any, ...]:
    return values.dtype, values.shape[1] < FEW_CHANNELS


def _example(dtype: torch.dtype, has_few_channels: bool) -> tuple[Tensor, Tensor, Pooling]:
    rois = [[1, 2.5, 1.2, 19.3, 14.1], [0, -4.2, -3.1, 7.7, 70.4], [1, 8.3, 6.6, 9.1, 7.2]]
    maps = wave(dtype, 2, 3 if has_few_channels else FEW_CHANNELS + 3, 9, 11)
    maps[1, 0, 2, 3], maps[:, 1] = torch.inf, maps[:, 1] * 1e-39
    return maps, torch.tensor(rois, dtype=torch.float32), Pooling(Rule.ALIGN, 0.45, 3, 2, 0, True)


def _backward_example(*variant: Any) -> tuple[Any, ...]:
    maps, rois, pooling = _example(*variant)
    return plain.pool(maps, rois, pooling), rois, pooling, maps.shape


POOL = Primitive(
    "totals of bins", plain.pool, lambda: _triton().pool, _variant, _example, same_bits=True
)
POOL_BACKWARD = Primitive(
    "the gradient of totals of bins",
    plain.pool_backward,
    lambda: _triton().pool_backward,
    _variant,
    _backward_example,
    same_bits=True,
)
