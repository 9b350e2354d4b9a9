"""Sums, means, norms of vectors, scans and softmax."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Optional

import torch
from torch import Tensor

from ..._core.undo import Function
from ..numerics import sums
from .precision import by_rows, elementwise, wide

Dims = Optional[Sequence[int]]
Dtype = Optional[torch.dtype]


def _dims(x: Tensor, dims: Dims) -> list[int]:
    """The dimensions to reduce, counted from the first. None, or none at all, means all of them."""
    rank = max(x.dim(), 1)
    for dim in dims or ():
        if not -rank <= dim < rank:
            raise IndexError(f"Dimension out of range (expected {-rank} to {rank - 1}, got {dim})")
    found = [dim % rank for dim in dims or range(rank)]
    if len(set(found)) < len(found):
        raise RuntimeError(f"a dim appears multiple times in the list of dims: {dims}")
    return found if x.dim() else []


def _count(x: Tensor, dims: Sequence[int]) -> int:
    return math.prod(x.shape[dim] for dim in dims)


def _finished(result: Tensor, dims: Sequence[int], keepdim: bool, dtype: torch.dtype) -> Tensor:
    kept = [size for dim, size in enumerate(result.shape) if keepdim or dim not in dims]
    return result.to(dtype).reshape(kept).contiguous()


def _given_as(x: Tensor, dtype: Dtype) -> Tensor:
    return x if dtype is None else x.to(dtype)


def total(x: Tensor, dims: Dims = None, keepdim: bool = False, dtype: Dtype = None) -> Tensor:
    x, along = _given_as(x, dtype), _dims(x, dims)
    if not (x.is_floating_point() or x.is_complex()):
        return x.sum(along, keepdim, dtype=dtype)
    if x.is_complex():
        return torch.complex(total(x.real, dims, keepdim), total(x.imag, dims, keepdim))
    return _finished(sums.along(x, along), along, keepdim, x.dtype)


def total_of_numbers(x: Tensor, dims: Dims, keepdim: bool, dtype: Dtype) -> Tensor:
    return total(x.masked_fill(x.isnan(), 0), dims, keepdim, dtype)


def mean(x: Tensor, dims: Dims = None, keepdim: bool = False, dtype: Dtype = None) -> Tensor:
    x, along = _given_as(x, dtype), _dims(x, dims)
    if not x.is_floating_point():
        return NotImplemented
    return _finished(sums.mean_along(x, along), along, keepdim, x.dtype)


@elementwise
def squared_distance(x: Tensor, centre: Tensor) -> Tensor:
    distance = x - centre
    return distance * distance


times = elementwise(torch.mul)


def of_everything(reduction: Function) -> Function:
    """The overload whose only option is the dtype."""
    return lambda x, dtype: reduction(x, None, False, dtype)


def spread(finish: Function, *, with_mean: bool) -> Function:
    """`var` or `std`, or the form of either that gives the mean too."""

    def operator(x: Tensor, dims: Dims, correction: float | None, keepdim: bool) -> object:
        if not x.is_floating_point():
            return NotImplemented
        along = _dims(x, dims)
        centre = sums.mean_along(x, along)
        freedom = max(_count(x, along) - (1 if correction is None else correction), 0)
        variance = sums.along(squared_distance(x, centre), along) / freedom
        results = [_finished(each, along, keepdim, x.dtype) for each in (finish(variance), centre)]
        return tuple(results) if with_mean else results[0]

    return operator


def vector_norm(x: Tensor, order: float, dims: Dims, keepdim: bool, dtype: Dtype) -> Tensor:
    x, along = _given_as(x, dtype), _dims(x, dims)
    x = x.abs() if x.is_complex() else x
    if not x.is_floating_point() or (not _count(x, along) and not 0 <= order < math.inf):
        return NotImplemented
    values = wide(x)
    if math.isinf(order):
        result = (torch.amax if order > 0 else torch.amin)(values.abs(), along, keepdim=True)
    elif order == 0:
        result = (values != 0).sum(along, keepdim=True)
    elif order == 2:
        result = sums.along(values * values, along).sqrt()
    else:
        result = sums.along(values.abs() ** order, along) ** (1 / order)
    return _finished(result, along, keepdim, x.dtype)


def norm(
    x: Tensor, order: float | None, dims: Dims = None, keepdim: bool = False, dtype: Dtype = None
) -> Tensor:
    return vector_norm(x, 2 if order is None else order, dims, keepdim, dtype)


def distance(a: Tensor, b: Tensor, order: float) -> Tensor:
    return norm(a - b, order)


def trace(x: Tensor) -> Tensor:
    return total(x.diagonal()) if x.dim() == 2 else NotImplemented


def logsumexp(x: Tensor, dims: Dims, keepdim: bool) -> Tensor:
    x, along = _inexact(x), _dims(x, dims)
    values = wide(x)
    top = values.amax(along, keepdim=True) if x.numel() else sums.along(values, along)
    top = top.masked_fill(top.isinf(), 0)
    return _finished(sums.along((values - top).exp(), along).log() + top, along, keepdim, x.dtype)


def _inexact(x: Tensor) -> Tensor:
    return x if x.is_floating_point() or x.is_complex() else x.to(torch.get_default_dtype())


def scan(combine: Function) -> Function:
    """A running result. Each round doubles how many earlier elements an element takes in."""

    def operator(x: Tensor, dim: int, dtype: Dtype = None) -> Tensor:
        x, along = _given_as(x, dtype), _dims(x, [dim])
        running = wide(x) if x.is_floating_point() or x.is_complex() else x
        running, length = running.clone(memory_format=torch.contiguous_format), _count(x, along)
        for reach in (2**step for step in range(max(length - 1, 0).bit_length())):
            earlier, later = (running.narrow(dim, start, length - reach) for start in (0, reach))
            later.copy_(combine(earlier, later))
        return running.to(x.dtype)

    return operator


def product(x: Tensor, dim: int | None, keepdim: bool, dtype: Dtype) -> Tensor:
    if dim is None:
        return product(x.flatten(), 0, False, dtype)
    x, along = _given_as(x, dtype), _dims(x, [dim])
    if not x.numel():
        return x.sum(dim, keepdim, dtype=x.dtype).fill_(1)
    running = scan(torch.mul)(x, dim)
    return _finished(running.narrow(dim, -1, 1) if along else running, along, keepdim, x.dtype)


@elementwise
def weight(x: Tensor, top: Tensor) -> Tensor:
    return (x - top).exp()


@elementwise
def _log_share(x: Tensor, top: Tensor, log_total: Tensor) -> Tensor:
    return (x - top) - log_total


share = elementwise(torch.div)


def _weights(x: Tensor, dims: Sequence[int]) -> tuple[Tensor, Tensor, Tensor]:
    """The largest values, each element's weight beside that, and the total weights."""
    top = x.amax([*dims], keepdim=True) if x.numel() else x
    weights = weight(x, top)
    return top, weights, sums.along(weights, dims)


