"""The backward of adaptive average and max pooling in 2-D."""

from __future__ import annotations

import torch
from torch import Tensor

from . import axes
from .lists import add_at
from .tensors import stock_memory_format, working_dtype


def _windows(inputs: int, outputs: int) -> tuple[Tensor, Tensor]:
    edges = torch.arange(outputs + 1, device="cpu")[:, None] * inputs
    first, end = edges[:-1] // outputs, (edges[1:] + outputs - 1) // outputs
    pixels = first + torch.arange(int((end - first).max()), device="cpu")
    return pixels, (pixels < end).double() / (end - first)


def average_backward(grad: Tensor, input: Tensor, *, route: str) -> Tensor:
    tables = [axes.Axis(_windows, input.shape[dim], grad.shape[dim]) for dim in (-2, -1)]
    return axes.backward(grad, tables, stock_memory_format(input), route)


def max_backward(grad: Tensor, input: Tensor, indices: Tensor, *, route: str) -> Tensor:
    """One entry for each output is so little work that Triton would not pay."""
    result = grad.new_zeros(input.shape)
    if grad.numel():
        pixels = input.shape[-2] * input.shape[-1]
        planes = torch.arange(0, input.numel(), pixels, device=grad.device)
        positions = indices.reshape(len(planes), -1) + planes[:, None]
        add_at(result.view(-1), positions.flatten(), grad.flatten().to(working_dtype(grad)))
    return result.contiguous(memory_format=stock_memory_format(input))
