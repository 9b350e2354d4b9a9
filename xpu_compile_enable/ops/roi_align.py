"""roi_align and its backward, as operators that are each other's derivative."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from . import boxes

# Defined once and never destroyed, as a recorded graph may refer to them.
_library = torch.library.Library("xpu_compile_enable", "FRAGMENT")
_library.define(
    "roi_align(Tensor input, Tensor rois, float scale, int rows, int columns, int ratio, "
    "bool aligned, str route) -> Tensor"
)
_library.define(
    "roi_align_backward(Tensor grad, Tensor rois, float scale, SymInt[] input_shape, int ratio, "
    "bool aligned, str route) -> Tensor"
)
POOL = torch.ops.xpu_compile_enable.roi_align.default
SPREAD = torch.ops.xpu_compile_enable.roi_align_backward.default


def forward(
    input: Tensor,
    rois: Tensor,
    scale: float,
    rows: int,
    columns: int,
    ratio: int,
    aligned: bool,
    route: str,
) -> Tensor:
    """With the arguments of torchvision::roi_align, below autograd."""
    pooling = boxes.Pooling(boxes.Rule.ALIGN, scale, rows, columns, ratio, aligned)
    return boxes.pool(input, rois, pooling, route)


def backward(grad: Tensor, rois: Tensor, scale: float, *options: Any, route: str) -> Tensor:
    """With the arguments of torchvision::_roi_align_backward."""
    _rows, _columns, *input_shape, ratio, aligned = options
    # Going through the dispatcher takes time, and is needed only to record a derivative.
    spread = SPREAD if torch.is_grad_enabled() else _spread
    return spread(grad, rois, scale, input_shape, ratio, aligned, route)


def _spread(
    grad: Tensor,
    rois: Tensor,
    scale: float,
    input_shape: list[int],
    ratio: int,
    aligned: bool,
    route: str,
) -> Tensor:
    pooling = boxes.Pooling(boxes.Rule.ALIGN, scale, grad.shape[-2], grad.shape[-1], ratio, aligned)
    return boxes.spread(grad, rois, input_shape, pooling, route)


def _fake_pool(
    input: Tensor, rois: Tensor, scale: float, rows: int, columns: int, *_: Any
) -> Tensor:
    return input.new_empty(rois.shape[0], input.shape[1], rows, columns)


def _fake_spread(
    grad: Tensor, rois: Tensor, scale: float, input_shape: list[int], *_: Any
) -> Tensor:
    return grad.new_empty(input_shape)


def _remember(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    values, rois, ctx.scale = inputs[:3]
    ctx.shape, ctx.options = values.shape, inputs[-3:]
    ctx.save_for_backward(rois)


def _pool_derivative(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    return SPREAD(grad, *ctx.saved_tensors, ctx.scale, ctx.shape, *ctx.options), *[None] * 7


def _spread_derivative(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    (rois,) = ctx.saved_tensors
    pooled = POOL(grad, rois, ctx.scale, *ctx.shape[2:], *ctx.options)
    good = boxes.is_good(rois, grad.shape[0], ctx.scale)  # the others added nothing
    return pooled.where(good[:, None, None, None], 0), *[None] * 6


def _register(name: str, kernel: Any, fake: Any, derivative: Any) -> None:
    qualified = f"xpu_compile_enable::{name}"
    _library.impl(name, kernel, "CompositeExplicitAutograd")
    torch.library.register_fake(qualified, fake, lib=_library)
    torch.library.register_autograd(qualified, derivative, setup_context=_remember, lib=_library)


_register("roi_align", forward, _fake_pool, _pool_derivative)
_register("roi_align_backward", _spread, _fake_spread, _spread_derivative)
