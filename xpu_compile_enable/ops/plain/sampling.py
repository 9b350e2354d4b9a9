"""The backward of sampling at coordinates, by plain operations."""

from __future__ import annotations

import itertools
import math
from typing import NamedTuple

import torch
from torch import Tensor

from .. import filters
from ..lists import Lists
from ..sampling import Gradients, Interpolation, Padding, Sampler
from ..tensors import working_dtype


class _Tap(NamedTuple):
    """One pixel along one axis, for every sample. Outside the map, all three are zero."""

    pixel: Tensor
    weight: Tensor
    slope: Tensor  # of the weight, by the grid's coordinate


def backward(
    grad: Tensor, input: Tensor, grid: Tensor, sampler: Sampler, for_input: bool, for_grid: bool
) -> Gradients:
    dtype, sides = working_dtype(input), input.shape[:1:-1]  # x first, as in the grid
    grad_rows = grad.mT.flatten(0, 1).to(dtype).contiguous()
    input_rows = input.movedim(1, -1).flatten(0, -2) if for_grid else None
    coordinates = grid.flatten(0, 1).to(dtype)
    grad_grid = coordinates.new_zeros(coordinates.shape)
    every_sample = torch.arange(len(coordinates), device=grid.device)
    first_pixel = every_sample // grid.shape[1] * math.prod(sides)

    entries = []
    by_axis = [_taps(coordinates[:, axis], side, sampler) for axis, side in enumerate(sides)]
    for taps in itertools.product(*by_axis):
        pixel = first_pixel + sum(
            tap.pixel * math.prod(sides[:axis]) for axis, tap in enumerate(taps)
        )
        if for_input:
            entries.append((pixel, every_sample, _product([tap.weight for tap in taps])))
        if input_rows is not None and sampler.interpolation != Interpolation.NEAREST:
            dots = (grad_rows * input_rows[pixel]).sum(1)
            for axis in range(len(sides)):
                slope = _product([tap.slope if tap is taps[axis] else tap.weight for tap in taps])
                grad_grid[:, axis] += (dots * slope).where(slope != 0, 0)

    grad_input = None
    if for_input:
        pixel, sample, weight = (torch.cat(column) for column in zip(*entries))
        kept = weight.nonzero()[:, 0]
        lists = Lists.by_destination(pixel[kept], sample[kept], weight[kept], input[:, 0].numel())
        sums = lists.sum(grad_rows).view(len(input), *input.shape[2:], -1)
        grad_input = sums.movedim(-1, 1).contiguous().to(input.dtype)
    return grad_input, grad_grid.view(grid.shape).to(grid.dtype)


def _product(factors: list[Tensor]) -> Tensor:
    return math.prod(factors[1:], start=factors[0])


def _taps(coordinate: Tensor, side: int, sampler: Sampler) -> list[_Tap]:
    if sampler.in_pixels:
        place, speed = coordinate, 1.0
    elif sampler.align_corners:
        place, speed = (coordinate + 1) / 2 * (side - 1), (side - 1) / 2
    else:
        place, speed = ((coordinate + 1) * side - 1) / 2, side / 2

    def tap(pixel: Tensor, weight: Tensor, slope: Tensor) -> _Tap:
        inside = (pixel >= 0) & (pixel < side) & weight.isfinite()
        return _Tap(
            pixel.where(inside, 0).long(), weight.where(inside, 0), (slope * speed).where(inside, 0)
        )

    if sampler.interpolation == Interpolation.CUBIC:  # it pads each pixel, not the coordinate
        pixels = [place.floor() + step for step in (-1, 0, 1, 2)]
        return [
            tap(
                _pad(pixel, side, sampler)[0],
                filters.cubic(place - pixel),
                filters.cubic_slope(place - pixel),
            )
            for pixel in pixels
        ]
    place, direction = _pad(place, side, sampler)
    if sampler.interpolation == Interpolation.NEAREST:
        return [tap(place.round(), torch.ones_like(place), torch.zeros_like(place))]
    low = place.floor()
    return [tap(low, low + 1 - place, -direction), tap(low + 1, place - low, direction)]


def _pad(place: Tensor, side: int, sampler: Sampler) -> tuple[Tensor, Tensor]:
    """The place that padding reads instead, and its derivative."""
    direction = torch.ones_like(place)
    if sampler.padding == Padding.ZEROS:
        return place, direction
    edge, span = (0, side - 1) if sampler.align_corners else (-0.5, side)
    if sampler.padding == Padding.REFLECTION and span:
        beyond = (place - edge).abs().fmod(2 * span)
        direction = direction.where((place < edge) == (beyond >= span), -1)
        place = edge + beyond.minimum(2 * span - beyond)
    return place.clamp(0, side - 1), direction * ((place > 0) & (place < side - 1))
