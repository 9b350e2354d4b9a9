"""The backward of grid_sample, in 2-D and 3-D."""

from __future__ import annotations

from torch import Tensor

from . import sampling


def backward(
    grad: Tensor,
    input: Tensor,
    grid: Tensor,
    interpolation: int,
    padding: int,
    align_corners: bool,
    output_mask: list[bool],
    *,
    route: str,
) -> sampling.Gradients:
    expected = (*input.shape[:2], *grid.shape[1:-1])
    if grad.shape != expected or len(grid) != len(input) or grid.shape[-1] != input.dim() - 2:
        shapes = f"{list(grad.shape)}, {list(input.shape)} and {list(grid.shape)}"
        raise RuntimeError(f"the gradient, input and grid do not fit together: {shapes}")
    sampler = sampling.Sampler(
        sampling.Interpolation(interpolation), sampling.Padding(padding), align_corners
    )
    grad_input, grad_grid = sampling.backward(
        grad.flatten(2),
        input,
        grid.flatten(1, -2),
        sampler,
        (output_mask[0], output_mask[1]),
        route,
    )
    return grad_input, grad_grid.view(grid.shape)


def cudnn_backward(input: Tensor, grid: Tensor, grad: Tensor, *, route: str) -> sampling.Gradients:
    options = sampling.Interpolation.LINEAR, sampling.Padding.ZEROS, True
    return backward(grad, input, grid, *options, [True, True], route=route)
