"""Launches the sampling kernels.

The input's gradient is summed in fixed point if it has few channels, and otherwise by sorting.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch
import triton.language as tl
from torch import Tensor

from ...runtime.memory import unfilled
from ...runtime.tensors import dense, slices, working_dtype
from ...runtime.tuning import FEW_CHANNELS, Tuning, blocks
from ..scatter import triton_fixed_point as fixed_point
from ..scatter.rules import MAX_TERMS
from ..sorted_sums.triton import sum_into, to_rows
from .pieces import in_pieces
from .rules import Sampler
from .triton_kernels import add_taps, dot_taps, read_taps, write_taps

_SAMPLES = Tuning(nvidia=dict(BLOCK=128, num_warps=4), intel=dict(BLOCK=64, num_warps=4))
_CHANNELS_OF_A_PROGRAM = 16
_TAPS_AT_ONCE = 2**22  # sorting takes about 40 bytes for each


def sample(input: Tensor, grid: Tensor, sampler: Sampler) -> Tensor:
    input, pitches = _with_pitches(input)
    output = unfilled((*input.shape[:2], grid.shape[1]), input.dtype, input.device)
    programs, sizes, variant = _launch(input, grid, sampler, input.shape[2:])
    read_taps(
        (programs, blocks(input.shape[1], _CHANNELS_OF_A_PROGRAM)),
        input, grid.contiguous(), output, input.shape[1], _CHANNELS_OF_A_PROGRAM, *pitches, *sizes,
        **variant,
    )  # fmt: skip
    return output


def grid_gradient(grad: Tensor, grid: Tensor, sampler: Sampler, input: Tensor) -> Tensor:
    input, pitches = _with_pitches(input)
    result = unfilled(grid.shape, grid.dtype, grid.device)
    programs, sizes, variant = _launch(grad, grid, sampler, input.shape[2:])
    dot_taps(
        (programs, 1),
        grad, input, grid.contiguous(), result, grad.shape[1], *grad.stride(), *pitches, *sizes,
        **variant,
    )  # fmt: skip
    return result


def input_gradient(grad: Tensor, grid: Tensor, sampler: Sampler, sides: Sequence[int]) -> Tensor:
    def by_sorting(grad: Tensor, grid: Tensor, dtype: torch.dtype) -> Tensor:
        (images, samples, rank), device = grid.shape, grid.device
        entries = images * samples, sampler.taps_per_axis**rank
        pixel = unfilled(entries, torch.int32, device)
        weight = unfilled(entries, working_dtype(grad), device)
        programs, sizes, variant = _launch(grad, grid, sampler, sides)
        write_taps((programs, 1), grid.contiguous(), pixel, weight, images, *sizes, **variant)
        result = unfilled((*grad.shape[:2], *sides), dtype, device)
        sum_into(result, to_rows(grad), pixel, weight)
        return result

    narrow = grad.shape[1] < FEW_CHANNELS and grad.dtype != torch.float64
    terms = grid.shape[1] * sampler.taps_per_axis ** len(sides)  # the most that one pixel gets
    if narrow and math.prod(sides) <= fixed_point.MAX_WINDOW and terms <= MAX_TERMS:
        return _in_fixed_point(grad, grid.contiguous(), sampler, sides, terms)
    return in_pieces(by_sorting, grad, grid, sampler, sides, _TAPS_AT_ONCE)


def _in_fixed_point(
    grad: Tensor, grid: Tensor, sampler: Sampler, sides: Sequence[int], terms: int
) -> Tensor:
    (images, channels, _), area = grad.shape, math.prod(sides)
    result = unfilled((images, channels, *sides), grad.dtype, grad.device)
    images_at_once, channels_at_once = fixed_point.lines_at_once(images, channels, area)
    sums = fixed_point.Sums(images_at_once * channels_at_once * area, terms, grad.device)
    programs, sizes, variant = _launch(grad, grid, sampler, sides)
    for some in slices(images, images_at_once):
        for part in slices(channels, channels_at_once):
            count, width = some.stop - some.start, part.stop - part.start
            scratch = sums.start()
            for peaks in (True, False):
                add_taps(
                    (programs // images * count, 1),
                    grad, grid, *scratch, sums.shift, some.start, part.start, width,
                    *grad.stride(), *sizes,
                    PEAKS=peaks, **variant,
                )  # fmt: skip
            sums.finish(result, (some.start * channels + part.start) * area, count * width * area)
    return result


def _with_pitches(input: Tensor) -> tuple[Tensor, tuple[int, int]]:
    """The input without gaps, and its strides for a channel and for a pixel."""
    input, channels_last = dense(input)
    return input, (1, input.shape[1]) if channels_last else (input.shape[2:].numel(), 1)


def _launch(
    values: Tensor, grid: Tensor, sampler: Sampler, sides: Sequence[int]
) -> tuple[int, tuple[int, ...], dict[str, Any]]:
    """What all the kernels share: the count of programs, the trailing sizes, and the constants."""
    (images, samples, rank), tuning = grid.shape, _SAMPLES.on(grid.device)
    variant = dict(
        RANK=rank, TAPS=sampler.taps_per_axis, PADDING=int(sampler.padding),
        ALIGN=sampler.align_corners, IN_PIXELS=sampler.in_pixels,
        SUM=tl.float64 if values.dtype == torch.float64 else tl.float32, **tuning,
    )  # fmt: skip
    return images * blocks(samples, tuning["BLOCK"]), (samples, *(1, *sides)[-3:]), variant
