"""Sampling at coordinates and its backward, by plain operations."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ...runtime.tensors import slices, working_dtype
from .. import filters
from ..sorted_sums.plain import CsrMatrix
from .pieces import in_pieces
from .rules import Interpolation, Padding, Sampler

_TAPS_AT_ONCE = 2**21  # each takes about 100 bytes


class _Tap(NamedTuple):
    """One pixel along one axis, for every sample. Outside the map, all three are zero."""

    pixel: Tensor
    weight: Tensor
    slope: Tensor  # the derivative of the weight with respect to the grid's coordinate


def sample(input: Tensor, grid: Tensor, sampler: Sampler) -> Tensor:
    output = input.new_empty(*input.shape[:2], grid.shape[1])
    for part in _parts(grid, sampler):
        total = output.new_zeros(output[:, :, part].shape, dtype=working_dtype(input))
        for pixel, taps in _every_tap(grid[:, part], input.shape[2:], sampler):
            weight = _product([tap.weight for tap in taps])[:, None]
            total += (_read(input, pixel) * weight).where(weight != 0, 0)
        output[:, :, part] = total
    return output


def grid_gradient(grad: Tensor, grid: Tensor, sampler: Sampler, input: Tensor) -> Tensor:
    result = grid.new_zeros(grid.shape, dtype=working_dtype(grad))
    for part in _parts(grid, sampler):
        for pixel, taps in _every_tap(grid[:, part], input.shape[2:], sampler):
            dots = (grad[:, :, part].to(result.dtype) * _read(input, pixel)).sum(1)
            for axis, own in enumerate(taps):
                slope = _product([tap.slope if tap is own else tap.weight for tap in taps])
                result[:, part, axis] += (dots * slope).where(slope != 0, 0)
    return result.to(grid.dtype)


def input_gradient(grad: Tensor, grid: Tensor, sampler: Sampler, sides: Sequence[int]) -> Tensor:
    def of_a_piece(grad: Tensor, grid: Tensor, dtype: torch.dtype) -> Tensor:
        images, area = len(grid), math.prod(sides)
        first_pixel = torch.arange(images, device=grid.device)[:, None] * area
        entries = [
            (first_pixel + pixel, _product([tap.weight for tap in taps]))
            for pixel, taps in _every_tap(grid, sides, sampler)
        ]
        pixel, weight = (torch.stack(column).flatten(1) for column in zip(*entries))
        del entries
        tap, sample = weight.nonzero(as_tuple=True)
        matrix = CsrMatrix.of(pixel[tap, sample], sample, weight[tap, sample], images * area)
        sums = matrix @ grad.mT.flatten(0, 1).to(weight.dtype)
        return sums.view(images, *sides, -1).movedim(-1, 1).contiguous().to(dtype)

    return in_pieces(of_a_piece, grad, grid, sampler, sides, _TAPS_AT_ONCE)


def _parts(grid: Tensor, sampler: Sampler) -> Iterator[slice]:
    images, samples, rank = grid.shape
    return slices(samples, _TAPS_AT_ONCE // (images * sampler.taps_per_axis * rank))


def _read(input: Tensor, pixel: Tensor) -> Tensor:
    return input.flatten(2).gather(2, pixel[:, None].expand(-1, input.shape[1], -1))


def _every_tap(
    grid: Tensor, sides: Sequence[int], sampler: Sampler
) -> Iterator[tuple[Tensor, tuple[_Tap, ...]]]:
    """Each tap's pixel in its image, and its parts along x, y and z."""
    grid, sides = grid.to(working_dtype(grid)), sides[::-1]
    by_axis = [_taps(grid[..., axis], side, sampler) for axis, side in enumerate(sides)]
    for taps in itertools.product(*by_axis):
        offsets = [tap.pixel * math.prod(sides[:axis]) for axis, tap in enumerate(taps)]
        yield sum(offsets[1:], start=offsets[0]), taps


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

    if sampler.interpolation == Interpolation.CUBIC:  # cubic pads each tap, not the coordinate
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
