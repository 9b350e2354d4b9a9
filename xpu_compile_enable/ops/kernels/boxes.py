"""Launches the box kernels."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

from ..boxes import Pooling
from ..tensors import slices, working_dtype
from .box_gather import gather_piles, gather_tiles
from .box_pool import pool_bins
from .box_samples import shield_boxes
from .box_tables import write_tables
from .memory import dense, unfilled
from .shapes import blocks, shape_of

# The tables may take this many bytes, or a fifth of the gradients that come in and go out.
_TABLE_BYTES = 2**25
_LEAST_TURNS = 32  # boxes that a tile takes before it counts as piled

_kinds_seen: set[tuple[object, ...]] = set()


def pool(input: Tensor, rois: Tensor, pooling: Pooling) -> Tensor:
    rule, scale, rows, columns, ratio, aligned, sensitive = pooling
    (images, channels, height, width), boxes, device = input.shape, rois.shape[0], input.device
    rois, scale = _in_working_precision(rois, scale, working_dtype(input))
    input, channels_last = (input.contiguous(), False) if sensitive else dense(input)
    channels //= pooling.planes
    output = unfilled((boxes, channels, rows, columns), input.dtype, device)
    shape = shape_of("pool_bins_channels_last" if channels_last else "pool_bins", device, channels)
    pool_bins(
        (boxes * blocks(rows * columns, shape["BINS"]), blocks(channels, shape["CHANNELS"])),
        input, rois, output, channels, images, height, width, scale, rows, columns, ratio,
        int(aligned),
        RULE=int(rule), SENSITIVE=sensitive, CHANNELS_LAST=channels_last, enable_fp_fusion=False,
        **shape,
    )  # fmt: skip
    return output


def spread(
    grad: Tensor, rois: Tensor, input_shape: Sequence[int], pooling: Pooling, argmax: Tensor | None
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

    shape = shape_of("gather_tiles" if argmax is None else "gather_winners", device, channels)
    tile = {"TILE_Y": shape["TILE_Y"], "TILE_X": shape["TILE_X"]}
    variant = {"RULE": int(rule), "SENSITIVE": sensitive, "CHANNELS_LAST": channels_last}
    tiles_y, tiles_x = blocks(height, tile["TILE_Y"]), blocks(width, tile["TILE_X"])
    tiles = images * pooling.planes * tiles_y * tiles_x
    table = tiles_y * tile["TILE_Y"] * rows + tiles_x * tile["TILE_X"] * columns
    index = 5 + tiles_y + tiles_x

    traffic = grad.nbytes + images * input_shape[1] * height * width * grad.itemsize
    at_once = max(_TABLE_BYTES, traffic // 5) // (table * dtype.itemsize + 4 * index)
    at_once -= at_once % 8 if at_once > 8 else 0  # misaligned groups would be compiled for anew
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
            RULE=int(rule), enable_fp_fusion=False, **tile, **shape_of("write_tables", device),
        )  # fmt: skip

        piled = unfilled((tiles,), torch.int32, device)
        sizes = channels, count, height, width, rows, columns
        arguments = *sources, weights, reach, result, piled, *sizes
        limit = _turns_before_a_pile(count, rows * columns, images * height * width)
        grid = tiles, blocks(channels, shape["CHANNELS"])
        gather_tiles(grid, *arguments, group.start, limit, **variant, **shape)
        if limit < count or _is_new(device, grad.dtype, channels, *variant.values()):
            piles = shape_of("gather_piles", device, channels)
            # An odd count, so that a program's tiles do not line up in one column of the map.
            grid = blocks(tiles, piles["TILES"]) | 1, blocks(channels, piles["CHANNELS"])
            gather_piles(grid, *arguments, tiles, **variant, **tile, **piles)
        del weights, reach, arguments
    return result if boxes <= at_once else result.to(grad.dtype)


def _is_new(*kind: object) -> bool:
    """True once for each kind of call, which then compiles what a later box count would need."""
    new = kind not in _kinds_seen
    _kinds_seen.add(kind)
    return new


def _turns_before_a_pile(boxes: int, bins: int, pixels: int) -> int:
    """Well above the boxes that reach a tile when they are spread evenly."""
    turns = _LEAST_TURNS * max(1, boxes * bins // pixels)
    return turns if boxes > 4 * turns else boxes  # a small pile is not worth the second launch


def shield(rois: Tensor, images: int, scale: float, far: float) -> tuple[Tensor, Tensor]:
    safe = unfilled(rois.shape, rois.dtype, rois.device)
    bad = unfilled((len(rois), 1, 1, 1), torch.bool, rois.device)
    shape = shape_of("shield_boxes", rois.device)
    grid = blocks(len(rois), shape["BOXES"]), 1
    shield_boxes(grid, rois, safe, bad, len(rois), images, float(scale), far, **shape)
    return safe, bad


def _in_working_precision(rois: Tensor, scale: float, dtype: torch.dtype) -> tuple[Tensor, float]:
    if rois.dtype != dtype:
        rois = rois.to(dtype)
    if dtype == torch.float64:  # Triton would pass the scale as a float32
        return torch.cat([rois[:, :1], rois[:, 1:] * scale], dim=1), 1.0
    return rois, float(scale)
