"""Operators that read a map at coordinates. Each pixel's gradient is a list of the taps on it."""

from __future__ import annotations

import enum
from typing import NamedTuple, Optional

import torch
from torch import Tensor

from . import routes
from .tensors import working_dtype

Gradients = tuple[Optional[Tensor], Tensor]

MAX_PIXELS = 2**31 - 2  # of one channel of one image: the lists are keyed by int32
_TAPS_AT_ONCE = 2**23  # sorting takes about 40 bytes for each


class Interpolation(enum.IntEnum):
    """With torch's codes."""

    LINEAR = 0
    NEAREST = 1
    CUBIC = 2


class Padding(enum.IntEnum):
    """With torch's codes."""

    ZEROS = 0
    BORDER = 1
    REFLECTION = 2


class Sampler(NamedTuple):
    interpolation: Interpolation
    padding: Padding
    align_corners: bool
    in_pixels: bool = False  # the coordinates count pixels, instead of running from -1 to 1

    @property
    def taps_per_axis(self) -> int:
        return (2, 1, 4)[self.interpolation]


def backward(
    grad: Tensor,
    input: Tensor,
    grid: Tensor,
    sampler: Sampler,
    wanted: tuple[bool, bool],
    route: str,
) -> Gradients:
    """Gradients for `input` [N, C, *sides] and `grid` [N, samples, axes], given [N, C, samples].

    One that is not wanted is None for the input, and zero for the grid. A sample whose
    coordinate is NaN adds nothing to either.
    """
    images, samples, rank = grid.shape
    pixels = input.shape[2:].numel()
    if pixels > MAX_PIXELS:
        raise RuntimeError(f"one channel of the input may have {MAX_PIXELS} pixels, not {pixels}")
    if not (grad.numel() and pixels):
        return input.new_zeros(input.shape) if wanted[0] else None, grid.new_zeros(grid.shape)
    few_taps = not wanted[0] or images * samples * sampler.taps_per_axis**rank <= _TAPS_AT_ONCE
    if few_taps and images * pixels <= MAX_PIXELS:
        return routes.run(route, "sampling.backward", grad, input, grid, sampler, *wanted)

    # Halving bounds the memory that the lists take: by images, or else by samples.
    if images > 1:
        halves = zip(grad.chunk(2), input.chunk(2), grid.chunk(2))
        (first, first_grid), (second, second_grid) = (
            backward(*half, sampler, wanted, route) for half in halves
        )
        grad_input = None if first is None or second is None else torch.cat([first, second])
        return grad_input, torch.cat([first_grid, second_grid])
    precise = input.to(working_dtype(input))
    halves = zip(grad.chunk(2, dim=2), (precise, precise), grid.chunk(2, dim=1))
    (first, first_grid), (second, second_grid) = (
        backward(*half, sampler, wanted, route) for half in halves
    )
    assert first is not None and second is not None
    return first.add_(second).to(input.dtype), torch.cat([first_grid, second_grid], dim=1)
