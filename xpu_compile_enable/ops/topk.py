"""topk, as the start of a stable sort."""

from __future__ import annotations

import torch
from torch import Tensor

from ..primitives.selection import stable_order
from .call import Call
from .samples import Sample


def topk(
    call: Call, input: Tensor, k: int, dim: int, largest: bool, _sorted: bool
) -> tuple[Tensor, Tensor]:
    if not (-input.dim() <= dim < input.dim() and 0 <= k <= input.shape[dim]):
        return NotImplemented
    if input.is_complex() or input.dtype == torch.bool:
        return NotImplemented
    indices = stable_order(input, dim, largest).narrow(dim, 0, k).contiguous()
    return input.gather(dim, indices), indices


def _scores() -> tuple[Tensor]:
    """Scores whose largest values are distinct in every float type."""
    return ((torch.arange(4200) * 17 % 4200 - 4000).float()[None].requires_grad_(),)


SAMPLES = (Sample("topk", lambda scores: scores.topk(100).values, _scores),)
BENCHMARKS = ()
