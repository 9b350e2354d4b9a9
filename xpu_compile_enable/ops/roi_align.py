"""roi_align and its backward, as operators that are each other's derivative."""

from __future__ import annotations

import itertools
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torchvision.ops import roi_align

from ..primitives import boxes
from .call import Call
from .samples import SMALL_MAPS_AND_BOXES, Sample, maps_and_boxes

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
POOL_BACKWARD = torch.ops.xpu_compile_enable.roi_align_backward.default


def forward(call: Call, *args: Any) -> Tensor:
    return _pool(*args, route=call.route)  # type: ignore[misc]


def _pool(
    input: Tensor,
    rois: Tensor,
    scale: float,
    rows: int,
    columns: int,
    ratio: int,
    aligned: bool,
    route: str,
) -> Tensor:
    pooling = boxes.Pooling(boxes.Rule.ALIGN, scale, rows, columns, ratio, aligned)
    return boxes.pool(input, rois, pooling, route)


def backward(call: Call, grad: Tensor, rois: Tensor, scale: float, *options: Any) -> Tensor:
    _rows, _columns, *input_shape, ratio, aligned = options
    # Going through the dispatcher takes time, and is needed only to record a derivative.
    operator = POOL_BACKWARD if torch.is_grad_enabled() else _pool_backward
    return operator(grad, rois, scale, input_shape, ratio, aligned, call.route)


def _pool_backward(
    grad: Tensor,
    rois: Tensor,
    scale: float,
    input_shape: list[int],
    ratio: int,
    aligned: bool,
    route: str,
) -> Tensor:
    pooling = boxes.Pooling(boxes.Rule.ALIGN, scale, grad.shape[-2], grad.shape[-1], ratio, aligned)
    return boxes.pool_backward(grad, rois, input_shape, pooling, route)


def _fake_pool(
    input: Tensor, rois: Tensor, scale: float, rows: int, columns: int, *_: Any
) -> Tensor:
    return input.new_empty(rois.shape[0], input.shape[1], rows, columns)


def _fake_pool_backward(
    grad: Tensor, rois: Tensor, scale: float, input_shape: list[int], *_: Any
) -> Tensor:
    return grad.new_empty(input_shape)


def _remember(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    values, rois, ctx.scale = inputs[:3]
    ctx.shape, ctx.options = values.shape, inputs[-3:]
    ctx.save_for_backward(rois)


def _pool_derivative(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    return POOL_BACKWARD(grad, *ctx.saved_tensors, ctx.scale, ctx.shape, *ctx.options), *[None] * 7


def _pool_backward_derivative(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    (rois,) = ctx.saved_tensors
    pooled = POOL(grad, rois, ctx.scale, *ctx.shape[2:], *ctx.options)
    valid = boxes.is_valid(rois, grad.shape[0], ctx.scale)  # a bad box added no gradient
    return pooled.where(valid[:, None, None, None], 0), *[None] * 6


def _register(name: str, kernel: Any, fake: Any, derivative: Any) -> None:
    qualified = f"xpu_compile_enable::{name}"
    _library.impl(name, kernel, "CompositeExplicitAutograd")
    torch.library.register_fake(qualified, fake, lib=_library)
    torch.library.register_autograd(qualified, derivative, setup_context=_remember, lib=_library)


_register("roi_align", _pool, _fake_pool, _pool_derivative)
_register("roi_align_backward", _pool_backward, _fake_pool_backward, _pool_backward_derivative)


def _channels_last(maps: Tensor, rois: Tensor) -> Tensor:
    output = roi_align(maps.contiguous(memory_format=torch.channels_last), rois, 3, aligned=True)
    return output.contiguous(memory_format=torch.channels_last)


def _head(name: str, inputs: Any, bins: int = 7, ratio: int = 2) -> Sample:
    call = partial(roi_align, output_size=bins, sampling_ratio=ratio, aligned=ratio == 0)
    return Sample(f"roi_align {name}", call, inputs)


_new_counts = (512 + turn * 211 % 513 for turn in itertools.count())


def _a_new_count(maps: Tensor, rois: Tensor) -> Tensor:
    """Use a different number of boxes in each call, as each level of a detector's pyramid does."""
    return roi_align(maps, rois[: next(_new_counts)], 7, sampling_ratio=2).sum()


SAMPLES = (
    Sample("roi_align", partial(roi_align, output_size=4, sampling_ratio=2), SMALL_MAPS_AND_BOXES),
    Sample("roi_align channels_last", _channels_last, SMALL_MAPS_AND_BOXES),
)

_P2, _P4 = (256, 200, 304), (256, 50, 76)  # two levels of a feature pyramid
BENCHMARKS = (
    _head("box_head", maps_and_boxes(_P2, 1024, (4, 28))),
    _head("mask_head", maps_and_boxes(_P2, 256, (4, 28)), bins=14),
    _head("d2_fpn", maps_and_boxes(_P2, 1024, (4, 28)), ratio=0),
    _head("d2_c4", maps_and_boxes((1024, 50, 76), 1024, (2, 37.5)), bins=14, ratio=0),
    _head("p4", maps_and_boxes(_P4, 128, (14, 28))),
    _head("16 boxes", maps_and_boxes(_P4, 16, (14, 28))),
    Sample("roi_align, a new count each call", _a_new_count, maps_and_boxes(_P2, 1024, (4, 28))),
    _head("box_head, 10× the boxes", maps_and_boxes(_P2, 10240, (4, 28))),
    _head("box_head, on one spot", maps_and_boxes(_P2, 1024, (4, 28), spot=25)),
)
