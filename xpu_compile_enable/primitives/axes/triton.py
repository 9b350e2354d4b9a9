"""Each pixel adds up the outputs that read it, on up to three axes at once."""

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
from ...runtime.tensors import working_dtype
from ...runtime.tuning import Tuning, blocks
from .rules import Axis, Rule, most_readers
from .triton_table import write_table

_TABLE = Tuning(nvidia=dict(BLOCK=128, num_warps=4), intel=dict(BLOCK=64, num_warps=4))
# A program takes PIXELS pixels of LINES maps, which all use the same weights. Those maps lie along
# the inner dimension if it is longer than 1 (channels_last), and otherwise along the outer one.
_OUTER_LINES = Tuning(
    nvidia=dict(PIXELS=128, LINES=8, num_warps=4), intel=dict(PIXELS=64, LINES=2, num_warps=4)
)
_INNER_LINES = Tuning(
    nvidia=dict(PIXELS=8, LINES=64, num_warps=2), intel=dict(PIXELS=4, LINES=32, num_warps=4)
)

_REFLECT = tl.constexpr(int(Rule.REFLECT))
_REPLICATE = tl.constexpr(int(Rule.REPLICATE))
_BY_TABLE = tl.constexpr(-1)


def transpose(stack: Tensor, axes: Sequence[Axis], dtype: torch.dtype) -> Tensor:
    """Turn a gradient [outer, *outputs, inner] into a contiguous [outer, *inputs, inner]."""
    outer, inner, device = stack.shape[0], stack.shape[-1], stack.device
    inputs, working = [axis.inputs for axis in axes], working_dtype(stack)
    result = unfilled((outer, *inputs, inner), dtype, device)
    if pads := axes[0].rule in (Rule.REFLECT, Rule.REPLICATE):  # padding needs no table
        readers, weights, places = stack, stack, {axis: (0, axis.origin) for axis in axes}
    else:
        readers, weights, places = _write_tables(axes, working, device)
    by_axis = [(axis.inputs, axis.outputs, *places[axis]) for axis in axes]
    depth, height, width = [(1, 1, 0, 0)] * (3 - len(axes)) + by_axis

    tuning = (_INNER_LINES if inner > 1 else _OUTER_LINES).on(device)
    line_blocks = (
        outer * blocks(inner, tuning["LINES"]) if inner > 1 else blocks(outer, tuning["LINES"])
    )
    _gather(
        (line_blocks * blocks(math.prod(inputs), tuning["PIXELS"]), 1),
        stack, readers, weights, result, outer, inner, *depth, *height, *width,
        RULE=int(axes[0].rule) if pads else -1, RANK=len(axes), INNER=inner > 1,
        SUM=tl.float64 if working == torch.float64 else tl.float32, **tuning,
    )  # fmt: skip
    return result


def _write_tables(
    axes: Sequence[Axis], dtype: torch.dtype, device: torch.device
) -> tuple[Tensor, Tensor, dict[Axis, tuple[int, int]]]:
    """The readers and the weights of all axes, and the offsets of each axis in those two tables."""
    places, mosts, column, start = {}, {axis: most_readers(axis) for axis in axes}, 0, 0
    for axis, most in mosts.items():
        places[axis] = column, start
        column, start = column + axis.inputs, start + most * axis.inputs
    readers, weights = (
        unfilled((2 * column,), torch.int32, device),
        unfilled((start,), dtype, device),
    )
    tuning = _TABLE.on(device)
    for axis, most in mosts.items():
        write_table(
            (blocks(most * axis.inputs, tuning["BLOCK"]), 1),
            readers, weights, *places[axis], most, *axis[1:-1], int(axis.counts_padding),
            RULE=int(axis.rule), **tuning,
        )  # fmt: skip
    return readers, weights, places


