"""The backward of 3-D max and average pooling."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Callable

import torch.nn.functional as F
from torch import Tensor

from ..primitives import axes, maxima
from ..runtime.tensors import FLOATS, looks_channels_last
from .call import Call
from .samples import Sample, of_shape, without_ties

Sizes = Sequence[int]


def max_is_channels_last(input: Tensor) -> bool:
    """Whether the stock forward of max pooling gives a channels_last result."""
    return input.dim() == 5 and looks_channels_last(input)


def _by_axis(
    grad: Tensor, input: Tensor, ceil_mode: bool, size: Sizes, step: Sizes, *options: Sizes
) -> list[tuple[int, int, int, int, int]] | None:
    """For each axis: input and output length, step, padding, and the pixels that a window spans.

    `options` are the padding and the dilation. Returns None if the arguments do not fit together.
    """
    settings = [
        list(sizes) * (3 if len(sizes) == 1 else 1) for sizes in (size, step or size, *options)
    ]
    if (
        input.dim() not in (4, 5)
        or grad.shape[:-3] != input.shape[:-3]
        or grad.dtype != input.dtype
    ):
        return None
    if any(len(setting) != 3 for setting in settings):
        return None
    found = []
    for inputs, outputs, cells, stride, padding, gap in zip(
        input.shape[-3:], grad.shape[-3:], *settings
    ):
        span = gap * (cells - 1) + 1
        if min(cells, stride, gap) < 1 or not 0 <= 2 * padding <= span:
            return None
        last = (inputs + 2 * padding - span + (stride - 1) * ceil_mode) // stride
        if outputs != last + (not ceil_mode or last * stride < inputs + padding):
            return None
        found.append((inputs, outputs, stride, padding, span))
    return found


def max_backward(
    call: Call,
    grad: Tensor,
    input: Tensor,
    size: Sizes,
    step: Sizes,
    padding: Sizes,
    dilation: Sizes,
    ceil_mode: bool,
    indices: Tensor,
) -> Tensor:
    if not (found := _by_axis(grad, input, ceil_mode, size, step, padding, dilation)):
        return NotImplemented
    windows = [maxima.Windows(*axis) for axis in found]
    channels_last = input.dim() == 5 and looks_channels_last(input)
    return maxima.backward(grad, input, indices, windows, channels_last, call.route)


def average_backward(
    call: Call,
    grad: Tensor,
    input: Tensor,
    size: Sizes,
    step: Sizes,
    padding: Sizes,
    ceil_mode: bool,
    counts_padding: bool,
    divisor: int | None,
) -> Tensor:
    found = _by_axis(grad, input, ceil_mode, size, step, padding, [1])
    if not found or divisor == 0 or grad.dtype not in FLOATS:  # the CPU's kernel also takes int64
        return NotImplemented
    divisors = (divisor, 1, 1) if divisor else (0, 0, 0)
    by_axis = [axes.windows(*axis, share, counts_padding) for axis, share in zip(found, divisors)]
    return axes.backward(grad, by_axis, False, call.route)


def _pools(inputs: Callable[[], tuple[Tensor]]) -> tuple[Sample, ...]:
    return tuple(
        Sample(pool.__name__, partial(pool, kernel_size=3, stride=2, padding=1), inputs)
        for pool in (F.max_pool3d, F.avg_pool3d)
    )


SAMPLES = _pools(without_ties(2, 3, 5, 6, 7))
BENCHMARKS = _pools(of_shape(2, 32, 96, 96, 96))
