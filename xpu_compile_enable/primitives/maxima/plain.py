"""The backward of max pooling, as a sorted sum."""

from __future__ import annotations

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from ..scatter.plain import add_into
from .rules import Windows


def backward(grad: Tensor, argmax: Tensor, axes: Sequence[Windows]) -> Tensor:
    """Turn a gradient [outer, *outputs, inner] into [outer, *inputs, inner]. All are contiguous."""
    inputs, outer, inner = [axis.inputs for axis in axes], len(grad), grad.shape[-1]
    result = torch.zeros(outer, math.prod(inputs), inner, dtype=grad.dtype, device=grad.device)
    add_into(result, argmax.view(outer, -1, inner), grad.view(outer, -1, inner))
    return result.view(outer, *inputs, inner)
