"""The backward of max pooling. A pixel's gradient comes from the few windows that cover it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from ...runtime.routes import Primitive
from ...runtime.self_check import wave
from ...runtime.tensors import check_pixel_count, laid_out, working_dtype
from . import plain
from .rules import Windows

__all__ = ["Windows", "backward"]


def backward(
    grad: Tensor,
    input: Tensor,
    argmax: Tensor,
    axes: Sequence[Windows],
    channels_last: bool,
    route: str,
) -> Tensor:
    """`argmax` has the pixel that each window chose, as a flat index into the pooled axes."""
    working_dtype(grad)
    first = input.dim() - len(axes)
    expected = (*input.shape[:first], *[axis.outputs for axis in axes])
    if first not in (1, 2) or not grad.shape == argmax.shape == expected:
        shapes = f"{list(grad.shape)}, {list(input.shape)} and {list(argmax.shape)}"
        raise RuntimeError(f"the gradient, input and indices do not fit together: {shapes}")
    if grad.dtype != input.dtype or argmax.dtype != torch.int64:
        raise RuntimeError(
            f"expected a gradient of {input.dtype} and indices of torch.int64, "
            f"not {grad.dtype} and {argmax.dtype}"
        )
    if not (grad.numel() and input.numel()):
        return torch.zeros_like(input)
    check_pixel_count(math.prod([max(axis[:2]) for axis in axes]))
    if channels_last and first == 2:
        grad, argmax = (laid_out(tensor, True).movedim(1, -1) for tensor in (grad, argmax))
        return BACKWARD(route, grad, argmax, axes).movedim(-1, 1)
    grad, argmax = (tensor.contiguous().view(-1, *expected[first:], 1) for tensor in (grad, argmax))
    return laid_out(BACKWARD(route, grad, argmax, axes).view(input.shape), channels_last)


def _triton() -> ModuleType:
    from . import triton

    return triton


def _variant(grad: Tensor, argmax: Tensor, axes: Sequence[Windows]) -> tuple[Any, ...]:
    grows = math.prod([axis.outputs for axis in axes]) >= math.prod([axis.inputs for axis in axes])
    return grad.dtype, len(axes), bool(axes[0].step), grad.shape[-1] > 1, grows


def _example(
    dtype: torch.dtype, rank: int, regular: bool, inner: bool, grows: bool
) -> tuple[Any, ...]:
    step = 1 if grows else 2
    outputs = 4 // step + 1
    axis = Windows(5, outputs, step, 1, 3) if regular else Windows(5, outputs)
    maps = wave(torch.float32, 2, 3 if inner else 1, *[5] * rank)
    if regular:
        pool = (torch.ops.aten.max_pool2d_with_indices, torch.ops.aten.max_pool3d_with_indices)
        argmax = pool[rank - 2](maps, [3], [step], [1])[1]
    else:
        pool = (torch.ops.aten.adaptive_max_pool2d, torch.ops.aten.adaptive_max_pool3d)
        argmax = pool[rank - 2](maps, [outputs] * rank)[1]
    argmax = argmax.movedim(1, -1).contiguous()
    return wave(dtype, *argmax.shape), argmax, [axis] * rank


BACKWARD = Primitive("maxima", plain.backward, lambda: _triton().backward, _variant, _example)
