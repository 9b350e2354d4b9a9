"""Layer and group normalisation. Their statistics are float32 even for half precision."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Optional

import torch
from torch import Tensor

from ...runtime.tensors import laid_out_as
from ..numerics import sums
from .precision import by_rows, elementwise
from .reductions import squared_distance, times

Maybe = Optional[Tensor]

_NO_WEIGHT, _NO_BIAS = 1.0, -0.0  # these leave every value as it is, even a negative zero


@elementwise
def normalised(x: Tensor, mean: Tensor, scale: Tensor, bias: Tensor) -> Tensor:
    return (x - mean) * scale + bias


@elementwise
def _normalised_and_weighted(
    x: Tensor, mean: Tensor, scale: Tensor, weight: Tensor, bias: Tensor
) -> Tensor:
    return (x - mean) * scale * weight + bias


@elementwise
def inverse_spread(variance: Tensor, eps: Tensor) -> Tensor:
    return (variance + eps).rsqrt()


@elementwise
def along_normal(x: Tensor, mean: Tensor, scale: Tensor, grad: Tensor) -> Tensor:
    return (x - mean) * scale * grad


@elementwise
def projected(
    x: Tensor,
    mean: Tensor,
    scale: Tensor,
    grad: Tensor,
    level: Tensor,
    slope: Tensor,
    factor: Tensor,
) -> Tensor:
    """The gradient, less its parts that a change of the mean and of the spread would undo."""
    return (grad - level - (x - mean) * scale * slope) * factor


def spread(weight: Maybe, bias: Maybe, shape: Sequence[int]) -> tuple[Any, Any]:
    return (
        _NO_WEIGHT if weight is None else weight.reshape(shape),
        _NO_BIAS if bias is None else bias.reshape(shape),
    )


def statistics(x: Tensor, dims: Sequence[int]) -> tuple[Tensor, Tensor]:
    """The mean and the variance."""
    mean = sums.mean_along(x, dims)
    return mean, sums.mean_along(squared_distance(x, mean), dims)


@by_rows
def _norm(
    x: Tensor, eps: Any, weight: Any, bias: Any, dims: Sequence[int], dtype: torch.dtype
) -> tuple[Tensor, ...]:
    mean, variance = statistics(x, dims)
    scale = inverse_spread(variance, eps)
    return _normalised_and_weighted(x, mean, scale, weight, bias, dtype=dtype), mean, scale


@by_rows
def _norm_backward(x: Tensor, mean: Tensor, scale: Tensor, *rest: Any) -> tuple[Tensor]:
    grad, weight, dims, dtype = rest
    weighted = times(grad, weight)
    terms = weighted, along_normal(x, mean, scale, weighted)
    level, slope = (sums.mean_along(each, dims) for each in terms)
    return (projected(x, mean, scale, weighted, level, slope, scale, dtype=dtype),)


def _backward(
    grad: Tensor,
    x: Tensor,
    saved: tuple[Tensor, Tensor],
    weight: Any,
    dims: tuple[Sequence[int], Sequence[int]],
    like: Tensor,
    wanted: Sequence[bool],
) -> list[Any]:
    """`dims` are those of the statistics, and those that the weight, shaped as `like`, lacks."""
    found: list[Maybe] = [None] * 3
    if wanted[0]:
        (found[0],) = _norm_backward(x, *saved, grad, weight, dims=dims[0], dtype=x.dtype)
    for place in (1, 2):
        if wanted[place]:
            total = sums.along(along_normal(x, *saved, grad) if place == 1 else grad, dims[1])
            found[place] = total.reshape(like.shape).to(like.dtype)
    return found


def _all_have(shape: Sequence[int], *tensors: Maybe) -> bool:
    return all(tensor is None or list(tensor.shape) == list(shape) for tensor in tensors)


def layer_norm(x: Tensor, shape: Sequence[int], weight: Maybe, bias: Maybe, eps: float) -> Any:
    first = x.dim() - len(shape)
    if not (shape and list(x.shape[first:]) == list(shape) and _all_have(shape, weight, bias)):
        return NotImplemented
    affine = spread(weight, bias, shape)
    return _norm(x.contiguous(), eps, *affine, dims=range(first, x.dim()), dtype=x.dtype)


def layer_norm_backward(grad: Tensor, x: Tensor, shape: Sequence[int], *rest: Any) -> Any:
    (mean, scale, weight, bias, wanted), first = rest, x.dim() - len(shape)
    like = next((tensor for tensor in (weight, bias) if tensor is not None), x)
    dims, factor = (range(first, x.dim()), range(first)), spread(weight, None, shape)[0]
    return (*_backward(grad, x.contiguous(), (mean, scale), factor, dims, like, wanted),)


def group_norm(x: Tensor, weight: Maybe, bias: Maybe, *options: Any) -> tuple[Tensor, ...]:
    images, channels, pixels, groups, eps = options
    shape = images, groups, channels // groups, pixels
    affine = spread(weight, bias, (*shape[1:3], 1))
    output, *saved = _norm(x.reshape(shape), eps, *affine, dims=(2, 3), dtype=x.dtype)
    return laid_out_as(x, output), *[each.reshape(images, groups).contiguous() for each in saved]


def group_norm_backward(
    grad: Tensor, x: Tensor, mean: Tensor, scale: Tensor, weight: Maybe, *options: Any
) -> tuple[Maybe, ...]:
    images, channels, pixels, groups, wanted = options
    shape = images, groups, channels // groups, pixels
    saved = mean[:, :, None, None], scale[:, :, None, None]
    factor = spread(weight, None, (*shape[1:3], 1))[0]
    like, dims = x.new_empty(channels) if weight is None else weight, ((2, 3), (0, 3))
    of_x, *others = _backward(
        grad.reshape(shape), x.reshape(shape), saved, factor, dims, like, wanted
    )
    return None if of_x is None else laid_out_as(x, of_x), *others
