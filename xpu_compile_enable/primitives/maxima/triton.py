"""Gives each pixel the sum of the gradients of the windows that chose it as their maximum."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from ...runtime.launching import Kernel
from ...runtime.memory import unfilled
from ...runtime.tuning import Tuning, blocks
from .rules import Windows

_GATHER = Tuning(nvidia=dict(BLOCK=256, num_warps=4), intel=dict(BLOCK=64, num_warps=4))


def backward(grad: Tensor, argmax: Tensor, axes: Sequence[Windows]) -> Tensor:
    """Turn a gradient [outer, *outputs, inner] into [outer, *inputs, inner]. All are contiguous."""
    outer, inner, inputs = grad.shape[0], grad.shape[-1], [axis.inputs for axis in axes]
    result = unfilled((outer, *inputs, inner), grad.dtype, grad.device)
    # With fewer windows than pixels, it is less work to start from the pixels that they chose.
    every_pixel = grad.numel() >= result.numel()
    if not every_pixel:
        result.zero_()
    depth, height, width = [Windows(1, 1, 1, 0, 1)] * (3 - len(axes)) + list(axes)
    count, tuning = min(grad.numel(), result.numel()), _GATHER.on(grad.device)
    sides = math.prod(inputs) if every_pixel else math.prod([axis.outputs for axis in axes])
    _gather_maxima(
        (blocks(count, tuning["BLOCK"]), 1),
        grad, argmax, result, count, sides, inner, *depth, *height, *width,
        RANK=len(axes), ADAPTIVE=not axes[0].step, EVERY_PIXEL=every_pixel, INNER=inner > 1,
        SUM=tl.float64 if grad.dtype == torch.float64 else tl.float32, **tuning,
    )  # fmt: skip
    return result


@Kernel
def _gather_maxima(
    grad: tl.tensor,
    argmax: tl.tensor,
    result: tl.tensor,
    count: tl.int64,
    places: int,
    inner: tl.int32,
    depth: int,
    layers: int,
    z_step: int,
    z_padding: int,
    z_span: int,
    height: int,
    rows: int,
    y_step: int,
    y_padding: int,
    y_span: int,
    width: int,
    columns: int,
    x_step: int,
    x_padding: int,
    x_span: int,
    RANK: tl.constexpr,
    ADAPTIVE: tl.constexpr,
    EVERY_PIXEL: tl.constexpr,
    INNER: tl.constexpr,
    SUM: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Windows that chose the same pixel all compute the same sum, so any of them may write it."""
    start, lane = tl.program_id(0).to(tl.int64) * BLOCK, tl.arange(0, BLOCK)
    live, pixels = start + lane < count, depth * height * width
    # Only the block's start is divided in 64 bits, which is slow.
    if INNER:
        within = (start % inner).to(tl.int32) + lane
        line, first_place, pitch = within % inner, start // inner, inner.to(tl.int64)
        place = (first_place % places).to(tl.int32) + within // inner
    else:
        line, first_place, pitch = 0, start, 1
        place = (start % places).to(tl.int32) + lane
    item = first_place // places + place // places
    if EVERY_PIXEL:
        pixel = place % places
    else:
        chosen = tl.load(argmax + start + lane, live, -1)
        live = (chosen >= 0) & (chosen < pixels)
        pixel = tl.where(live, chosen, 0).to(tl.int32)

    y, z = (pixel // width % height if RANK == 3 else pixel // width), pixel // width // height
    row, down = _windows_over(y, height, rows, y_step, y_padding, y_span, ADAPTIVE)
    column, across = _windows_over(
        pixel % width, width, columns, x_step, x_padding, x_span, ADAPTIVE
    )
    if RANK == 3:
        layer, deep = _windows_over(z, depth, layers, z_step, z_padding, z_span, ADAPTIVE)
        most_deep = tl.max(deep)
    else:
        layer, deep, most_deep = 0, 1, 1
    corner = item * (layers * rows * columns) + ((layer * rows + row) * columns + column)
    most_down, most_across = tl.max(down), tl.max(across)
    total = tl.zeros([BLOCK], SUM)
    for k in range(most_deep):
        for i in range(most_down):
            for j in range(most_across):
                window = (corner + ((k * rows + i) * columns + j)) * pitch + line
                over = live & (k < deep) & (i < down) & (j < across)
                won = tl.load(argmax + window, over, -1) == pixel
                total += tl.load(grad + window, won, 0).to(SUM)
    tl.store(result + (item * pixels + pixel) * pitch + line, total, live)


@triton.jit
def _windows_over(
    pixel: tl.tensor,
    side: tl.tensor,
    windows: tl.tensor,
    step: tl.tensor,
    padding: tl.tensor,
    span: tl.tensor,
    ADAPTIVE: tl.constexpr,
) -> Any:
    """The first window that may hold each pixel, and how many may."""
    if ADAPTIVE:
        first = (pixel.to(tl.int64) * windows // side).to(tl.int32)
        end = tl.cdiv((pixel.to(tl.int64) + 1) * windows, side).to(tl.int32)
    else:
        first = tl.maximum(pixel + padding - span + step, 0) // step
        end = tl.minimum((pixel + padding) // step + 1, windows)
    return first, end - first
