"""Launches the box kernels."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

from ...runtime.memory import unfilled
from ...runtime.tensors import dense, slices, working_dtype
from ...runtime.tuning import Tuning, blocks
from .rules import Pooling
from .triton_gather import gather_crowded_tiles, gather_tiles
from .triton_max_pool import find_maxima
from .triton_pool import pool_bins
from .triton_tables import write_tables

_POOL = Tuning(
    nvidia=dict(BINS=32, CHANNELS=16, num_warps=1), intel=dict(BINS=16, CHANNELS=8, num_warps=4)
)
_POOL_CHANNELS_LAST = Tuning(
    nvidia=dict(BINS=8, CHANNELS=64, num_warps=2), intel=dict(BINS=4, CHANNELS=16, num_warps=4)
)
_TABLES = Tuning(nvidia=dict(BINS=16, num_warps=1), intel=dict(BINS=8, num_warps=2))
_GATHER = Tuning(
    nvidia=dict(TILE_Y=2, TILE_X=8, CHANNELS=128, BOXES=256, UNROLL=4, num_warps=1),
    intel=dict(TILE_Y=2, TILE_X=4, CHANNELS=16, BOXES=32, UNROLL=2, num_warps=1),
)
_GATHER_MAXIMA = Tuning(
    nvidia=dict(TILE_Y=2, TILE_X=8, CHANNELS=32, BOXES=512, UNROLL=4, num_warps=1),
    intel=_GATHER.intel,
)
_GATHER_CROWDED = Tuning(
    nvidia=dict(CHANNELS=4, BOXES=512, UNROLL=4, QUEUES=32, TILES=128, num_warps=1),
    intel=dict(CHANNELS=1, BOXES=64, UNROLL=1, QUEUES=16, TILES=32, num_warps=1),
)

# The tables may take this many bytes, or a fifth of the gradients that come in and go out.
_TABLE_BYTES = 2**25
_LEAST_TURNS = 32  # boxes that a tile takes before it counts as crowded


def pool(input: Tensor, rois: Tensor, pooling: Pooling) -> Tensor | tuple[Tensor, Tensor]:
    rule, scale, rows, columns, ratio, aligned, sensitive = pooling
    (images, channels, height, width), boxes, device = input.shape, rois.shape[0], input.device
    rois, scale = _in_working_precision(rois, scale, working_dtype(input))
    input, channels_last = (input.contiguous(), False) if sensitive else dense(input)
    channels //= pooling.planes
    output = unfilled((boxes, channels, rows, columns), input.dtype, device)
    mapping = unfilled(output.shape, torch.int32, device) if sensitive else output
    tuning = (_POOL_CHANNELS_LAST if channels_last else _POOL).on(device, channels)
    pool_bins(
        (boxes * blocks(rows * columns, tuning["BINS"]), blocks(channels, tuning["CHANNELS"])),
        input, rois, output, mapping, channels, images, height, width, scale, rows, columns, ratio,
        int(aligned),
        RULE=int(rule), SENSITIVE=sensitive, CHANNELS_LAST=channels_last, **tuning,
    )  # fmt: skip
    return (output, mapping) if sensitive else output


def max_pool(input: Tensor, rois: Tensor, pooling: Pooling) -> tuple[Tensor, Tensor]:
    (images, channels, height, width), boxes, device = input.shape, rois.shape[0], input.device
    rois, scale = _in_working_precision(rois, pooling.scale, working_dtype(input))
    (input, channels_last), bins = dense(input), (pooling.rows, pooling.columns)
    output = unfilled((boxes, channels, *bins), input.dtype, device)
    argmax = unfilled(output.shape, torch.int32, device)
    tuning = (_POOL_CHANNELS_LAST if channels_last else _POOL).on(device, channels)
    find_maxima(
        (boxes * blocks(bins[0] * bins[1], tuning["BINS"]), blocks(channels, tuning["CHANNELS"])),
        input, rois, output, argmax, channels, images, height, width, scale, *bins,
        CHANNELS_LAST=channels_last, **tuning,
    )  # fmt: skip
    return output, argmax


def pool_backward(
    grad: Tensor, rois: Tensor, pooling: Pooling, input_shape: Sequence[int], argmax: Tensor | None
) -> Tensor:
    rule, scale, rows, columns, ratio, aligned, sensitive = pooling
    (images, _, height, width), (boxes, channels, _, _) = input_shape, grad.shape
    dtype, device = working_dtype(grad), grad.device
    rois, scale = _in_working_precision(rois, scale, dtype)
    if argmax is None:
        grad, channels_last = dense(grad)
        by_box = [rois, grad, grad]  # the last stands in for argmax, and is not read
    else:
        by_box, channels_last = [rois, grad.contiguous(), argmax.contiguous()], False

    tuning = (_GATHER if argmax is None else _GATHER_MAXIMA).on(device, channels)
    tile = {"TILE_Y": tuning["TILE_Y"], "TILE_X": tuning["TILE_X"]}
    variant = {"RULE": int(rule), "SENSITIVE": sensitive, "CHANNELS_LAST": channels_last}
    tiles_y, tiles_x = blocks(height, tile["TILE_Y"]), blocks(width, tile["TILE_X"])
    tiles = images * pooling.planes * tiles_y * tiles_x
    table = tiles_y * tile["TILE_Y"] * rows + tiles_x * tile["TILE_X"] * columns
    index = 5 + tiles_y + tiles_x

    traffic = grad.nbytes + images * input_shape[1] * height * width * grad.itemsize
    at_once = max(_TABLE_BYTES, traffic // 5) // (table * dtype.itemsize + 4 * index)
    at_once -= at_once % 8 if at_once > 8 else 0  # a misaligned group would cause a new compile
    result = unfilled(input_shape, grad.dtype if boxes <= at_once else dtype, device)
    for group in slices(boxes, at_once):
        count = group.stop - group.start
        some_rois, *sources = by_box if count == boxes else [tensor[group] for tensor in by_box]
        weights = unfilled((count * table,), dtype, device)
        reach = unfilled((count * index,), torch.int32, device)
        write_tables(
            (count, 1),
            some_rois, weights, reach, images, height, width, scale, rows, columns, ratio,
            int(aligned),
            RULE=int(rule), **tile, **_TABLES.on(device),
        )  # fmt: skip

        crowded = unfilled((tiles,), torch.int32, device)
        sizes = channels, count, height, width, rows, columns
        arguments = *sources, weights, reach, result, crowded, *sizes
        limit = _turns_before_it_is_crowded(count, rows * columns, images * height * width)
        grid = tiles, blocks(channels, tuning["CHANNELS"])
        gather_tiles(grid, *arguments, group.start, limit, **variant, **tuning)
        if limit < count:
            queues = _GATHER_CROWDED.on(device, channels)
            # An odd count, so that a program's tiles do not line up in one column of the map.
            grid = blocks(tiles, queues["TILES"]) | 1, blocks(channels, queues["CHANNELS"])
            gather_crowded_tiles(grid, *arguments, tiles, **variant, **tile, **queues)
        del weights, reach, arguments
    return result if boxes <= at_once else result.to(grad.dtype)


def _turns_before_it_is_crowded(boxes: int, bins: int, pixels: int) -> int:
    """How many boxes a tile takes before it is left to `gather_crowded_tiles`.

    The limit is well above the number of boxes that reach a tile when they are spread evenly.
    """
    turns = _LEAST_TURNS * max(1, boxes * bins // pixels)
    return turns if boxes > 4 * turns else boxes  # a small crowd is not worth the second launch


def _in_working_precision(rois: Tensor, scale: float, dtype: torch.dtype) -> tuple[Tensor, float]:
    if rois.dtype != dtype:
        rois = rois.to(dtype)
    if dtype == torch.float64:  # Triton would pass the scale as a float32
        return torch.cat([rois[:, :1], rois[:, 1:] * scale], dim=1), 1.0
    return rois, float(scale)
