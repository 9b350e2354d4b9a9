"""The backward of linear, cubic and antialiased resizing."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Callable

import torch
from torch import Tensor

from . import axes, filters
from .tensors import stock_memory_format

Taps = tuple[Tensor, Tensor]


def _steps(count: int) -> Tensor:
    return torch.arange(count, dtype=torch.float64, device="cpu")


def _centres(outputs: int, step: float, align_corners: bool) -> Tensor:
    shift = 0 if align_corners else 0.5
    return ((_steps(outputs) + shift) * step - shift)[:, None]


def _linear(inputs: int, outputs: int, step: float, align_corners: bool) -> Taps:
    centres = _centres(outputs, step, align_corners).clamp(0, inputs - 1)
    pixels = centres.floor() + _steps(2)
    return pixels.long(), filters.triangle(centres - pixels)


def _cubic(inputs: int, outputs: int, step: float, align_corners: bool) -> Taps:
    centres = _centres(outputs, step, align_corners)
    pixels = centres.floor() + _steps(4) - 1
    return pixels.clamp(0, inputs - 1).long(), filters.cubic(centres - pixels)


def _antialiased(
    weigh: Callable[[Tensor], Tensor], radius: int, inputs: int, outputs: int, step: float, _: bool
) -> Taps:
    """The filter widens with the step, and what is left of it inside the image sums to one."""
    stretch = max(step, 1)
    centres = _centres(outputs, step, align_corners=False)
    pixels = (centres - radius * stretch).floor() + _steps(math.ceil(2 * radius * stretch) + 2)
    weights = weigh((pixels - centres) / stretch) * ((pixels >= 0) & (pixels < inputs))
    totals = weights.sum(1, keepdim=True)
    return pixels.long(), weights / totals.where(totals != 0, 1)


def _step(inputs: int, outputs: int, align_corners: bool, scale: float | None) -> float:
    """The distance between neighbouring outputs, in input pixels."""
    if align_corners:
        return (inputs - 1) / (outputs - 1) if outputs > 1 else 0.0
    return 1 / scale if scale and scale > 0 else inputs / outputs


def _backward(
    taps: Callable[..., Taps],
    grad: Tensor,
    output_size: Sequence[int],
    input_size: Sequence[int],
    align_corners: bool,
    *scales: float | None,
    route: str,
) -> Tensor:
    # Stock kernels copy, whatever the scale, when no size changes. On the CPU, the linear ones do
    # so for each unchanged axis, and the antialiased ones never.
    may_copy = not grad.is_cpu or taps is _cubic
    unchanged = may_copy and list(output_size) == list(input_size[2:])
    by_axis = grad.is_cpu and taps is _linear
    tables = []
    for inputs, outputs, scale in itertools.zip_longest(input_size[2:], output_size, scales):
        if unchanged or (by_axis and inputs == outputs):
            tables.append(axes.Axis(_linear, inputs, outputs, (1.0, True)))
        else:
            step = _step(inputs, outputs, align_corners, scale)
            tables.append(axes.Axis(taps, inputs, outputs, (step, align_corners)))
    return axes.backward(grad, tables, stock_memory_format(grad), route)


_pillow_cubic = functools.partial(filters.cubic, a=filters.ANTIALIASED_CUBIC)

linear_backward = functools.partial(_backward, _linear)
cubic_backward = functools.partial(_backward, _cubic)
antialiased_linear_backward = functools.partial(
    _backward, functools.partial(_antialiased, filters.triangle, 1)
)
antialiased_cubic_backward = functools.partial(
    _backward, functools.partial(_antialiased, _pillow_cubic, 2)
)