@by_rows
def _softmax(x: Tensor, dims: Sequence[int], dtype: torch.dtype) -> tuple[Tensor]:
    return (share(*_weights(x, dims)[1:], dtype=dtype),)


@by_rows
def _log_softmax(x: Tensor, dims: Sequence[int], dtype: torch.dtype) -> tuple[Tensor]:
    top, _, total = _weights(x, dims)
    return (_log_share(x, top, total.log(), dtype=dtype),)


def softmax(x: Tensor, dim: int, to_float32: bool) -> Tensor:
    dtype = torch.float32 if to_float32 else x.dtype
    return _softmax(x.contiguous(), dims=_dims(x, [dim]), dtype=dtype)[0]


def log_softmax(x: Tensor, dim: int, to_float32: bool) -> Tensor:
    dtype = torch.float32 if to_float32 else x.dtype
    return _log_softmax(x.contiguous(), dims=_dims(x, [dim]), dtype=dtype)[0]


def softmax_or_zeros(x: Tensor, dim: int, dtype: Dtype) -> Tensor:
    """Attention's softmax, in which a row that is wholly masked has no weights."""
    is_masked = x.isneginf().all(dim, keepdim=True)
    return softmax(_given_as(x, dtype), dim, False).masked_fill(is_masked, 0)


@elementwise
def _of_softmax(output: Tensor, grad: Tensor, expected: Tensor) -> Tensor:
    return output * (grad - expected)


@elementwise
def _of_log_softmax(output: Tensor, grad: Tensor, total: Tensor) -> Tensor:
    return grad - output.exp() * total


@by_rows
def _softmax_backward(
    output: Tensor, grad: Tensor, dims: Sequence[int], dtype: torch.dtype
) -> tuple[Tensor]:
    return (_of_softmax(output, grad, sums.along(times(output, grad), dims), dtype=dtype),)


@by_rows
def _log_softmax_backward(
    output: Tensor, grad: Tensor, dims: Sequence[int], dtype: torch.dtype
) -> tuple[Tensor]:
    return (_of_log_softmax(output, grad, sums.along(grad, dims), dtype=dtype),)


def softmax_backward(grad: Tensor, output: Tensor, dim: int, dtype: torch.dtype) -> Tensor:
    return _softmax_backward(output.contiguous(), grad, dims=_dims(grad, [dim]), dtype=dtype)[0]


def log_softmax_backward(grad: Tensor, output: Tensor, dim: int, dtype: torch.dtype) -> Tensor:
    return _log_softmax_backward(output.contiguous(), grad, dims=_dims(grad, [dim]), dtype=dtype)[0]


def logcumsumexp(x: Tensor, dim: int) -> Tensor:
    return scan(torch.logaddexp)(x, dim) if x.is_floating_point() else NotImplemented
