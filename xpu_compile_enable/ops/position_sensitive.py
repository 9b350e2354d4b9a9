"""ps_roi_align and ps_roi_pool, with the arguments of torchvision's operators."""

from __future__ import annotations

import torch
from torch import Tensor

from . import boxes
from .boxes import Pooling, Rule


def _with_channel_mapping(output: Tensor) -> tuple[Tensor, Tensor]:
    """The input channel behind each output. Only a stock backward reads it."""
    channels = torch.arange(output.shape[1:].numel(), dtype=torch.int32, device=output.device)
    return output, channels.view(output.shape[1:]).expand_as(output).contiguous()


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
