"""The backward of adaptive max pooling. A pixel's list is the windows over it: it needs no sort."""

from __future__ import annotations

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from .launching import Kernel
from .memory import unfilled
from .shapes import blocks, shape_of


def backward(grad: Tensor, argmax: Tensor, height: int, width: int) -> Tensor:
    """[planes, rows, columns] to [planes, height, width]."""
    planes, rows, columns = grad.shape
    result = unfilled((planes, height, width), grad.dtype, grad.device)
    shape = shape_of("gather_maxima", grad.device)
    tiles = blocks(height, shape["TILE_Y"]) * blocks(width, shape["TILE_X"])
    _gather_maxima(
        (planes * tiles, 1),
        grad.contiguous(), argmax.contiguous(), result, height, width, rows, columns,
        SUM=tl.float64 if grad.dtype == torch.float64 else tl.float32,
        INDEX=tl.int32 if max(height, width, rows, columns) < 2**15 else tl.int64, **shape,
    )  # fmt: skip
    return result


@Kernel
def _gather_maxima(
    grad: tl.tensor,
    argmax: tl.tensor,
    result: tl.tensor,
    height: int,
    width: int,
    rows: int,
    columns: int,
    SUM: tl.constexpr,
    INDEX: tl.constexpr,
    TILE_Y: tl.constexpr,
    TILE_X: tl.constexpr,
) -> None:
    tiles_y, tiles_x = tl.cdiv(height, TILE_Y), tl.cdiv(width, TILE_X)
    plane = (tl.program_id(0) // tiles_x // tiles_y).to(tl.int64)
    y = (tl.program_id(0) // tiles_x % tiles_y).to(INDEX) * TILE_Y + tl.arange(0, TILE_Y)[:, None]
    x = (tl.program_id(0) % tiles_x).to(INDEX) * TILE_X + tl.arange(0, TILE_X)[None, :]
    first_row, down = _windows_over(y, height, rows)
    first_column, across = _windows_over(x, width, columns)
    grad, argmax = grad + plane * rows * columns, argmax + plane * rows * columns
    total = tl.zeros([TILE_Y, TILE_X], SUM)
    for i in range(tl.max(down)):
        for j in range(tl.max(across)):
            window = (first_row + i) * columns + first_column + j
            won = tl.load(argmax + window, (i < down) & (j < across), -1) == y * width + x
            total += tl.load(grad + window, won & (i < down) & (j < across), 0).to(SUM)
    tl.store(result + plane * height * width + y * width + x, total, (y < height) & (x < width))


@triton.jit
def _windows_over(pixel: tl.tensor, side: tl.tensor, windows: tl.tensor) -> Any:
    """The first window that holds each pixel, and how many do."""
    first = pixel * windows // side
    return first, tl.where(pixel < side, tl.cdiv((pixel + 1) * windows, side) - first, 0)
