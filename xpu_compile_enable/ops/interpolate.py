"""The backward of linear, cubic and antialiased resizing."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from functools import partial

import torch.nn.functional as F
from torch import Tensor

from ..primitives import axes
from ..primitives.axes import Rule
from ..runtime.tensors import looks_channels_last
from .call import Call
from .samples import Sample, of_shape


def _step(inputs: int, outputs: int, align_corners: bool, scale: float | None) -> float:
    """The distance between neighbouring outputs, in input pixels."""
    if align_corners:
        return (inputs - 1) / (outputs - 1) if outputs > 1 else 0.0
    return 1 / scale if scale and scale > 0 else inputs / outputs


def _backward(
    rule: Rule,
    call: Call,
    grad: Tensor,
    output_size: Sequence[int],
    input_size: Sequence[int],
    align_corners: bool,
    *scales: float | None,
) -> Tensor:
    sides = input_size[2:]
    fits = len(sides) == len(scales) and grad.shape == (*input_size[:2], *output_size)
    if not fits or min(*sides, *output_size) < 1:
        return NotImplemented
    # When no size changes, a GPU's stock kernels ignore the scale and copy, as does the CPU's cubic
    # kernel. The CPU's linear kernels copy each unchanged axis. Its antialiased kernels never copy.
    unchanged = (not grad.is_cpu or rule == Rule.CUBIC) and output_size == sides
    copies_by_axis = grad.is_cpu and rule == Rule.LINEAR
    by_axis = []
    for inputs, outputs, scale in zip(sides, output_size, scales):
        copied = unchanged or (copies_by_axis and inputs == outputs)
        step = 1 if copied else _step(inputs, outputs, align_corners, scale)
        by_axis.append(axes.resizing(rule, inputs, outputs, step, align_corners))
    # Only the linear stock kernels give their result the layout of the incoming gradient.
    channels_last = rule in (Rule.LINEAR, Rule.ANTIALIASED_LINEAR) and looks_channels_last(grad)
    return axes.backward(grad, by_axis, channels_last, call.route)


linear_backward = partial(_backward, Rule.LINEAR)
cubic_backward = partial(_backward, Rule.CUBIC)
antialiased_linear_backward = partial(_backward, Rule.ANTIALIASED_LINEAR)
antialiased_cubic_backward = partial(_backward, Rule.ANTIALIASED_CUBIC)


def _resize(mode: str, size: int, *shape: int, antialias: bool = False, note: str = "") -> Sample:
    function = partial(F.interpolate, size=size, mode=mode, antialias=antialias)
    return Sample(f"interpolate {mode}{' antialias' * antialias}{note}", function, of_shape(*shape))


# Widths from 40 to 4,000, in an order in which even a few calls cover that range.
_new_widths = (40 + turn * 1237 % 3961 for turn in itertools.count())


def _to_a_new_size(maps: Tensor) -> Tensor:
    return F.interpolate(maps, (64, next(_new_widths)), mode="bilinear").sum()


SAMPLES = (
    _resize("linear", 45, 2, 4, 19),
    _resize("bilinear", 20, 2, 3, 9, 11),
    _resize("bicubic", 20, 2, 3, 9, 11),
    _resize("trilinear", 7, 2, 3, 5, 6, 4),
    _resize("bilinear", 8, 2, 3, 17, 21, antialias=True),
    _resize("bicubic", 8, 2, 3, 17, 21, antialias=True),
)
BENCHMARKS = (
    _resize("bilinear", 520, 8, 21, 65, 65),
    _resize("bilinear", 64, 2, 64, 32, 32, note=", small"),
    _resize("bicubic", 64, 1, 768, 37, 37),
    _resize("bilinear", 224, 8, 3, 512, 512, antialias=True),
    Sample("interpolate to a new size each call", _to_a_new_size, of_shape(2, 8, 32, 32)),
)
