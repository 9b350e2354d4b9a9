"""Batch normalisation, whole and in the steps of SyncBatchNorm."""

from __future__ import annotations

from functools import partial
from typing import Any

from torch import Tensor

from ...runtime.memory import unfilled_anywhere
from ..numerics import sums
from .norms import Maybe, along_normal, inverse_spread, normalised, projected, spread, statistics
from .precision import elementwise, wide
from .reductions import share, times


def _by_channel(x: Tensor) -> tuple[list[int], list[int]]:
    """The dimensions that are reduced, and the shape in which a channel's value spreads."""
    return [0, *range(2, x.dim())], [x.shape[1], *[1] * (x.dim() - 2)]


@elementwise
def _blended(value: Tensor, running: Tensor, kept: Tensor, momentum: Tensor) -> Tensor:
    return running * kept + value * momentum


@elementwise
def _blended_without_bias(variance: Tensor, count: Tensor, fewer: Tensor, *rest: Tensor) -> Tensor:
    return _blended(variance * count / fewer, *rest)


def _follow(
    running: tuple[Maybe, Maybe], mean: Tensor, variance: Tensor, count: Any, momentum: float
) -> None:
    blends = partial(_blended, mean), partial(_blended_without_bias, variance, count, count - 1)
    for tensor, blend in zip(running, blends):
        if tensor is not None:
            tensor.copy_(blend(tensor.flatten(), 1 - momentum, momentum).view(tensor.shape))


@elementwise
def _weighted_inverse_spread(variance: Tensor, eps: Tensor, weight: Tensor) -> Tensor:
    return inverse_spread(variance, eps) * weight


def forward(x: Tensor, weight: Maybe, bias: Maybe, *options: Any) -> tuple[Tensor, ...]:
    running_mean, running_variance, is_training, momentum, eps = options
    for tensor in (weight, bias, running_mean, running_variance):
        if tensor is not None and tensor.numel() != x.shape[1]:
            raise RuntimeError(f"batch_norm has {x.shape[1]} channels, not {tensor.numel()}")
    if is_training:
        mean, variance = (each.flatten() for each in statistics(x, _by_channel(x)[0]))
        if count := x.numel() // max(x.shape[1], 1):
            _follow((running_mean, running_variance), mean, variance, count, momentum)
        scale = inverse_spread(variance, eps)
        return elemt(x, weight, bias, mean, scale, eps), mean, scale
    if running_mean is None or running_variance is None:
        raise RuntimeError("running_mean and running_var must be defined in evaluation mode")
    weights = spread(weight, None, running_variance.shape)[0]
    factor = _weighted_inverse_spread(running_variance, eps, weights)
    nothing = [unfilled_anywhere([0], factor.dtype, x.device) for _ in range(2)]
    return elemt(x, None, bias, running_mean, factor, eps), *nothing


def backward(grad: Tensor, x: Tensor, weight: Maybe, *options: Any) -> tuple[Maybe, ...]:
    running_mean, running_variance, mean, scale, is_training, eps, wanted = options
    dims, shape = _by_channel(x)
    if not is_training:
        mean, scale = running_mean, inverse_spread(running_variance, eps)
    saved = x, mean.reshape(shape), scale.reshape(shape)
    of_weight, of_bias = sums.along(along_normal(*saved, grad), dims), sums.along(grad, dims)
    factor, count = _factor(scale, weight, shape), x.numel() // max(x.shape[1], 1)
    if is_training:
        means = share(of_bias, count), share(of_weight, count)
        of_x = projected(*saved, grad, *means, factor, dtype=x.dtype)
    else:
        of_x = times(grad, factor, dtype=x.dtype)
    dtype = (x if weight is None else weight).dtype
    found = of_x, of_weight.flatten().to(dtype), of_bias.flatten().to(dtype)
    return tuple(gradient if is_wanted else None for gradient, is_wanted in zip(found, wanted))


def _factor(scale: Tensor, weight: Maybe, shape: list[int]) -> Tensor:
    return (scale if weight is None else times(scale, weight.flatten())).reshape(shape)


# The steps of SyncBatchNorm, under torch's names. Between them, the ranks exchange their results.


def stats(x: Tensor, eps: float) -> tuple[Tensor, Tensor]:
    mean, variance = statistics(x, _by_channel(x)[0])
    return mean.flatten(), inverse_spread(variance, eps).flatten()


def gather_stats_with_counts(
    _: Tensor, means: Tensor, scales: Tensor, *options: Any
) -> tuple[Tensor, Tensor]:
    running_mean, running_variance, momentum, eps, counts = options
    counts = counts.to(means.dtype)[:, None]
    count, variances = counts.sum(), (scales**-2 - eps).where(counts > 0, 0)
    mean = (means * counts).sum(0) / count
    variance = ((variances + (means - mean).square()) * counts).sum(0) / count
    _follow((running_mean, running_variance), mean, variance, count, momentum)
    return mean, inverse_spread(variance, eps)


def elemt(
    x: Tensor, weight: Maybe, bias: Maybe, mean: Tensor, scale: Tensor, _eps: float
) -> Tensor:
    shape = _by_channel(x)[1]
    factor, offset = _factor(scale, weight, shape), spread(None, bias, shape)[1]
    return normalised(x, mean.reshape(shape), factor, offset, dtype=x.dtype)


def backward_reduce(
    grad: Tensor, x: Tensor, mean: Tensor, scale: Tensor, weight: Maybe, *_: bool
) -> tuple[Tensor, ...]:
    (dims, shape), grad, dtype = _by_channel(x), wide(grad), (x if weight is None else weight).dtype
    total, along_input = grad.sum(dims), (grad * (wide(x) - mean.view(shape))).sum(dims)
    return total, along_input, (along_input * scale).to(dtype), total.to(dtype, copy=True)


def backward_elemt(
    grad: Tensor, x: Tensor, mean: Tensor, scale: Tensor, weight: Maybe, *totals: Tensor
) -> Tensor:
    shape, (total, along_input, counts) = _by_channel(x)[1], totals
    means = ((each / counts.sum()).view(shape) for each in (total, along_input * scale))
    saved = x, mean.view(shape), scale.view(shape)
    return projected(*saved, grad, *means, _factor(scale, weight, shape), dtype=x.dtype)
