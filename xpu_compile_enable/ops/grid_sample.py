"""The backward of grid_sample, in 2-D and 3-D."""

from __future__ import annotations

from functools import partial
from typing import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from ..primitives import sampling
from .call import Call
from .samples import Sample, learned, uniform


def backward(
    call: Call,
    grad: Tensor,
    input: Tensor,
    grid: Tensor,
    interpolation: int,
    padding: int,
    align_corners: bool,
    wanted: list[bool],
) -> tuple[Tensor | None, Tensor]:
    """The gradients of the input and of the grid. `wanted` says which of the two to compute."""
    expected = (*input.shape[:2], *grid.shape[1:-1])
    if grad.shape != expected or len(grid) != len(input) or grid.shape[-1] != input.dim() - 2:
        shapes = f"{list(grad.shape)}, {list(input.shape)} and {list(grid.shape)}"
        raise RuntimeError(f"the gradient, input and grid do not fit together: {shapes}")
    sampler = sampling.Sampler(
        sampling.Interpolation(interpolation), sampling.Padding(padding), align_corners
    )
    shared = grad.flatten(2), grid.flatten(1, -2), sampler
    grad_input = None
    if wanted[0]:
        grad_input = sampling.input_gradient(*shared, input.shape[2:], call.route).to(input.dtype)
    if wanted[1]:
        return grad_input, sampling.grid_gradient(*shared, input, call.route).view(grid.shape)
    return grad_input, grid.new_zeros(grid.shape)


def cudnn_backward(
    call: Call, input: Tensor, grid: Tensor, grad: Tensor
) -> tuple[Tensor | None, Tensor]:
    options = sampling.Interpolation.LINEAR, sampling.Padding.ZEROS, True
    return backward(call, grad, input, grid, *options, [True, True])


_sample = partial(F.grid_sample, align_corners=False)
Inputs = Callable[[], tuple[Tensor, Tensor]]


def _random(shape: tuple[int, ...], *samples: int, scale: float = 1) -> Inputs:
    def inputs() -> tuple[Tensor, Tensor]:
        return learned(*shape), learned(shape[0], *samples, len(samples), seed=1, scale=scale)

    return inputs


def _smooth(*shape: int) -> Inputs:
    """A warp, as in registration or augmentation: nearly the identity."""

    def inputs() -> tuple[Tensor, Tensor]:
        rank = len(shape) - 2
        theta = torch.eye(rank, rank + 1) + uniform(shape[0], rank, rank + 1, scale=0.09)
        return learned(*shape), F.affine_grid(theta, list(shape), False).requires_grad_()

    return inputs


SAMPLES = (
    Sample("grid_sample 2-D", _sample, _random((2, 16, 9, 11), 6, 7, scale=1.1)),
    Sample("grid_sample 3-D", _sample, _random((2, 3, 5, 6, 7), 4, 5, 3, scale=1.1)),
    Sample(
        "grid_sample bicubic",
        partial(_sample, mode="bicubic", padding_mode="reflection"),
        _random((2, 1, 9, 11), 6, 7, scale=1.5),
    ),
    Sample(
        "grid_sample aligned", partial(_sample, align_corners=True), _random((2, 3, 9, 11), 6, 7)
    ),
)

_WIDE = 8, 64, 256, 256
BENCHMARKS = (
    Sample("grid_sample smooth RGB", _sample, _smooth(16, 3, 512, 512)),
    Sample("grid_sample smooth 3-D", _sample, _smooth(1, 3, 160, 192, 224)),
    Sample("grid_sample smooth", _sample, _smooth(*_WIDE)),
    Sample("grid_sample random", _sample, _random(_WIDE, 256, 256)),
    Sample("grid_sample random RGB", _sample, _random((16, 3, 512, 512), 512, 512)),
    Sample("grid_sample on one spot", _sample, _random(_WIDE, 256, 256, scale=0)),
    Sample("grid_sample RGB on one spot", _sample, _random((16, 3, 512, 512), 512, 512, scale=0)),
    Sample("grid_sample smooth RGB, 10× the images", _sample, _smooth(160, 3, 512, 512)),
    Sample("grid_sample attention", _sample, _random((64, 32, 80, 80), 300, 4)),
)
