"""The backward of operators that treat each axis separately: resizing, averaging and padding.

Along an axis, the forward is a matrix of weights, and the backward applies its transpose. The
*readers* of an input pixel are the outputs in which it has a weight.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from ...runtime.routes import Primitive
from ...runtime.self_check import wave
from ...runtime.tensors import check_pixel_count, is_channels_last, laid_out, working_dtype
from . import plain
from .rules import Axis, Rule, most_readers, padding, resizing, windows

__all__ = ["Axis", "Rule", "backward", "padding", "resizing", "windows"]

# If a pixel has more readers than this, a pass for each axis is faster than one pass for all axes.
_READERS_AT_ONCE = 64


def backward(grad: Tensor, axes: Sequence[Axis], channels_last: bool, route: str) -> Tensor:
    """The gradient of an operator that maps the last dimensions by these axes."""
    working, first = working_dtype(grad), grad.dim() - len(axes)
    inputs, outputs = [axis.inputs for axis in axes], [axis.outputs for axis in axes]
    if first < 1 or list(grad.shape[first:]) != outputs:
        raise RuntimeError(f"the gradient's shape {list(grad.shape)} does not end in {outputs}")
    shape = (*grad.shape[:first], *inputs)
    if not (grad.numel() and all(inputs)):
        return grad.new_zeros(shape)
    check_pixel_count(math.prod(map(max, inputs, outputs)))

    # Work in the layout of the gradient or of the result, whichever is larger. Convert the other.
    inside_last = is_channels_last(grad) if grad.numel() > math.prod(shape) else channels_last
    inside_last = inside_last and first == 2
    stack = laid_out(grad, inside_last)
    stack = stack.movedim(1, -1) if inside_last else stack.view(-1, *outputs, 1)

    if math.prod(map(most_readers, axes)) <= _READERS_AT_ONCE:
        stack = TRANSPOSE(route, stack, axes, grad.dtype)
    else:
        for done, dim in enumerate(_cheapest_order(axes), 1):
            outer, inner = stack.shape[: dim + 1], stack.shape[dim + 2 :]
            lines = stack.view(outer.numel(), outputs[dim], inner.numel())
            dtype = grad.dtype if done == len(axes) else working
            stack = TRANSPOSE(route, lines, axes[dim : dim + 1], dtype)
            stack = stack.view(*outer, inputs[dim], *inner)
    result = stack.movedim(-1, 1) if inside_last else stack.view(shape)
    return laid_out(result, channels_last)


def _cheapest_order(axes: Sequence[Axis]) -> list[int]:
    """Order the passes so that the tensor shrinks early and grows late.

    The pass over the most data is then along an outer axis, where memory accesses coalesce.
    """
    grows = [axis.inputs > axis.outputs for axis in axes]
    return sorted(range(len(axes)), key=lambda dim: (grows[dim], -dim if grows[dim] else dim))


def _triton() -> ModuleType:
    from . import triton

    return triton


def _variant(stack: Tensor, axes: Sequence[Axis], dtype: torch.dtype) -> tuple[Any, ...]:
    return stack.dtype, dtype, stack.shape[-1] > 1, *[axis.rule for axis in axes]


def _example(
    source: torch.dtype, result: torch.dtype, inner: bool, *rules: Rule
) -> tuple[Any, ...]:
    def axis(rule: Rule, inputs: int) -> Axis:
        if rule in (Rule.REFLECT, Rule.REPLICATE):
            return padding(rule, inputs, 2, 1)
        if rule == Rule.WINDOW_MEAN:
            return windows(inputs, (inputs + 1) // 2, 2, 1, 3, 0, False)
        if rule == Rule.ADAPTIVE_MEAN:
            return Axis(rule, inputs, 4)
        return resizing(rule, inputs, 6, inputs / 6, False)

    axes = [axis(rule, inputs) for rule, inputs in zip(rules, (9, 5, 7))]
    return wave(source, 11, *[axis.outputs for axis in axes], 19 if inner else 1), axes, result


TRANSPOSE = Primitive("axes", plain.transpose, lambda: _triton().transpose, _variant, _example)
