"""The backward of sampling at coordinates. `plain/sampling.py` says the same without Triton."""

from __future__ import annotations

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from .. import filters
from ..sampling import Gradients, Padding, Sampler
from ..tensors import working_dtype
from .launching import Kernel
from .lists import sum_into
from .memory import to_rows, unfilled
from .shapes import blocks, shape_of

_ZEROS = tl.constexpr(int(Padding.ZEROS))
_REFLECTION = tl.constexpr(int(Padding.REFLECTION))
_A = tl.constexpr(filters.CUBIC)


def backward(
    grad: Tensor, input: Tensor, grid: Tensor, sampler: Sampler, for_input: bool, for_grid: bool
) -> Gradients:
    (images, samples, rank), channels = grid.shape, input.shape[1]
    dtype, device = working_dtype(input), input.device
    grad_rows = to_rows(grad)
    for_grid = for_grid and sampler.taps_per_axis > 1
    input_rows = to_rows(input) if for_grid else input
    entries = (images * samples if for_input else 1, sampler.taps_per_axis**rank)
    pixel, weight = unfilled(entries, torch.int32, device), unfilled(entries, dtype, device)
    grad_grid = unfilled(grid.shape, grid.dtype, device)

    shape = shape_of("taps", device, channels)
    depth, height, width = (1, *input.shape[2:])[-3:]
    _taps(
        (blocks(images * samples, shape["SAMPLES"]), 1),
        grad_rows, input_rows, grid.contiguous(), pixel, weight, grad_grid, channels, images,
        samples, depth, height, width,
        RANK=rank, TAPS=sampler.taps_per_axis, PADDING=int(sampler.padding),
        ALIGN=sampler.align_corners, IN_PIXELS=sampler.in_pixels, FOR_INPUT=for_input,
        FOR_GRID=for_grid, **shape,
    )  # fmt: skip
    del input_rows
    if not for_input:
        return None, grad_grid
    grad_input = unfilled(input.shape, input.dtype, device)
    sum_into(grad_input, grad_rows, pixel, weight)
    return grad_input, grad_grid


