"""Operators that torch writes in terms of others, which it picks by the device or by the strides.

These run above autograd, and call operators that have derivatives.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ..._core.torch_private import find_operator
from .precision import wide, working

_FEW_POINTS = 25  # as in stock: beyond this, distances come from a matrix product
_ALWAYS, _NEVER = 1, 2  # cdist's codes for whether they do


def matmul(a: Tensor, b: Tensor) -> Tensor:
    if not (a.dim() and b.dim()):
        return NotImplemented
    if a.dim() == b.dim() == 1:
        return a.dot(b)
    if b.dim() == 1:
        return matmul(a, b[:, None]).squeeze(-1)
    if a.dim() == 1:
        return matmul(a[None], b).squeeze(-2)
    if b.dim() == 2:
        return _by_rows(a, lambda rows: rows.mm(b))
    a, b = with_one_batch(a, b)
    batch = a.shape[:-2]
    left, right = (x.reshape(batch.numel(), *x.shape[-2:]) for x in (a, b))
    return left.bmm(right).unflatten(0, batch)


def with_one_batch(*matrices: Tensor) -> Sequence[Tensor]:
    """Broadcast all dimensions but the last two."""
    if all(each.shape[:-2] == matrices[0].shape[:-2] for each in matrices[1:]):
        return matrices
    batch = torch.broadcast_tensors(*[each[..., :0, :0] for each in matrices])[0].shape[:-2]
    return [each.expand(*batch, -1, -1) for each in matrices]


def linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    if bias is None or weight.dim() != 2 or bias.dim() > 1 or not x.dim():
        product = x @ weight.t()
        return product if bias is None else product + bias
    return _by_rows(x, lambda rows: torch.addmm(bias, rows, weight.t()))


def _by_rows(x: Tensor, function: Any) -> Tensor:
    if x.dim() == 2:
        return function(x)
    result = function(x.reshape(x.shape[:-1].numel(), x.shape[-1]))
    return result.view(*x.shape[:-1], result.shape[1])


def dropout(x: Tensor, rate: float, is_training: bool) -> Tensor:
    if not (is_training and 0 < rate < 1 and x.numel()):
        return NotImplemented  # nothing is drawn
    return torch.native_dropout(x, rate, True)[0]


def batch_norm(x: Tensor, *options: Any) -> Tensor:
    """The last option says whether cuDNN may serve."""
    return torch.native_batch_norm(x, *options[:-1])[0] if x.numel() else NotImplemented


def rms_norm(x: Tensor, shape: Sequence[int], weight: Tensor | None, eps: float | None) -> Tensor:
    if not shape or x.shape[-len(shape) :] != tuple(shape):
        return NotImplemented
    if weight is not None and weight.shape != tuple(shape):
        return NotImplemented
    values, eps = wide(x), torch.finfo(working(x.dtype)).eps if eps is None else eps
    normal = values * ((values * values).mean([*range(-len(shape), 0)], True) + eps).rsqrt()
    return (normal if weight is None else normal * weight).to(x.dtype)


def weight_norm(direction: Tensor, length: Tensor, dim: int) -> Tensor:
    return direction * (length / torch.norm_except_dim(direction, 2, dim))


def adaptive_pool(rank: int, x: Tensor, size: Sequence[int]) -> Tensor:
    if [*size] == [1] * rank and x.dim() - rank in (1, 2):
        return x.mean([*range(-rank, 0)], keepdim=True)
    return find_operator(f"aten::_adaptive_avg_pool{rank}d")(x, size)


def grid_sample(x: Tensor, *options: Any) -> Tensor:
    return (torch.grid_sampler_2d if x.dim() == 4 else torch.grid_sampler_3d)(x, *options)


def cdist(a: Tensor, b: Tensor, order: float, mode: int | None) -> Tensor:
    """The way depends on `b` alone, so a point of `a` has the same distances in any batch."""
    if min(a.dim(), b.dim()) < 2 or a.shape[-1] != b.shape[-1] or order < 0:
        return NotImplemented
    if order == 2 and mode != _NEVER and (mode == _ALWAYS or b.shape[-2] > _FEW_POINTS):
        squares = (a * a).sum(-1, True) + (b * b).sum(-1, True).mT - a @ b.mT * 2
        is_apart = ~(squares <= 0)  # at no distance, the root's gradient would be infinite
        return squares.where(is_apart, 1).sqrt().where(is_apart, 0)
    return torch.linalg.vector_norm(a[..., None, :] - b[..., None, :, :], order, -1)
