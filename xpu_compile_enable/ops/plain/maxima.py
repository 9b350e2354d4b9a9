"""The backward of adaptive max pooling, by plain operations."""

from __future__ import annotations

import torch
from torch import Tensor

from ..lists import add_at
from ..tensors import working_dtype


def backward(grad: Tensor, argmax: Tensor, height: int, width: int) -> Tensor:
    """[planes, rows, columns] to [planes, height, width]."""
    result = grad.new_zeros(len(grad), height, width)
    first_pixels = torch.arange(0, result.numel(), height * width, device=grad.device)
    positions = argmax + first_pixels[:, None, None]
    add_at(result.view(-1), positions.flatten(), grad.flatten().to(working_dtype(grad)))
    return result
