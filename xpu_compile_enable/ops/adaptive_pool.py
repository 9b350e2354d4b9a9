"""The backward of adaptive average and max pooling in 2-D."""

from __future__ import annotations

import torch
from torch import Tensor

from . import axes, routes
from .tensors import stock_memory_format


def _windows(inputs: int, outputs: int) -> tuple[Tensor, Tensor]:
    edges = torch.arange(outputs + 1, device="cpu")[:, None] * inputs
    first, end = edges[:-1] // outputs, (edges[1:] + outputs - 1) // outputs
    pixels = first + torch.arange(int((end - first).max()), device="cpu")
    return pixels, (pixels < end).double() / (end - first)


def average_backward(grad: Tensor, input: Tensor, *, route: str) -> Tensor:
    tables = [axes.Axis(_windows, input.shape[dim], grad.shape[dim]) for dim in (-2, -1)]
    return axes.backward(grad, tables, stock_memory_format(input), route)


def max_backward(grad: Tensor, input: Tensor, indices: Tensor, *, route: str) -> Tensor:
    if indices.shape != grad.shape or grad.shape[:-2] != input.shape[:-2]:
        shapes = f"{list(grad.shape)}, {list(input.shape)} and {list(indices.shape)}"
        raise RuntimeError(f"the gradient, input and indices do not fit together: {shapes}")
    if not grad.numel():
        return torch.zeros_like(input)
    planes = grad.flatten(0, -3), indices.flatten(0, -3)
    result = routes.run(route, "maxima.backward", *planes, *input.shape[-2:])
    return result.view(input.shape).contiguous(memory_format=stock_memory_format(input))
