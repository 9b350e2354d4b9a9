"""Operators that pool the bins of boxes. Each bin is a grid of evenly spaced bilinear samples."""

from __future__ import annotations

import enum
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from . import routes
from .tensors import working_dtype

MAX_BINS = 2**15 - 1  # a side: the kernels keep two bin numbers in one int32
MAX_SIDE = 2**24  # pixels: float32 coordinates cannot tell more apart
FAR = 2.0**29  # pixels at which roi_pool cuts a box off, as its stock kernel counts in int32


class Rule(enum.IntEnum):
    """How a box is cut into bins. The last three put one sample on each whole pixel."""

    ALIGN = 0
    MEAN = 1  # ps_roi_pool's forward, which never reads the last row and column
    MEAN_TO_EDGE = 2  # its backward, which does write them
    MAX = 3  # roi_pool's bins, a hair wider, in case that the stock forward rounded otherwise


class Pooling(NamedTuple):
    rule: Rule
    scale: float
    rows: int
    columns: int
    ratio: int = 0  # samples along a bin's side; if not positive, about one for each pixel
    aligned: bool = False
    position_sensitive: bool = False  # each bin reads channels of its own

    @property
    def planes(self) -> int:
        """Input channels for each output channel."""
        return self.rows * self.columns if self.position_sensitive else 1


def pool(input: Tensor, rois: Tensor, pooling: Pooling, route: str) -> Tensor:
    """The mean of each bin's samples. A bad box gives a row of NaN."""
    check(input, rois, input.shape, pooling)
    if not (input.numel() and rois.numel()):
        shape = (len(rois), input.shape[1] // pooling.planes, pooling.rows, pooling.columns)
        return input.new_full(shape, 0 if len(input) else torch.nan)
    return routes.run(route, "boxes.pool", input, rois.contiguous(), pooling)


def spread(
    grad: Tensor,
    rois: Tensor,
    input_shape: Sequence[int],
    pooling: Pooling,
    route: str,
    argmax: Tensor | None = None,
) -> Tensor:
    """The transpose of `pool`, or with `argmax`, of max pooling. A bad box adds nothing."""
    check(grad, rois, input_shape, pooling)
    expected = (rois.shape[0], input_shape[1] // pooling.planes, pooling.rows, pooling.columns)
    for tensor in (grad, argmax):
        if tensor is not None and tensor.shape != expected:
            raise ValueError(f"expected a gradient of shape {expected}, not {tuple(tensor.shape)}")
    if not (grad.numel() and all(input_shape)):
        return grad.new_zeros(input_shape)
    return routes.run(route, "boxes.spread", grad, rois.contiguous(), input_shape, pooling, argmax)


def check(values: Tensor, rois: Tensor, input_shape: Sequence[int], pooling: Pooling) -> None:
    """RuntimeError is what the stock kernels raise for these, and so what callers catch."""
    working_dtype(values)
    if len(input_shape) != 4:
        raise RuntimeError(f"input must have the shape [N, C, H, W], not {list(input_shape)}")
    if rois.dim() != 2 or rois.shape[1] != 5:
        raise RuntimeError(f"rois must have the shape [K, 5], not {list(rois.shape)}")
    if rois.device != values.device:
        raise RuntimeError(f"rois are on {rois.device}, but the input is on {values.device}")
    if not (0 < pooling.rows <= MAX_BINS and 0 < pooling.columns <= MAX_BINS):
        size = (pooling.rows, pooling.columns)
        raise RuntimeError(f"each side of output_size must be from 1 to {MAX_BINS}, not {size}")
    if max(input_shape[2:]) > MAX_SIDE:
        raise RuntimeError(
            f"a side of the map may have {MAX_SIDE} pixels, not {max(input_shape[2:])}"
        )
    if input_shape[1] % pooling.planes:
        raise RuntimeError("input channels must be a multiple of pooling height * pooling width")
    if rois.is_cpu:  # elsewhere, looking would make us wait for the device
        outside = ~_names_an_image(rois, input_shape[0])
        if outside.any():
            row = int(outside.nonzero()[0])
            raise IndexError(
                f"box {row} has the batch index {float(rois[row, 0]):g}, "
                f"but the input has {input_shape[0]} images"
            )


def is_good(rois: Tensor, images: int, scale: float) -> Tensor:
    """Whether each box names an image and has a finite place and size."""
    corners = rois[:, 1:] * scale
    return _names_an_image(rois, images) & (corners[:, 2:] - corners[:, :2]).isfinite().all(1)


def _names_an_image(rois: Tensor, images: int) -> Tensor:
    return (rois[:, 0] > -1) & (rois[:, 0] < images)  # stock kernels truncate the index
