"""Bounds the memory of a sort, by taking a few images at a time, or some samples of one image."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Callable

import torch
from torch import Tensor

from ...runtime.tensors import MAX_PIXELS, slices, working_dtype
from .rules import Sampler


def in_pieces(
    input_gradient: Callable[[Tensor, Tensor, torch.dtype], Tensor],
    grad: Tensor,
    grid: Tensor,
    sampler: Sampler,
    sides: Sequence[int],
    taps_at_once: int,
) -> Tensor:
    images, samples, rank = grid.shape
    samples_at_once = taps_at_once // sampler.taps_per_axis**rank
    images_at_once = min(samples_at_once // samples, MAX_PIXELS // math.prod(sides))
    if images_at_once >= images:
        return input_gradient(grad, grid, grad.dtype)
    result, working = grad.new_empty(*grad.shape[:2], *sides), working_dtype(grad)
    for some in slices(images, images_at_once):
        parts = slices(samples, samples_at_once)
        pieces = (input_gradient(grad[some, :, part], grid[some, part], working) for part in parts)
        total = next(pieces)
        for piece in pieces:
            total += piece
        result[some] = total
    return result
