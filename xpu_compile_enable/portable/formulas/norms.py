"""Layer and group normalisation. Their statistics are float32 even for half precision."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Optional

import torch
from torch import Tensor

from ..numerics import sums
from .precision import elementwise
from .reductions import mean_along, squared_distance, times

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
def projected(normal: Tensor, grad: Tensor, level: Tensor, slope: Tensor, scale: Tensor) -> Tensor:
    """The gradient, less its parts that a change of the mean and of the spread would undo."""
    return (grad - level - normal * slope) * scale


def spread(weight: Maybe, bias: Maybe, shape: Sequence[int]) -> tuple[Any, Any]:
    return (
        _NO_WEIGHT if weight is None else weight.reshape(shape),
        _NO_BIAS if bias is None else bias.reshape(shape),
    )


def statistics(x: Tensor, dims: Sequence[int]) -> tuple[Tensor, Tensor]:
    """The mean and the variance."""
    mean = mean_along(x, dims)
    return mean, mean_along(squared_distance(x, mean), dims)


def _forward(x: Tensor, dims: Sequence[int], eps: float, *affine: Any) -> tuple[Tensor, ...]:
    mean, variance = statistics(x, dims)
    scale = inverse_spread(variance, eps)
    return _normalised_and_weighted(x, mean, scale, *affine, dtype=x.dtype), mean, scale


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
    normal = normalised(x, *saved, _NO_BIAS)
    found: list[Maybe] = [None] * 3
    if wanted[0]:
        weighted = times(grad, weight)
        means = (mean_along(terms, dims[0]) for terms in (weighted, times(normal, weighted)))
        found[0] = projected(normal, weighted, *means, saved[1], dtype=x.dtype)
    for place in (1, 2):
        if wanted[place]:
            total = sums.along(times(normal, grad) if place == 1 else grad, dims[1])
            found[place] = total.reshape(like.shape).to(like.dtype)
    return found


def _all_have(shape: Sequence[int], *tensors: Maybe) -> bool:
    return all(tensor is None or list(tensor.shape) == list(shape) for tensor in tensors)


def layer_norm(x: Tensor, shape: Sequence[int], weight: Maybe, bias: Maybe, eps: float) -> Any:
    first = x.dim() - len(shape)
    if not (shape and list(x.shape[first:]) == list(shape) and _all_have(shape, weight, bias)):
        return NotImplemented
    return _forward(x.contiguous(), range(first, x.dim()), eps, *spread(weight, bias, shape))


def layer_norm_backward(grad: Tensor, x: Tensor, shape: Sequence[int], *rest: Any) -> Any:
    (mean, scale, weight, bias, wanted), first = rest, x.dim() - len(shape)
    like = next((tensor for tensor in (weight, bias) if tensor is not None), x)
    dims, factor = (range(first, x.dim()), range(first)), spread(weight, None, shape)[0]
    return (*_backward(grad, x.contiguous(), (mean, scale), factor, dims, like, wanted),)


def group_norm(x: Tensor, weight: Maybe, bias: Maybe, *options: Any) -> tuple[Tensor, ...]:
    images, channels, pixels, groups, eps = options
    shape = images, groups, channels // groups, pixels
    output, *saved = _forward(
        x.reshape(shape), (2, 3), eps, *spread(weight, bias, (*shape[1:3], 1))
    )
    return _laid_out_as(x, output), *[each.reshape(images, groups).contiguous() for each in saved]


def group_norm_backward(
    grad: Tensor, x: Tensor, mean: Tensor, scale: Tensor, weight: Maybe, *options: Any
) -> tuple[Maybe, ...]:
    images, channels, pixels, groups, wanted = options
    shape = images, groups, channels // groups, pixels
    saved, factor = (
        (mean[:, :, None, None], scale[:, :, None, None]),
        spread(weight, None, (*shape[1:3], 1))[0],
    )
    like, dims = x.new_empty(channels) if weight is None else weight, ((2, 3), (0, 3))
    of_x, *others = _backward(
        grad.reshape(shape), x.reshape(shape), saved, factor, dims, like, wanted
    )
    return None if of_x is None else _laid_out_as(x, of_x), *others


def _laid_out_as(x: Tensor, values: Tensor) -> Tensor:
    values = values.reshape(x.shape)
    return values if values.stride() == x.stride() else torch.empty_like(x).copy_(values)
