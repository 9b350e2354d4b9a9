"""Products of matrices and vectors.

A long sum is exact in bytes, and its error is relative to the largest elements of its two rows. A
short sum, as in a transform of coordinates, may mix very different sizes. So it is added in order.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from ...primitives import products
from ...primitives.products import MATRICES, Arrangement
from ...runtime.tensors import slices
from ..routes import route_for
from ..suspension import suspended
from .precision import elementwise, wide, widened, working

_SHORT = 16  # terms
_TERMS_AT_ONCE = 2**22  # in float64


def contract(
    left: Tensor, right: Tensor, of_left: Arrangement, of_right: Arrangement, in_order: bool = False
) -> Tensor:
    """[groups, left rows, right rows] in the working dtype: the sums of the rows' products."""
    a, b, dtype = of_left.view(left), of_right.view(right), working(left.dtype)
    rows, columns = (view.shape[1 : -of_left.term_dims].numel() for view in (a, b))
    terms = a.shape[-of_left.term_dims :]
    if not (a.numel() and b.numel()):
        return left.new_zeros(len(a), rows, columns, dtype=dtype)
    if in_order or terms.numel() <= _SHORT:
        a, b = of_left.view(wide(left)), of_right.view(wide(right))
        return _in_order(a, b.reshape(len(b), columns, *terms), terms).reshape(-1, rows, columns)
    if dtype == torch.float64:
        return _term_by_term(a.reshape(len(a), rows, 1, -1), b.reshape(len(b), 1, columns, -1))
    with suspended():
        return products.multiply(left, right, of_left, of_right, route_for(left))


def _in_order(a: Tensor, b: Tensor, terms: torch.Size) -> Tensor:
    spread = len(b), *[1] * (a.dim() - len(terms) - 1), -1
    with suspended():
        places: Iterable[Any] = ((..., *term) for term in itertools.product(*map(range, terms)))
        steps = (a[term].unsqueeze(-1) * b[term].view(spread) for term in places)
        total = next(steps)
        for step in steps:
            total += step
        return total


def _term_by_term(a: Tensor, b: Tensor) -> Tensor:
    parts = slices(a.shape[1], _TERMS_AT_ONCE // b.numel())
    return torch.cat([(a[:, rows] * b).sum(3) for rows in parts], 1)


def matrices(a: Tensor, b: Tensor) -> Tensor:
    """The product of two batches of matrices, in the working dtype."""
    return contract(a, b.mT, MATRICES, MATRICES).contiguous()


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
    return matrices(a, b).to(a.dtype) if _fit(a, b, 3) else NotImplemented


def mm(a: Tensor, b: Tensor) -> Tensor:
    return matrices(a[None], b[None])[0].to(a.dtype) if _fit(a, b, 2) else NotImplemented


def mv(a: Tensor, b: Tensor) -> Tensor:
    return a.mm(b[:, None])[:, 0] if b.dim() == 1 else NotImplemented


def dot(a: Tensor, b: Tensor) -> Tensor:
    fits = a.dim() == 1 and a.shape == b.shape and a.dtype == b.dtype
    return (wide(a) * wide(b)).sum().to(a.dtype) if fits else NotImplemented


def baddbmm(start: Tensor, a: Tensor, b: Tensor, *factors: Any) -> Tensor:
    fits = _fit(a, b, 3) and start.dtype == a.dtype
    return _plus(start, matrices(a, b), *factors) if fits else NotImplemented


def addmm(start: Tensor, a: Tensor, b: Tensor, *factors: Any) -> Tensor:
    fits = _fit(a, b, 2) and start.dtype == a.dtype
    return _plus(start, matrices(a[None], b[None])[0], *factors) if fits else NotImplemented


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
