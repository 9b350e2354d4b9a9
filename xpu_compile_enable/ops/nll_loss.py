"""Per-pixel nll_loss: the stock kernel without reduction, and then an ordinary sum."""

from __future__ import annotations

from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from ..runtime.tensors import working_dtype
from .call import Call
from .samples import Sample, integers, learned, uniform

_NONE, _MEAN = 0, 1  # torch's codes for `reduction`


def _pixel_weights(
    target: Tensor, weight: Tensor | None, ignore_index: int, dtype: torch.dtype
) -> Tensor:
    target = target.long()
    counted = target != ignore_index
    if weight is None:
        return counted
    return weight.flatten().to(dtype)[target * counted].where(counted, 0)


def forward(
    call: Call,
    input: Tensor,
    target: Tensor,
    weight: Tensor | None,
    reduction: int,
    ignore_index: int,
) -> tuple[Tensor, Tensor]:
    """The loss and the total weight, for the reductions "mean" and "sum"."""
    losses, _ = call.stock(input, target, weight, _NONE, ignore_index)
    dtype = working_dtype(input)
    loss = losses.sum(dtype=dtype)
    total_weight = _pixel_weights(target, weight, ignore_index, dtype).sum()
    if reduction == _MEAN:
        loss = loss / total_weight
    return loss.to(input.dtype), total_weight.to(input.dtype)


def backward(
    call: Call,
    grad: Tensor,
    input: Tensor,
    target: Tensor,
    weight: Tensor | None,
    reduction: int,
    ignore_index: int,
    total_weight: Tensor,
) -> Tensor:
    """Call the stock kernel, which is deterministic, but keep it from dividing by a float16 total.

    Such a total overflows at 65,504 pixels, and the whole gradient would become zero.
    """
    if input.dtype == torch.float16 and reduction == _MEAN:
        shares = _pixel_weights(target, weight, ignore_index, torch.float32)
        grad = (shares * (grad.float() / shares.sum())).to(input.dtype).contiguous()
        weight, reduction = None, _NONE
    return call.stock(grad, input, target, weight, reduction, ignore_index, total_weight)


def _scores_and_labels(images: int, classes: int, *sides: int) -> tuple[Tensor, Tensor]:
    return learned(images, classes, *sides), integers(classes, images, *sides)


SAMPLES = (
    Sample(
        "cross_entropy",
        partial(F.cross_entropy, ignore_index=3),
        lambda: _scores_and_labels(2, 16, 17, 21),
    ),
    Sample(
        "nll_loss",
        lambda scores, *rest: F.nll_loss(scores - 1, *rest),
        lambda: (*_scores_and_labels(2, 16, 17, 21), uniform(16).abs()),
    ),
)
BENCHMARKS = (
    Sample("cross_entropy", F.cross_entropy, lambda: _scores_and_labels(8, 21, 520, 520)),
)
