"""The backward kernels: each tile of pixels gathers from the boxes that reach it.

A tile takes its boxes one after another, so a tile under hundreds of boxes would hold up the whole
kernel. Such a *crowded* tile gives up at a limit, and a second kernel sums it in parallel queues.
"""

from __future__ import annotations

from typing import Any

import triton
import triton.language as tl

from ...runtime.launching import Kernel
from .triton_samples import AROUND_MAX
from .triton_tables import NOTHING, tables_of


@Kernel.specialised_on("channels")
def gather_tiles(
    grad: tl.tensor,
    argmax: tl.tensor,
    weights: tl.tensor,
    reach: tl.tensor,
    result: tl.tensor,
    crowded: tl.tensor,
    channels: int,
    boxes: int,
    height: int,
    width: int,
    rows: int,
    columns: int,
    resume: int,
    limit: int,
    RULE: tl.constexpr,
    SENSITIVE: tl.constexpr,
    CHANNELS_LAST: tl.constexpr,
    TILE_Y: tl.constexpr,
    TILE_X: tl.constexpr,
    CHANNELS: tl.constexpr,
    BOXES: tl.constexpr,
    UNROLL: tl.constexpr,
) -> None:
    """Write each tile of `result`, or if `resume` is not zero, add to it.

    A tile that gives up adds nothing, and is marked in `crowded`.
    """
    tile = tl.program_id(0)
    gave_up = _gather(
        grad, argmax, weights, reach, result, tile, limit, resume,
        channels, boxes, height, width, rows, columns,
        RULE, SENSITIVE, CHANNELS_LAST, TILE_Y, TILE_X, CHANNELS, BOXES, UNROLL, 1,
    )  # fmt: skip
    tl.store(crowded + tile, gave_up, tl.program_id(1) == 0)


@Kernel.specialised_on("channels")
def gather_crowded_tiles(
    grad: tl.tensor,
    argmax: tl.tensor,
    weights: tl.tensor,
    reach: tl.tensor,
    result: tl.tensor,
    crowded: tl.tensor,
    channels: int,
    boxes: int,
    height: int,
    width: int,
    rows: int,
    columns: int,
    tiles: int,
    RULE: tl.constexpr,
    SENSITIVE: tl.constexpr,
    CHANNELS_LAST: tl.constexpr,
    TILE_Y: tl.constexpr,
    TILE_X: tl.constexpr,
    CHANNELS: tl.constexpr,
    BOXES: tl.constexpr,
    UNROLL: tl.constexpr,
    QUEUES: tl.constexpr,
    TILES: tl.constexpr,
) -> None:
    """Sum the tiles that gave up. They cluster, so each program takes tiles that lie far apart."""
    own = tl.program_id(0) + tl.arange(0, TILES) * tl.num_programs(0)
    waiting = tl.where(tl.load(crowded + own, own < tiles, 0) != 0, own, NOTHING)
    tile = tl.min(waiting)
    while tile < NOTHING:
        no_limit, resume = boxes, tl.full([], 1, tl.int32)
        _gather(
            grad, argmax, weights, reach, result, tile, no_limit, resume,
            channels, boxes, height, width, rows, columns,
            RULE, SENSITIVE, CHANNELS_LAST, TILE_Y, TILE_X, CHANNELS, BOXES, UNROLL, QUEUES,
        )  # fmt: skip
        waiting = tl.where(waiting == tile, NOTHING, waiting)
        tile = tl.min(waiting)


