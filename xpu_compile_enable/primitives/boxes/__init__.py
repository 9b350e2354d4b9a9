"""The RoI operators: cut each box into bins, and pool the part of the map under each bin.

A pixel's weight in a bin is a row weight times a column weight, which the backward makes use of. A
box is *bad* if it is not finite, or if its batch index names no image.
"""

from __future__ import annotations

from collections.abc import Sequence
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from ...runtime.routes import Primitive
from ...runtime.self_check import wave
from ...runtime.tensors import is_channels_last, working_dtype
from ...runtime.tuning import channel_class
from . import plain
from .rules import MAX_BINS, MAX_SIDE, Pooling, Rule, is_valid, names_an_image

__all__ = [
    "Pooling",
    "Rule",
    "check",
    "check_gradient",
    "is_valid",
    "max_pool",
    "pool",
    "pool_backward",
]


def pool(input: Tensor, rois: Tensor, pooling: Pooling, route: str) -> Any:
    """The mean of each bin's samples. A bad box gives a row of NaN.

    Position-sensitive pooling also returns each output's input channel, for a stock backward.
    """
    check(input, rois, input.shape, pooling)
    if not (input.numel() and rois.numel()):
        output = _output_of_empty_input(input, rois, pooling)
        return (output, plain.channel_mapping(output)) if pooling.position_sensitive else output
    return POOL(route, input, rois.contiguous(), pooling)


def max_pool(input: Tensor, rois: Tensor, pooling: Pooling, route: str) -> tuple[Tensor, Tensor]:
    """Each bin's first maximum and its pixel. An empty bin gives 0 and -1, and a bad box NaN."""
    check(input, rois, input.shape, pooling)
    if not (input.numel() and rois.numel()):
        output = _output_of_empty_input(input, rois, pooling)
        return output, torch.full_like(output, -1, dtype=torch.int32)
    return MAX_POOL(route, input, rois.contiguous(), pooling)


def _output_of_empty_input(input: Tensor, rois: Tensor, pooling: Pooling) -> Tensor:
    shape = (len(rois), input.shape[1] // pooling.planes, pooling.rows, pooling.columns)
    return input.new_full(shape, 0 if len(input) else torch.nan)  # with no image, every box is bad


def pool_backward(
    grad: Tensor,
    rois: Tensor,
    input_shape: Sequence[int],
    pooling: Pooling,
    route: str,
    argmax: Tensor | None = None,
) -> Tensor:
    """The transpose of `pool`, or with `argmax`, of `max_pool`. A bad box adds nothing."""
    check_gradient(grad, rois, input_shape, pooling, argmax)
    if not (grad.numel() and all(input_shape)):
        return grad.new_zeros(input_shape)
    return POOL_BACKWARD(route, grad, rois.contiguous(), pooling, input_shape, argmax)


def check(values: Tensor, rois: Tensor, input_shape: Sequence[int], pooling: Pooling) -> None:
    """Refuse bad arguments. The stock kernels raise RuntimeError, so callers catch that type."""
    working_dtype(values)
    if len(input_shape) != 4:
        raise RuntimeError(f"input must have the shape [N, C, H, W], not {list(input_shape)}")
    if rois.dim() != 2 or rois.shape[1] != 5:
        raise RuntimeError(f"rois must have the shape [K, 5], not {list(rois.shape)}")
    if rois.device != values.device:
        raise RuntimeError(f"rois are on {rois.device}, but the input is on {values.device}")
    if not (0 < pooling.rows <= MAX_BINS and 0 < pooling.columns <= MAX_BINS):
        size = (pooling.rows, pooling.columns)
        raise RuntimeError(f"each side of output_size must be from 1 to {MAX_BINS}, not {size}")
    if max(input_shape[2:]) > MAX_SIDE:
        raise RuntimeError(
            f"a side of the map may have {MAX_SIDE} pixels, not {max(input_shape[2:])}"
        )
    if input_shape[1] % pooling.planes:
        raise RuntimeError("input channels must be a multiple of pooling height * pooling width")
    if rois.is_cpu:  # on a GPU, reading the boxes would make the host wait
        outside = ~names_an_image(rois, input_shape[0])
        if outside.any():
            row = int(outside.nonzero()[0])
            raise IndexError(
                f"box {row} has the batch index {float(rois[row, 0]):g}, "
                f"but the input has {input_shape[0]} images"
            )


def check_gradient(
    grad: Tensor,
    rois: Tensor,
    input_shape: Sequence[int],
    pooling: Pooling,
    argmax: Tensor | None = None,
) -> None:
    check(grad, rois, input_shape, pooling)
    expected = (rois.shape[0], input_shape[1] // pooling.planes, pooling.rows, pooling.columns)
    for tensor in (grad, argmax):
        if tensor is not None and tensor.shape != expected:
            raise RuntimeError(
                f"expected a gradient of shape {expected}, not {tuple(tensor.shape)}"
            )


def _triton() -> ModuleType:
    from . import triton

    return triton


def _variant(values: Tensor, rois: Tensor, pooling: Pooling, *backward: Any) -> tuple[Any, ...]:
    channels = channel_class(values.shape[1] // (1 if backward else pooling.planes))
    options = pooling.rule, pooling.ratio > 0, pooling.aligned, pooling.position_sensitive
    return values.dtype, is_channels_last(values), channels, *options


def _example(
    dtype: torch.dtype, channels_last: bool, channels: int, rule: Rule, fixed: bool, *options: bool
) -> tuple[Tensor, Tensor, Pooling]:
    pooling = Pooling(rule, 0.5, 3, 2, 2 * fixed, *options)
    rois = [[1, 2.5, 1.2, 19.3, 14.1], [0, -4.2, -3.1, 7.7, 70.4], [1, 8.3, 6.6, 9.1, 7.2]]
    maps = wave(dtype, 2, channels * pooling.planes, 19, 11, channels_last=channels_last)
    return maps, torch.tensor(rois, dtype=torch.float32), pooling


def _backward_example(dtype: torch.dtype, channels_last: bool, *rest: Any) -> tuple[Any, ...]:
    maps, rois, pooling = _example(dtype, False, *rest)
    rois = rois.repeat(_COPIES, 1)
    argmax = plain.max_pool(maps, rois, pooling)[1] if pooling.rule == Rule.AROUND_MAX else None
    grad = wave(
        dtype, len(rois), maps.shape[1] // pooling.planes, 3, 2, channels_last=channels_last
    )
    return grad, rois, pooling, maps.shape, argmax


_COPIES = 44  # of each box: enough for a crowded tile, which has a kernel of its own

POOL = Primitive("boxes.pool", plain.pool, lambda: _triton().pool, _variant, _example)
MAX_POOL = Primitive(
    "boxes.max_pool", plain.max_pool, lambda: _triton().max_pool, _variant, _example
)
POOL_BACKWARD = Primitive(
    "boxes.pool_backward",
    plain.pool_backward,
    lambda: _triton().pool_backward,
    _variant,
    _backward_example,
)
