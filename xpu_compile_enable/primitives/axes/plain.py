"""Each axis's weights as a sparse matrix, built on the device and applied by plain operations."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

from ...runtime.tensors import working_dtype
from .. import filters
from ..sorted_sums.plain import CsrMatrix
from .rules import Axis, Rule

Taps = tuple[Tensor, Tensor]  # the pixels that each output reads, and their weights


def transpose(stack: Tensor, axes: Sequence[Axis], dtype: torch.dtype) -> Tensor:
    """Turn a gradient [outer, *outputs, inner] into a contiguous [outer, *inputs, inner]."""
    working = working_dtype(stack)
    for dim, axis in enumerate(axes, 1):
        output = torch.arange(axis.outputs, device=stack.device)[:, None]
        pixel, weight = torch.broadcast_tensors(*taps(axis, output, working))
        # Taps of weight zero go to a spare last row, so that 0 * inf puts no NaN in the result.
        rows = pixel.where(weight != 0, axis.inputs).flatten()
        matrix = CsrMatrix.of(
            rows, output.expand_as(pixel).flatten(), weight.flatten(), axis.inputs + 1
        )
        lines = stack.movedim(dim, 0)
        sums = matrix @ lines.flatten(1).to(working)
        stack = sums[:-1].view(axis.inputs, *lines.shape[1:]).movedim(0, dim)
    return stack.to(dtype, memory_format=torch.contiguous_format, copy=True)


def taps(axis: Axis, output: Tensor, dtype: torch.dtype) -> Taps:
    """For a column of outputs. A pixel of weight zero may lie outside the input."""
    place, last = axis.origin + output * axis.step, axis.inputs - 1
    if axis.rule == Rule.REFLECT:
        return last - (last - place.abs()).abs(), torch.ones_like(place, dtype=dtype)
    if axis.rule == Rule.REPLICATE:
        return place.clamp(0, last), torch.ones_like(place, dtype=dtype)
    if axis.rule == Rule.ADAPTIVE_MEAN:
        start = output * axis.inputs // axis.outputs
        end = ((output + 1) * axis.inputs + axis.outputs - 1) // axis.outputs
        return _mean(start, end, end - start, axis.inputs // axis.outputs + 2, dtype)
    if axis.rule == Rule.WINDOW_MEAN:
        padded_end = (place + axis.radius).clamp(max=axis.inputs - axis.origin)
        start, end = place.clamp(min=0), padded_end.clamp(max=axis.inputs)
        size = padded_end - place if axis.counts_padding else end - start
        divisor = torch.full_like(size, axis.divisor) if axis.divisor else size
        return _mean(start, end, divisor, axis.radius, dtype)
    return _filtered(axis, place, dtype)


def _mean(start: Tensor, end: Tensor, divisor: Tensor, widest: int, dtype: torch.dtype) -> Taps:
    pixel = start + torch.arange(widest, device=start.device)
    return pixel, (1 / divisor.to(dtype)).where(pixel < end, 0)


def _filtered(axis: Axis, place: Tensor, dtype: torch.dtype) -> Taps:
    unit, last = 1 << axis.bits, axis.inputs - 1
    if axis.rule == Rule.LINEAR:
        place = place.clamp(0, last * unit)
    steps = torch.arange(-(-2 * axis.radius // unit), device=place.device)
    pixel = (place - axis.radius) // unit + 1 + steps
    distance = (place - pixel * unit).to(dtype) * (1 / axis.radius)  # the filter ends at 1
    if axis.rule == Rule.LINEAR:
        return pixel, filters.triangle(distance)
    if axis.rule == Rule.CUBIC:
        return pixel.clamp(0, last), filters.cubic(2 * distance)
    if axis.rule == Rule.ANTIALIASED_LINEAR:
        weight = filters.triangle(distance)
    else:
        weight = filters.cubic(2 * distance, filters.ANTIALIASED_CUBIC)
    # Cut the filter off at the image's edges, and scale the remainder so that it sums to one.
    weight = weight * ((pixel >= 0) & (pixel <= last))
    total = weight.sum(1, keepdim=True)
    return pixel, weight / total.where(total != 0, 1)
