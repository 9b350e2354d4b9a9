"""Writes each box's row and column weights, and which tiles of the map they reach."""

from __future__ import annotations

from typing import Any

import triton
import triton.language as tl

from ...runtime.launching import Kernel
from .triton_samples import cut_bin, load_box, sample_taps, samples_between

NOTHING = tl.constexpr(2**30)  # stands for "no box" or "no tile", and loses in every minimum


@Kernel
def write_tables(
    rois: tl.tensor,
    weights: tl.tensor,
    reach: tl.tensor,
    images: int,
    height: int,
    width: int,
    scale: float,
    rows: int,
    columns: int,
    ratio: int,
    aligned: int,
    RULE: tl.constexpr,
    TILE_Y: tl.constexpr,
    TILE_X: tl.constexpr,
    BINS: tl.constexpr,
) -> None:
    """`weights` is, for each box, [column tiles, columns, TILE_X] and [row tiles, rows, TILE_Y].

    `reach` starts with five arrays over the boxes: the image, and the first and last tile each way.
    Then, for each box and tile, come the bins that touch it. Tiles out of reach stay unwritten.
    """
    box, boxes = tl.program_id(0).to(tl.int64), tl.num_programs(0)
    image, x0, y0, x1, y1 = load_box(rois + box * 5, images, scale)
    tiles_y, tiles_x = tl.cdiv(height, TILE_Y), tl.cdiv(width, TILE_X)
    x_weights, y_weights, x_bins, y_bins = tables_of(
        box, boxes, weights, reach, tiles_y, tiles_x, rows, columns, TILE_Y, TILE_X
    )
    top, bottom = _write_axis(
        y_weights, y_bins, y0, y1, rows, height, ratio, aligned, RULE, TILE_Y, BINS
    )
    left, right = _write_axis(
        x_weights, x_bins, x0, x1, columns, width, ratio, aligned, RULE, TILE_X, BINS
    )
    tl.store(reach + box, image)
    tl.store(reach + boxes + box, top)
    tl.store(reach + 2 * boxes + box, bottom)
    tl.store(reach + 3 * boxes + box, left)
    tl.store(reach + 4 * boxes + box, right)


@triton.jit
def tables_of(
    box: tl.tensor,
    boxes: tl.tensor,
    weights: tl.tensor,
    reach: tl.tensor,
    tiles_y: tl.tensor,
    tiles_x: tl.tensor,
    rows: tl.tensor,
    columns: tl.tensor,
    TILE_Y: tl.constexpr,
    TILE_X: tl.constexpr,
) -> Any:
    x_size = tiles_x.to(tl.int64) * columns * TILE_X
    x_weights = weights + box * x_size + box * tiles_y * rows * TILE_Y
    x_bins = reach + 5 * boxes + box * (tiles_x + tiles_y)
    return x_weights, x_weights + x_size, x_bins, x_bins + tiles_x


@triton.jit
def _write_axis(
    weights: tl.tensor,
    touching: tl.tensor,
    start: tl.tensor,
    end: tl.tensor,
    bins: tl.tensor,
    side: tl.tensor,
    ratio: tl.tensor,
    aligned: tl.tensor,
    RULE: tl.constexpr,
    TILE: tl.constexpr,
    BINS: tl.constexpr,
) -> Any:
    """Write one axis of one box, and return the first and last tile that has any weight."""
    edge = (side - 1).to(start.dtype)
    low = tl.minimum(tl.maximum(tl.minimum(start, end) - 3, 0), edge).to(tl.int32)
    high = tl.minimum(tl.maximum(tl.maximum(start, end) + 4, 0), edge).to(tl.int32)
    first_tile, last_tile = tl.full([], NOTHING, tl.int32), tl.full([], -1, tl.int32)
    for tile in range(low // TILE, high // TILE + 1):
        pixel = tile * TILE + tl.arange(0, TILE)[None, :]
        first_bin, end_bin = bins, bins * 0
        for block in range(0, bins, BINS):
            bin = block + tl.arange(0, BINS)[:, None]
            origin, extent, count = cut_bin(start, end, bin, bins, side, ratio, aligned, RULE)
            place = pixel.to(start.dtype)
            first, near = samples_between(place - 1, place + 1, origin, extent, count, ratio)
            weight = tl.zeros([BINS, TILE], start.dtype)
            for step in range(tl.max(tl.where(bin < bins, near, 0))):
                before, to_before, to_after = sample_taps(first + step, origin, extent, count, side)
                weight += tl.where(
                    before == pixel, to_before, tl.where(before + 1 == pixel, to_after, 0)
                )
            slot = (bins.to(tl.int64) * tile + bin) * TILE + tl.arange(0, TILE)[None, :]
            tl.store(weights + slot, weight, bin < bins)
            touches = (weight != 0) & (bin < bins)
            first_bin = tl.minimum(first_bin, tl.min(tl.where(touches, bin, bins)))
            end_bin = tl.maximum(end_bin, tl.max(tl.where(touches, bin + 1, 0)))
        tl.store(touching + tile, first_bin | (end_bin << 16))
        first_tile = tl.where(end_bin > 0, tl.minimum(first_tile, tile), first_tile)
        last_tile = tl.where(end_bin > 0, tile, last_tile)
    return first_tile, last_tile
