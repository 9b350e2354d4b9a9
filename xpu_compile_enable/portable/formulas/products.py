"""Products of matrices and vectors.

A long sum is exact in bytes, and its error is relative to the largest elements of its two rows. A
short sum, as in a transform of coordinates, may mix very different sizes. So it is added in order.
"""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from ...primitives import products
from ...primitives.products import Sliding
from ...primitives.products.patches import Patches
from ...runtime.memory import unfilled_anywhere
from ...runtime.tensors import slices
from ..routes import route_for
from ..suspension import suspended
from .precision import elementwise, wide, widened, working

_SHORT = 16  # terms
_TERMS_AT_ONCE = 2**22  # in float64


def contract(
    left: Tensor,
    right: Tensor,
    bias: Tensor | None,
    result: Tensor,
    sliding: Sliding,
    in_order: bool = False,
) -> Tensor:
    """Write the sums to `result`. `primitives.products` says how the tensors are arranged."""
    dtype, bias = working(left.dtype), None if bias is None else bias.contiguous()
    if result.numel() and left.numel() and right.numel():
        in_order = in_order or right.shape[2:].numel() <= _SHORT
        if in_order or dtype != torch.float64:
            multiply = products.in_order if in_order else products.in_bytes
            with suspended():
                return multiply(left, right, bias, result, sliding, route_for(left))
        _term_by_term(left, right, result, Patches.of(sliding, right, result))
    else:
        result.zero_()
    if bias is not None:
        result.movedim((0, 2), (-2, -1)).add_(bias)
    return result


def _term_by_term(left: Tensor, right: Tensor, result: Tensor, patches: Patches) -> None:
    b = right.flatten(2)[:, None]
    a = patches.view(patches.padded(left)).reshape(len(b), -1, 1, b.shape[3])
    parts = [(a[:, rows] * b).sum(3) for rows in slices(a.shape[1], _TERMS_AT_ONCE // b.numel())]
    result.movedim(2, -1).copy_(torch.cat(parts, 1).view_as(result.movedim(2, -1)))


def matrices(
    a: Tensor, b: Tensor, dtype: torch.dtype | None = None, bias: Tensor | None = None
) -> Tensor:
    """The product of two batches of matrices, by default in the working dtype."""
    shape = *a.shape[:2], b.shape[2]
    result = unfilled_anywhere(shape, dtype or working(a.dtype), a.device)
    return contract(a, b.mT, bias, result, Sliding())


def _fit(a: Tensor, b: Tensor, dims: int) -> bool:
    has_dims = a.dim() == b.dim() == dims and a.dtype == b.dtype and a.device == b.device
    return has_dims and a.shape[:-2] == b.shape[:-2] and a.shape[-1] == b.shape[-2]


def _plus(start: Tensor, product: Tensor, beta: float, alpha: float) -> Tensor:
    """As in BLAS, `start` is not read if `beta` is zero."""
    start.expand_as(product)  # it raises if `start` does not fit
    if not beta:
        return _scaled(product, alpha, dtype=start.dtype)
    return _scaled_sum(product, alpha, start, beta, dtype=start.dtype)


@elementwise
def _scaled(product: Tensor, alpha: Tensor) -> Tensor:
    return product * alpha


@elementwise
def _scaled_sum(product: Tensor, alpha: Tensor, start: Tensor, beta: Tensor) -> Tensor:
    return product * alpha + start * beta


def bmm(a: Tensor, b: Tensor) -> Tensor:
    return matrices(a, b, a.dtype) if _fit(a, b, 3) else NotImplemented


def mm(a: Tensor, b: Tensor) -> Tensor:
    return matrices(a[None], b[None], a.dtype)[0] if _fit(a, b, 2) else NotImplemented


def mv(a: Tensor, b: Tensor) -> Tensor:
    return a.mm(b[:, None])[:, 0] if b.dim() == 1 else NotImplemented


def dot(a: Tensor, b: Tensor) -> Tensor:
    fits = a.dim() == 1 and a.shape == b.shape and a.dtype == b.dtype
    return (wide(a) * wide(b)).sum().to(a.dtype) if fits else NotImplemented


def baddbmm(start: Tensor, a: Tensor, b: Tensor, *factors: Any) -> Tensor:
    fits = _fit(a, b, 3) and start.dtype == a.dtype
    return _plus(start, matrices(a, b), *factors) if fits else NotImplemented


def addmm(start: Tensor, a: Tensor, b: Tensor, *factors: Any) -> Tensor:
    if not (_fit(a, b, 2) and start.dtype == a.dtype):
        return NotImplemented
    if factors == (1, 1) and start.shape == b.shape[1:] and start.device == a.device:
        return matrices(a[None], b[None], a.dtype, start[None])[0]
    return _plus(start, matrices(a[None], b[None])[0], *factors)


def addmv(start: Tensor, a: Tensor, b: Tensor, *factors: Any) -> Tensor:
    if b.dim() != 1 or not _fit(a, b[:, None], 2) or start.dtype != a.dtype:
        return NotImplemented
    return _plus(start, matrices(a[None], b[None, :, None])[0, :, 0], *factors)


def addbmm(start: Tensor, a: Tensor, b: Tensor, *factors: Any) -> Tensor:
    if not _fit(a, b, 3):
        return NotImplemented
    return addmm(start, a.transpose(0, 1).flatten(1), b.flatten(0, 1), *factors)


def addr(start: Tensor, a: Tensor, b: Tensor, *factors: Any) -> Tensor:
    return _plus(start, wide(a).outer(wide(b)), *factors)


@widened
def cross(a: Tensor, b: Tensor, dim: int) -> Tensor:
    if a.dim() != b.dim() or not a.shape[dim] == b.shape[dim] == 3:
        return NotImplemented
    return a.roll(-1, dim) * b.roll(1, dim) - a.roll(1, dim) * b.roll(-1, dim)
