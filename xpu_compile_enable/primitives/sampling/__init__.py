"""Reading a map at given coordinates, and the gradients for the map and for the coordinates.

`input` is [N, C, *sides], `grid` is [N, samples, axes] with x first, and the output and its
gradient are [N, C, samples]. A sample whose coordinate is NaN reads nothing, and adds nothing.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from ...runtime.routes import Primitive
from ...runtime.self_check import wave
from ...runtime.tensors import check_pixel_count, working_dtype
from ...runtime.tuning import channel_class
from . import plain
from .rules import Interpolation, Padding, Sampler

__all__ = ["Interpolation", "Padding", "Sampler", "grid_gradient", "input_gradient", "sample"]


def sample(input: Tensor, grid: Tensor, sampler: Sampler, route: str) -> Tensor:
    if _is_empty(input, grid, input.shape[2:]):
        return input.new_zeros(*input.shape[:2], grid.shape[1])
    return SAMPLE(route, input, grid, sampler)


def grid_gradient(
    grad: Tensor, grid: Tensor, sampler: Sampler, input: Tensor, route: str
) -> Tensor:
    if _is_empty(grad, grid, input.shape[2:]) or sampler.interpolation == Interpolation.NEAREST:
        return grid.new_zeros(grid.shape)
    return GRID_GRADIENT(route, grad, grid, sampler, input)


def input_gradient(
    grad: Tensor, grid: Tensor, sampler: Sampler, sides: Sequence[int], route: str
) -> Tensor:
    if _is_empty(grad, grid, sides):
        return grad.new_zeros(*grad.shape[:2], *sides)
    return INPUT_GRADIENT(route, grad, grid, sampler, sides)


def _is_empty(values: Tensor, grid: Tensor, sides: Sequence[int]) -> bool:
    """Whether there is nothing to compute. Raises for sizes past the limit, and for integers."""
    working_dtype(values)
    check_pixel_count(max(math.prod(sides), grid.shape[1]))
    return not (values.numel() and grid.numel() and all(sides))


def _triton() -> ModuleType:
    from . import triton

    return triton


def _variant(values: Tensor, grid: Tensor, sampler: Sampler, *_: Any) -> tuple[Any, ...]:
    return values.dtype, grid.dtype, channel_class(values.shape[1]), grid.shape[2], sampler


def _example(
    dtype: torch.dtype, grid_dtype: torch.dtype, channels: int, rank: int, sampler: Sampler
) -> tuple[Tensor, Tensor, Sampler]:
    grid = wave(grid_dtype, 2, 150, rank) * (5 if sampler.in_pixels else 1.25)
    grid[1, :140] = grid[1, 0].clone() / 4  # a crowded pixel has a kernel of its own
    return wave(dtype, 2, channels, *(4, 5, 3)[:rank]), grid, sampler


def _grid_example(*variant: Any) -> tuple[Any, ...]:
    input, grid, sampler = _example(*variant)
    return wave(input.dtype, *input.shape[:2], grid.shape[1]), grid, sampler, input


def _input_example(*variant: Any) -> tuple[Any, ...]:
    *arguments, input = _grid_example(*variant)
    return *arguments, input.shape[2:]


SAMPLE = Primitive("sampling.sample", plain.sample, lambda: _triton().sample, _variant, _example)
GRID_GRADIENT = Primitive(
    "sampling.grid_gradient",
    plain.grid_gradient,
    lambda: _triton().grid_gradient,
    _variant,
    _grid_example,
)
INPUT_GRADIENT = Primitive(
    "sampling.input_gradient",
    plain.input_gradient,
    lambda: _triton().input_gradient,
    _variant,
    _input_example,
)