@triton.jit
def _gather(
    grad: tl.tensor,
    argmax: tl.tensor,
    weights: tl.tensor,
    reach: tl.tensor,
    result: tl.tensor,
    tile: tl.tensor,
    limit: tl.tensor,
    resume: tl.tensor,
    channels: tl.tensor,
    boxes: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    rows: tl.tensor,
    columns: tl.tensor,
    RULE: tl.constexpr,
    SENSITIVE: tl.constexpr,
    CHANNELS_LAST: tl.constexpr,
    TILE_Y: tl.constexpr,
    TILE_X: tl.constexpr,
    CHANNELS: tl.constexpr,
    BOXES: tl.constexpr,
    UNROLL: tl.constexpr,
    QUEUES: tl.constexpr,
) -> tl.tensor:
    """Sum one tile's boxes in QUEUES queues, or return 1 if that takes over `limit` turns."""
    planes = rows * columns if SENSITIVE else 1
    tiles_y, tiles_x = tl.cdiv(height, TILE_Y), tl.cdiv(width, TILE_X)
    tile_x, tile_y, layer = tile % tiles_x, tile // tiles_x % tiles_y, tile // tiles_x // tiles_y
    image, plane = layer // planes, layer % planes
    y, x = tl.arange(0, TILE_Y)[:, None, None], tl.arange(0, TILE_X)[None, :, None]
    channel = tl.program_id(1) * CHANNELS + tl.arange(0, CHANNELS)[None, None, :]
    wanted = channel < channels
    lane = channel if CHANNELS_LAST else channel.to(tl.int64) * rows * columns
    pitch = channels if CHANNELS_LAST else 1
    pixel = (tile_y * TILE_Y + y).to(tl.int64) * width + tile_x * TILE_X + x
    queues = tl.arange(0, QUEUES)[:, None] + tl.arange(0, BOXES // QUEUES)[None, :] * QUEUES
    # A 1 that the compiler cannot fold. If Triton saw that a queue's weights are adjacent, it would
    # spread that queue over several threads.
    one = 1 if QUEUES == 1 else tl.minimum(rows, 1)

    sums = tl.zeros([QUEUES, TILE_Y, TILE_X, CHANNELS], weights.dtype.element_ty)
    gave_up = tl.full([], 0, tl.int32)
    for block in range(0, boxes, BOXES):
        waiting = _reaching(reach, block + queues, boxes, image, tile_y, tile_x)
        turn = tl.min(waiting, 1)
        while (tl.min(turn) < NOTHING) & (limit > 0):
            box = (tl.min(turn) if QUEUES == 1 else turn[:, None, None, None]).to(tl.int64)
            x_weights, y_weights, x_bins, y_bins = tables_of(
                box, boxes, weights, reach, tiles_y, tiles_x, rows, columns, TILE_Y, TILE_X
            )
            first_row, end_row, most_rows = _bins(
                y_bins + tile_y, box, plane // columns, SENSITIVE, QUEUES
            )
            first_column, end_column, most_columns = _bins(
                x_bins + tile_x, box, plane % columns, SENSITIVE, QUEUES
            )
            y_weights = y_weights + tile_y.to(tl.int64) * rows * TILE_Y + y[None] * one
            x_weights = x_weights + tile_x.to(tl.int64) * columns * TILE_X + x[None] * one
            for down in range(most_rows):
                row = first_row + down
                row_start = box * channels * rows * columns + row * columns * pitch + lane[None]
                row_weight = tl.load(y_weights + row * TILE_Y, row < end_row, 0)
                line = tl.zeros([QUEUES, 1, TILE_X, CHANNELS], sums.dtype)
                for group in range(0, most_columns, UNROLL):
                    for step in tl.static_range(UNROLL):  # so that the loads overlap
                        column = first_column + group + step
                        live = (column < end_column) & (row < end_row)
                        offset = row_start + column * pitch
                        value = tl.load(grad + offset, wanted[None] & live, 0).to(sums.dtype)
                        if RULE == AROUND_MAX:
                            winner = tl.load(argmax + offset, wanted[None] & live, -1)
                            sums = tl.where(winner == pixel[None].to(tl.int32), sums + value, sums)
                        else:
                            line += tl.load(x_weights + column * TILE_X, live, 0) * value
                if RULE != AROUND_MAX:
                    sums += row_weight * line
            waiting = tl.where(waiting == turn[:, None], NOTHING, waiting)
            turn, limit = tl.min(waiting, 1), limit - 1
        gave_up |= (tl.min(turn) < NOTHING).to(tl.int32)

    # A partial sum is dropped, since a result in half precision would round it.
    total = tl.where(gave_up == 0, tl.sum(sums, 0), 0)
    layer_of_channel = (image.to(tl.int64) * channels + channel) * planes + plane
    target = result + layer_of_channel * height * width + pixel
    inside = wanted & (tile_y * TILE_Y + y < height) & (tile_x * TILE_X + x < width)
    if resume != 0:
        total += tl.load(target, inside, 0)
    tl.store(target, total, inside)
    return gave_up


@triton.jit
def _reaching(
    reach: tl.tensor,
    box: tl.tensor,
    boxes: tl.tensor,
    image: tl.tensor,
    tile_y: tl.tensor,
    tile_x: tl.tensor,
) -> tl.tensor:
    """The numbers in `box`, with NOTHING in place of each box that does not reach the tile."""
    exists = box < boxes
    reaches = tl.load(reach + box, exists, -1) == image
    reaches &= tl.load(reach + boxes + box, exists, 0) <= tile_y
    reaches &= tl.load(reach + 2 * boxes + box, exists, 0) >= tile_y
    reaches &= tl.load(reach + 3 * boxes + box, exists, 0) <= tile_x
    reaches &= tl.load(reach + 4 * boxes + box, exists, 0) >= tile_x
    return tl.where(reaches, box, NOTHING)


@triton.jit
def _bins(
    entry: tl.tensor,
    box: tl.tensor,
    own_bin: tl.tensor,
    SENSITIVE: tl.constexpr,
    QUEUES: tl.constexpr,
) -> Any:
    """Each queue's range of bins that touch a tile, and the longest range's length."""
    packed = tl.load(entry, box < NOTHING, 0)
    first, end = packed & 0xFFFF, packed >> 16
    if SENSITIVE:  # a plane takes only its own bin
        first, end = tl.maximum(first, own_bin), tl.minimum(end, own_bin + 1)
    longest = end - first if QUEUES == 1 else tl.max(end - first)
    return first, end, longest
