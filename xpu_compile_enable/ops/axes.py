"""Operators that map each axis alone, by a table of weights. Their backward is its transpose."""

from __future__ import annotations

import functools
import math
from collections.abc import Hashable, Sequence
from typing import Callable, NamedTuple

import torch
from torch import Tensor

from . import routes
from .lists import Lists
from .tensors import working_dtype


class Axis(NamedTuple):
    """`taps(inputs, outputs, *options)` gives the pixels that each output reads, and their weights.

    Both are CPU tensors of shape [outputs, taps].
    """

    taps: Callable[..., tuple[Tensor, Tensor]]
    inputs: int
    outputs: int
    options: tuple[Hashable, ...] = ()


def backward(grad: Tensor, axes: Sequence[Axis], layout: torch.memory_format, route: str) -> Tensor:
    """The gradient of an operator that maps the last dimensions by these axes."""
    dtype, first = grad.dtype, grad.dim() - len(axes)
    if grad.shape[first:] != tuple(axis.outputs for axis in axes):
        expected = [axis.outputs for axis in axes]
        raise ValueError(f"the gradient's shape {list(grad.shape)} does not end in {expected}")
    if not grad.numel():
        return grad.new_zeros(*grad.shape[:first], *(axis.inputs for axis in axes))
    channels_last = layout != torch.contiguous_format
    if channels_last:
        grad, first = grad.movedim(1, -1), first - 1

    # Shrink early and grow late. The costly pass is then on an outer axis, where reads coalesce.
    def turn(item: tuple[int, Axis]) -> tuple[bool, int]:
        grows = item[1].inputs > item[1].outputs
        return grows, -item[0] if grows else item[0]

    working = working_dtype(grad)
    for done, (dim, axis) in enumerate(sorted(enumerate(axes, first), key=turn), 1):
        outer, inner = grad.shape[:dim], grad.shape[dim + 1 :]
        stack = grad.reshape(math.prod(outer), axis.outputs, math.prod(inner))
        table = _cached_table(axis, working, grad.device)
        stack = routes.run(
            route, "axes.apply_table", stack, table, dtype if done == len(axes) else working
        )
        grad = stack.view(*outer, axis.inputs, *inner)
    return grad.movedim(-1, 1) if channels_last else grad


def transposed_table(
    pixels: Tensor, weights: Tensor, inputs: int, dtype: torch.dtype, device: torch.device
) -> Lists:
    """For each input pixel, the outputs that read it."""
    outputs, taps = weights.nonzero(as_tuple=True)
    table = Lists.by_destination(
        pixels[outputs, taps], outputs, weights[outputs, taps].to(dtype), inputs
    )
    return table.to(device)


@functools.lru_cache(maxsize=512)
def _cached_table(axis: Axis, dtype: torch.dtype, device: torch.device) -> Lists:
    # Built on the CPU, which has float64 where some GPUs do not.
    pixels, weights = axis.taps(axis.inputs, axis.outputs, *axis.options)
    return transposed_table(pixels, weights, axis.inputs, dtype, device)
