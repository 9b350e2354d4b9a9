"""Launches the box kernels, on pieces small enough that their scratch memory stays modest."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

from ..boxes import Pooling
from ..tensors import slices, working_dtype
from .box_pool import pool_bins
from .box_spread import gather_tiles, write_tables
from .memory import dense, to_rows, unfilled
from .shapes import blocks, shape_of

_POOL_SCRATCH = 2**27  # bytes
# Of the tensors that come in and go out. Max pooling has two to rearrange, and gets more.
_SPREAD_SCRATCH, _MAX_POOL_SCRATCH = 0.24, 0.92
_LEAST_SCRATCH = 2**25
_CHANNEL_STEP = 64


def pool(input: Tensor, rois: Tensor, pooling: Pooling) -> Tensor:
    (images, _, height, width), device = input.shape, input.device
    rois, scale = _in_working_precision(rois, pooling.scale, working_dtype(input))
    if pooling.position_sensitive:
        input = input.reshape(images, -1, pooling.planes * height, width)
    input, channels = dense(input), input.shape[1]
    output = unfilled((len(rois), channels, pooling.rows, pooling.columns), input.dtype, device)
    shape = shape_of("pool_bins", device, channels)
    programs = len(rois) * blocks(pooling.rows * pooling.columns, shape["BINS"])
    for part in slices(channels, _channels_within(_POOL_SCRATCH, input.nbytes // channels)):
        cells, pitch = to_rows(input, part)
        count = part.stop - part.start
        pool_bins[(programs, blocks(count, shape["CHANNELS"]))](
            cells, rois, output, pitch, count, part.start, channels, images, height, width,
            pooling.planes, scale, pooling.rows, pooling.columns, pooling.ratio, int(pooling.aligned),
            RULE=int(pooling.rule), SENSITIVE=pooling.position_sensitive, enable_fp_fusion=False, **shape,
        )  # fmt: skip
        del cells
    return output


def spread(
    grad: Tensor, rois: Tensor, input_shape: Sequence[int], pooling: Pooling, argmax: Tensor | None
) -> Tensor:
    (images, _, height, width), (boxes, channels) = input_shape, grad.shape[:2]
    dtype, device = working_dtype(grad), grad.device
    rois, scale = _in_working_precision(rois, pooling.scale, dtype)
    sources = [dense(grad)] if argmax is None else [grad.contiguous(), argmax.contiguous()]

    shape = shape_of("gather_tiles", device, channels)
    tiles_y, tiles_x = blocks(height, shape["TILE_Y"]), blocks(width, shape["TILE_X"])
    table = tiles_y * shape["TILE_Y"] * pooling.rows + tiles_x * shape["TILE_X"] * pooling.columns
    table_bytes = table * dtype.itemsize + 4 * (5 + tiles_y + tiles_x)
    boxes_at_once, channels_at_once = _pieces(
        boxes, channels, table_bytes, sum(source.nbytes for source in sources),
        images * input_shape[1] * height * width * grad.element_size(),
        _SPREAD_SCRATCH if argmax is None else _MAX_POOL_SCRATCH,
    )  # fmt: skip

    result = unfilled(input_shape, grad.dtype if boxes <= boxes_at_once else dtype, device)
    for group in slices(boxes, boxes_at_once):
        count = group.stop - group.start
        weights = unfilled((count, table), dtype, device)
        reach = unfilled((count, 5 + tiles_y + tiles_x), torch.int32, device)
        some_rois, *some_sources = (
            tensor if count == boxes else tensor[group] for tensor in (rois, *sources)
        )
        write_tables[(count,)](
            some_rois, weights, reach, images, height, width, scale,
            pooling.rows, pooling.columns, pooling.ratio, int(pooling.aligned),
            RULE=int(pooling.rule), TILE_Y=shape["TILE_Y"], TILE_X=shape["TILE_X"],
            enable_fp_fusion=False, **shape_of("write_tables", device),
        )  # fmt: skip
        for part in slices(channels, channels_at_once):
            rows = [to_rows(source, part) for source in some_sources]
            wide = part.stop - part.start
            grid = (images * pooling.planes * tiles_y * tiles_x, blocks(wide, shape["CHANNELS"]))
            gather_tiles[grid](
                rows[0][0], rows[-1][0], weights, reach, result, count, rows[0][1], wide, part.start,
                channels, height, width, pooling.planes, pooling.rows, pooling.columns, group.start,
                RULE=int(pooling.rule), SENSITIVE=pooling.position_sensitive, **shape,
            )  # fmt: skip
            del rows
        del weights, reach
    return result.to(grad.dtype)


def _pieces(
    boxes: int, channels: int, table_bytes: int, grad_bytes: int, result_bytes: int, share: float
) -> tuple[int, int]:
    """How many boxes and channels to take at once.

    Each further group of boxes reads and writes the result again, and each further group of
    channels leaves fewer programs to run side by side. So split whichever side is the larger.
    """
    budget = max(_LEAST_SCRATCH, int(share * (grad_bytes + result_bytes)))
    if grad_bytes > result_bytes or boxes * table_bytes > budget // 2:
        groups = blocks(grad_bytes + boxes * table_bytes, budget)
        return blocks(boxes, groups), channels
    return boxes, _channels_within(budget - boxes * table_bytes, grad_bytes // channels)


def _channels_within(budget: int, channel_bytes: int) -> int:
    return max(1, budget // channel_bytes // _CHANNEL_STEP) * _CHANNEL_STEP


def _in_working_precision(rois: Tensor, scale: float, dtype: torch.dtype) -> tuple[Tensor, float]:
    rois = rois.to(dtype)
    if dtype == torch.float64:  # Triton would pass the scale as a float32
        return torch.cat([rois[:, :1], rois[:, 1:] * scale], dim=1), 1.0
    return rois, float(scale)