@Kernel
def _gather(
    stack: tl.tensor,
    readers: tl.tensor,
    weights: tl.tensor,
    result: tl.tensor,
    outer: tl.int64,
    inner: tl.int32,
    depth: int,
    layers: int,
    z_column: int,
    z_start: tl.int64,
    height: int,
    rows: int,
    y_column: int,
    y_start: tl.int64,
    width: int,
    columns: int,
    x_column: int,
    x_start: tl.int64,
    RULE: tl.constexpr,
    RANK: tl.constexpr,
    INNER: tl.constexpr,
    SUM: tl.constexpr,
    PIXELS: tl.constexpr,
    LINES: tl.constexpr,
) -> None:
    """Each axis passes four numbers: its inputs, its outputs, and its two offsets in the tables.

    Padding has no tables, and passes the axis's origin as the fourth number.
    """
    pixels, cells = depth * height * width, layers * rows * columns
    tiles, line_blocks = tl.cdiv(pixels, PIXELS), tl.cdiv(inner, LINES) if INNER else 1
    block, tile = tl.program_id(0) % line_blocks, tl.program_id(0) // line_blocks
    item = (tile // tiles).to(tl.int64)
    # Pixels are the first dimension, along which Triton spreads threads if none looks contiguous.
    pixel, line = (
        tile % tiles * PIXELS + tl.arange(0, PIXELS)[:, None],
        tl.arange(0, LINES)[None, :],
    )
    if INNER:
        line += block * LINES
        source, target = stack + item * cells * inner + line, result + item * pixels * inner + line
        wanted, pitch = line < inner, inner.to(tl.int64)
    else:
        line = item * LINES + line
        source, target = stack + line * cells, result + line * pixels
        wanted, pitch = line < outer, 1

    total = tl.zeros([PIXELS, LINES], SUM)
    own = tl.minimum(pixel, pixels - 1)
    x = own % width if RANK > 1 else own
    y, z = (own // width % height if RANK > 2 else own // width), own // width // height
    z_readers, y_readers, x_readers = (
        readers + 2 * z_column,
        readers + 2 * y_column,
        readers + 2 * x_column,
    )
    z_first, z_count, z_most = _readers(z, z_readers, depth, layers, z_start, RULE, RANK > 2)
    y_first, y_count, y_most = _readers(y, y_readers, height, rows, y_start, RULE, RANK > 1)
    x_first, x_count, x_most = _readers(x, x_readers, width, columns, x_start, RULE, True)
    for k in range(z_most):
        layer, wz = _reader(z, k, z_first, z_count, weights, depth, layers, z_start, RULE, RANK > 2)
        for i in range(y_most):
            row, wy = _reader(
                y, i, y_first, y_count, weights, height, rows, y_start, RULE, RANK > 1
            )
            for j in range(x_most):
                column, wx = _reader(
                    x, j, x_first, x_count, weights, width, columns, x_start, RULE, True
                )
                weight = (wz * wy * wx).to(SUM)
                cell = (layer * rows + row) * columns + column
                total += weight * tl.load(source + cell * pitch, wanted & (weight != 0), 0).to(SUM)
    tl.store(target + pixel * pitch, total, wanted & (pixel < pixels))


@triton.jit
def _readers(
    pixel: tl.tensor,
    readers: tl.tensor,
    inputs: tl.tensor,
    outputs: tl.tensor,
    origin: tl.tensor,
    RULE: tl.constexpr,
    EXISTS: tl.constexpr,
) -> Any:
    """For each pixel, its first reader and its count of readers; and the largest such count."""
    if not EXISTS:
        first, count, most = 0, 1, 1
    else:
        if RULE == _BY_TABLE:
            first, count = tl.load(readers + pixel * 2), tl.load(readers + pixel * 2 + 1)
        elif RULE == _REPLICATE:
            copy = pixel - origin.to(tl.int32)
            first = tl.where(pixel == 0, 0, tl.maximum(copy, 0))
            count = tl.where(pixel == inputs - 1, outputs, tl.minimum(copy + 1, outputs)) - first
        else:  # reflection: the pixel's own copy, and up to two mirror images, the left one first
            left, right = _mirror_images(pixel, inputs, outputs, origin)
            first = tl.where(left >= 0, left, right)
            count = 1 + (left >= 0).to(tl.int32) + (right >= 0).to(tl.int32)
        most = tl.max(count)
    return first, count, most


@triton.jit
def _reader(
    pixel: tl.tensor,
    turn: tl.tensor,
    first: tl.tensor,
    count: tl.tensor,
    weights: tl.tensor,
    inputs: tl.tensor,
    outputs: tl.tensor,
    start: tl.tensor,
    RULE: tl.constexpr,
    EXISTS: tl.constexpr,
) -> Any:
    """Each pixel's reader number `turn`, and its weight. A pixel with fewer readers gets zero."""
    if not EXISTS:
        output, weight = 0, 1
    elif RULE == _BY_TABLE:
        row = start + tl.full([], 1, tl.int64) * turn * inputs
        output, weight = first + turn, tl.load(weights + row + pixel, turn < count, 0)
    elif RULE == _REPLICATE:
        output, weight = first + turn, (turn < count).to(tl.int32)
    else:
        _, right = _mirror_images(pixel, inputs, outputs, start)
        output = tl.where(turn == 0, pixel - start.to(tl.int32), tl.where(turn == 1, first, right))
        weight = ((turn < count) & (output >= 0) & (output < outputs)).to(tl.int32)
    return output, weight


@triton.jit
def _mirror_images(
    pixel: tl.tensor, inputs: tl.tensor, outputs: tl.tensor, origin: tl.tensor
) -> Any:
    """The outputs before and after the input that mirror each pixel, or -1."""
    left, right = -pixel - origin.to(tl.int32), 2 * (inputs - 1) - pixel - origin.to(tl.int32)
    left = tl.where((pixel > 0) & (left >= 0) & (left < outputs), left, -1)
    return left, tl.where((pixel < inputs - 1) & (right >= 0) & (right < outputs), right, -1)
