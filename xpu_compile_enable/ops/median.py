"""median, nanmedian and kthvalue along a dimension, with the index that a stable sort gives."""

from __future__ import annotations

from functools import partial

import torch
from torch import Tensor

from ..primitives import selection
from .call import Call
from .samples import Sample, of_shape, without_ties

Pair = tuple[Tensor, Tensor]


def _select(
    rule: selection.Rule, call: Call, input: Tensor, dim: int, keepdim: bool, k: int = 1
) -> Pair:
    if not (input.numel() and -input.dim() <= dim < input.dim() and 1 <= k <= input.shape[dim]):
        return NotImplemented
    if input.dtype not in selection.DTYPES:
        return NotImplemented
    dim %= input.dim()
    before, after = input.shape[:dim], input.shape[dim + 1 :]
    lines = input.reshape(before.numel(), input.shape[dim], after.numel())
    values, indices = selection.select(lines, rule, k - 1, call.route)
    shape = (*before, *[1] * keepdim, *after)
    return values.view(shape), indices.view(shape)


median = partial(_select, selection.Rule.MEDIAN)
nanmedian = partial(_select, selection.Rule.MEDIAN_OF_NUMBERS)


def kthvalue(call: Call, input: Tensor, k: int, dim: int, keepdim: bool) -> Pair:
    return _select(selection.Rule.RANK, call, input, dim, keepdim, k)


SAMPLES = (
    Sample("median", lambda x: x.median(1).values, of_shape(3, 200, 5)),
    Sample(
        "nanmedian", lambda x: x.where(x > -0.5, torch.nan).nanmedian(1).values, of_shape(7, 40)
    ),
    Sample("kthvalue", lambda x: x.kthvalue(7).values, without_ties(3, 41)),
)
BENCHMARKS = (
    Sample("median", lambda x: x.median(1).values, of_shape(64, 4096)),
    Sample("median of 9", lambda x: x.median(1).values, of_shape(24, 9, 256 * 256)),
)
