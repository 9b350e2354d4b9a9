"""ps_roi_align and ps_roi_pool, with the arguments of torchvision's operators."""

from __future__ import annotations

import functools

import torch
from torch import Tensor

from . import boxes
from .boxes import Pooling, Rule


def _with_channel_mapping(output: Tensor) -> tuple[Tensor, Tensor]:
    """The input channel behind each output. Only a stock backward reads it."""
    mapping = _channels(output.shape[1:], output.device).expand_as(output)
    return output, mapping.clone(memory_format=torch.contiguous_format)


@functools.lru_cache(maxsize=16)
def _channels(shape: torch.Size, device: torch.device) -> Tensor:
    # A copy from the CPU is complete when it returns, so any stream may read it.
    return torch.arange(shape.numel(), dtype=torch.int32, device="cpu").view(shape).to(device)


def align(
    input: Tensor, rois: Tensor, scale: float, rows: int, columns: int, ratio: int, *, route: str
) -> tuple[Tensor, Tensor]:
    pooling = Pooling(
        Rule.ALIGN, scale, rows, columns, ratio, aligned=True, position_sensitive=True
    )
    return _with_channel_mapping(boxes.pool(input, rois, pooling, route))


def align_backward(
    grad: Tensor,
    rois: Tensor,
    _mapping: Tensor,
    scale: float,
    rows: int,
    columns: int,
    ratio: int,
    *input_shape: int,
    route: str,
) -> Tensor:
    pooling = Pooling(
        Rule.ALIGN, scale, rows, columns, ratio, aligned=True, position_sensitive=True
    )
    return boxes.spread(grad, rois, input_shape, pooling, route)


def pool(
    input: Tensor, rois: Tensor, scale: float, rows: int, columns: int, *, route: str
) -> tuple[Tensor, Tensor]:
    pooling = Pooling(Rule.MEAN, scale, rows, columns, position_sensitive=True)
    return _with_channel_mapping(boxes.pool(input, rois, pooling, route))


def pool_backward(
    grad: Tensor,
    rois: Tensor,
    _mapping: Tensor,
    scale: float,
    rows: int,
    columns: int,
    *input_shape: int,
    route: str,
) -> Tensor:
    pooling = Pooling(Rule.MEAN_TO_EDGE, scale, rows, columns, position_sensitive=True)
    return boxes.spread(grad, rois, input_shape, pooling, route)
