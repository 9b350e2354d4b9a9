"""The backward of EmbeddingBag(mode="max")."""

from __future__ import annotations

from functools import partial
from typing import Any

import torch.nn.functional as F
from torch import Tensor

from ..primitives import scatter
from ..runtime.memory import unfilled_anywhere
from ..runtime.tensors import working_dtype
from .call import Call
from .samples import Sample, integers, without_ties


def max_backward(
    call: Call,
    grad: Tensor,
    _indices: Tensor,
    _bag_of_each: Tensor,
    bag_size: Tensor,
    winners: Tensor,
    rows: int,
    *_: Any,
) -> Tensor:
    """`winners` has, for each bag and column, the row of the table that held the maximum."""
    working_dtype(grad)  # raises unless it is floating point
    if grad.dim() != 2 or winners.shape != grad.shape:
        shapes = f"{list(grad.shape)} and {list(winners.shape)}"
        raise RuntimeError(f"the gradient and the indices of the maxima do not fit: {shapes}")
    if not grad.is_cuda:  # CUDA gives an empty bag the row -1, which `scatter.add` leaves out
        grad = grad.where(bag_size[: len(grad), None] > 0, 0)
    result = unfilled_anywhere((rows, grad.shape[1]), grad.dtype, grad.device).zero_()
    scatter.add(result[None], winners[None], grad[None], call.route)
    return result


def _sample(rows: int, width: int, *bags: int) -> Sample:
    function = partial(F.embedding_bag, mode="max")
    return Sample(
        "embedding_bag max", function, lambda: (integers(rows, *bags), *without_ties(rows, width)())
    )


SAMPLES = (_sample(11, 6, 30, 4),)
BENCHMARKS = (_sample(10**5, 64, 50000, 20),)