@Kernel
def _taps(
    grad_rows: tl.tensor,
    input_rows: tl.tensor,
    grid: tl.tensor,
    pixels: tl.tensor,
    weights: tl.tensor,
    grad_grid: tl.tensor,
    channels: int,
    images: int,
    samples: int,
    depth: int,
    height: int,
    width: int,
    RANK: tl.constexpr,
    TAPS: tl.constexpr,
    PADDING: tl.constexpr,
    ALIGN: tl.constexpr,
    IN_PIXELS: tl.constexpr,
    FOR_INPUT: tl.constexpr,
    FOR_GRID: tl.constexpr,
    SAMPLES: tl.constexpr,
    CHANNELS: tl.constexpr,
) -> None:
    """Write each tap's pixel and weight for the input's gradient, and the grid's gradient."""
    dtype: tl.constexpr = weights.dtype.element_ty
    ALL_TAPS: tl.constexpr = TAPS * TAPS * (TAPS if RANK == 3 else 1)
    sample = tl.program_id(0).to(tl.int64) * SAMPLES + tl.arange(0, SAMPLES)
    image = (sample // samples).to(tl.int32)
    exists = image < images
    x = tl.load(grid + sample * RANK, exists, 0).to(dtype)
    y = tl.load(grid + sample * RANK + 1, exists, 0).to(dtype)
    if RANK == 3:
        z = tl.load(grid + sample * RANK + 2, exists, 0).to(dtype)
    by_x, by_y, by_z = (
        tl.zeros([SAMPLES], dtype),
        tl.zeros([SAMPLES], dtype),
        tl.zeros([SAMPLES], dtype),
    )

    for tap in range(ALL_TAPS):
        column, wx, sx = _axis_tap(x, tap % TAPS, width, TAPS, PADDING, ALIGN, IN_PIXELS)
        row, wy, sy = _axis_tap(y, tap // TAPS % TAPS, height, TAPS, PADDING, ALIGN, IN_PIXELS)
        weight, sx, sy = wx * wy, sx * wy, wx * sy
        layer, sz = image, weight * 0
        if RANK == 3:
            layer, wz, sz = _axis_tap(
                z, tap // TAPS // TAPS, depth, TAPS, PADDING, ALIGN, IN_PIXELS
            )
            layer += image * depth
            weight, sx, sy, sz = weight * wz, sx * wz, sy * wz, weight * sz
        pixel = (layer * height + row) * width + column
        if FOR_INPUT:
            nowhere = images * depth * height * width
            tl.store(
                pixels + sample * ALL_TAPS + tap, tl.where(weight != 0, pixel, nowhere), exists
            )
            tl.store(weights + sample * ALL_TAPS + tap, weight, exists)
        if FOR_GRID:
            matters = exists & ((sx != 0) | (sy != 0) | (sz != 0))
            products = tl.zeros([SAMPLES, CHANNELS], dtype)
            for block in range(0, channels, CHANNELS):
                channel = block + tl.arange(0, CHANNELS)[None, :]
                wanted = matters[:, None] & (channel < channels)
                grad = tl.load(grad_rows + sample[:, None] * channels + channel, wanted, 0)
                value = tl.load(
                    input_rows + pixel.to(tl.int64)[:, None] * channels + channel, wanted, 0
                )
                products += grad.to(dtype) * value.to(dtype)
            dot = tl.sum(products, 1)
            by_x, by_y, by_z = by_x + dot * sx, by_y + dot * sy, by_z + dot * sz

    tl.store(grad_grid + sample * RANK, by_x, exists)
    tl.store(grad_grid + sample * RANK + 1, by_y, exists)
    if RANK == 3:
        tl.store(grad_grid + sample * RANK + 2, by_z, exists)


@triton.jit
def _axis_tap(
    coordinate: tl.tensor,
    tap: tl.tensor,
    side: tl.tensor,
    TAPS: tl.constexpr,
    PADDING: tl.constexpr,
    ALIGN: tl.constexpr,
    IN_PIXELS: tl.constexpr,
) -> Any:
    """One pixel along one axis, its weight, and that weight's slope. Outside, all are zero."""
    size = side.to(coordinate.dtype)
    if IN_PIXELS:
        place, speed = coordinate, 1.0
    elif ALIGN:
        place, speed = (coordinate + 1) * 0.5 * (size - 1), (size - 1) * 0.5
    else:
        place, speed = ((coordinate + 1) * size - 1) * 0.5, size * 0.5

    if TAPS == 4:  # it pads each pixel, not the coordinate
        pixel = tl.floor(place) + (tap - 1)
        d, sign = tl.abs(place - pixel), tl.where(place < pixel, -1, 1)
        weight = tl.where(
            d <= 1, ((_A + 2) * d - (_A + 3)) * d * d + 1, _A * (((d - 5) * d + 8) * d - 4)
        )
        slope = sign * tl.where(
            d <= 1, (3 * (_A + 2) * d - 2 * (_A + 3)) * d, _A * ((3 * d - 10) * d + 8)
        )
        pixel, direction = _pad(pixel, size, PADDING, ALIGN)
        known = d <= 2
    else:
        known = coordinate == coordinate
        place, direction = _pad(place, size, PADDING, ALIGN)
        low = tl.floor(place)
        if TAPS == 2:
            pixel = low + tap
            weight = tl.where(tap == 0, low + 1 - place, place - low)
            slope = tl.where(tap == 0, -direction, direction)
        else:  # halves go to the even pixel
            odd = tl.floor(low * 0.5) * 2 != low
            pixel = low + tl.where((place - low > 0.5) | ((place - low == 0.5) & odd), 1, 0)
            weight, slope = direction * 0 + 1, direction * 0
    inside = known & (pixel >= 0) & (pixel < size)
    return (
        tl.where(inside, pixel, 0).to(tl.int32),
        tl.where(inside, weight, 0),
        tl.where(inside, slope * speed, 0),
    )


@triton.jit
def _pad(place: tl.tensor, size: tl.tensor, PADDING: tl.constexpr, ALIGN: tl.constexpr) -> Any:
    """The place that padding reads instead, and its derivative. NaN stays NaN."""
    direction = tl.full(place.shape, 1, place.dtype)
    if PADDING == _REFLECTION:
        edge = 0.0 if ALIGN else -0.5
        span = tl.maximum(size - 1, 1) if ALIGN else size
        distance = tl.abs(place - edge)
        # Rounding in the quotient can leave this a little past either end, where it folds back.
        beyond = distance - tl.floor(distance / (2 * span)) * (2 * span)
        beyond = tl.where(
            beyond < 0, beyond + 2 * span, tl.where(beyond >= 2 * span, beyond - 2 * span, beyond)
        )
        direction = tl.where((place < edge) == (beyond >= span), direction, -direction)
        place = edge + tl.where(beyond < span, beyond, 2 * span - beyond)
    if PADDING != _ZEROS:
        direction = tl.where((place > 0) & (place < size - 1), direction, 0)
        place = tl.where(place < 0, 0, tl.where(place > size - 1, size - 1, place))
    return place, direction
