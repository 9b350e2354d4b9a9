"""What both routes of attention agree on: the options, the statistics, dropout and layouts.

The query is [batch, heads, queries, width]. The key and the value may have fewer heads, each of
which serves a group of the query's. A mask has four dimensions too, and any of them may be 1.

The forward leaves *statistics*, [planes, batch, heads, queries], from which the backward rebuilds
the weights as 2 ** ((score - shift) * LOG2_E - log_total). Plane 0 is log_total. The shift is zero,
except with an additive mask: then plane 1 holds each row's largest score. A row that is masked with
the lowest float would otherwise lose its log_total to rounding. A row with no key has zeros.

Dropout takes *draws*, a line of random int32 values for each head's queries and keys. A weight is
kept if the product of its query's and its key's draw, both made odd, is at least a threshold. The
product wraps around, and multiplying by an odd number permutes the int32 values. So the weights of
any one row or column are dropped independently, and any tile can work out its own part.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import torch
from torch import Tensor

from ...runtime.memory import unfilled_anywhere

LOG2_E = math.log2(math.e)
LINE = 16  # lines of numbers are padded to a multiple of this, so that kernels load whole vectors


class Options(NamedTuple):
    scale: float
    causal: bool
    dropout: float  # below one
    heads_inner: bool  # results lie in memory as [batch, rows, heads, width]

    @property
    def threshold(self) -> int:
        return int(self.dropout * 2**32) - 2**31

    @property
    def boost(self) -> float:
        """The factor on the weights that dropout keeps."""
        return 1 / (1 - self.dropout)


def aligned(count: int) -> int:
    return (count + LINE - 1) // LINE * LINE


def draw(query: Tensor, key: Tensor) -> Tensor:
    """From the device's generator, by an operator that checkpointing and captured graphs know."""
    shape = (*query.shape[:2], aligned(query.shape[2]) + aligned(key.shape[2]))
    return torch.randint(-(2**31), 2**31 - 1, shape, dtype=torch.int32, device=query.device)


def is_additive(mask: Tensor | None) -> bool:
    return mask is not None and mask.dtype != torch.bool


def statistics_shape(query: Tensor, mask: Tensor | None) -> tuple[int, ...]:
    return (2 if is_additive(mask) else 1, *query.shape[:3])


def new_result(like: Tensor, width: int, options: Options) -> Tensor:
    """An output or a gradient, with the batch, heads and rows of `like`."""
    batch, heads, rows, _ = like.shape
    if not options.heads_inner:
        return unfilled_anywhere((batch, heads, rows, width), like.dtype, like.device)
    result = unfilled_anywhere((batch, rows, heads, width), like.dtype, like.device)
    return result.transpose(1, 2).detach()  # so that it is no view, as with a plan
