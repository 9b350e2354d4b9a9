"""Layer, group and batch normalisation. Their statistics are float32 even for half precision."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Optional

import torch
from torch import Tensor

from ..numerics import sums
from .precision import wide
from .reductions import mean_along

Maybe = Optional[Tensor]


def _statistics(x: Tensor, dims: Sequence[int]) -> tuple[Tensor, Tensor, Tensor]:
    """The centred values, the mean and the variance."""
    mean = mean_along(x, dims)
    centred = x - mean
    return centred, mean, mean_along(centred * centred, dims)


def _affine(x: Tensor, weight: Maybe, bias: Maybe, shape: Sequence[int]) -> Tensor:
    x = x if weight is None else x * wide(weight).reshape(shape)
    return x if bias is None else x + wide(bias).reshape(shape)


def _input_gradient(grad: Tensor, normal: Tensor, scale: Tensor, dims: Sequence[int]) -> Tensor:
    """`grad` is that of `normal`, the normalised input."""
    return (grad - mean_along(grad, dims) - normal * mean_along(grad * normal, dims)) * scale


def _gradients(
    of_input: Maybe,
    grad: Tensor,
    normal: Tensor,
    dims: Sequence[int],
    like: Tensor,
    wanted: Sequence[bool],
) -> tuple[Maybe, ...]:
    """Add the gradients of the weight and the bias, which are sums along `dims` shaped as `like`."""

    def summed(terms: Tensor) -> Tensor:
        return sums.along(terms, dims).reshape(like.shape).to(like.dtype)

    return of_input, summed(grad * normal) if wanted[1] else None, summed(grad) if wanted[2] else None


def _all_have(shape: Sequence[int], *tensors: Maybe) -> bool:
    return all(tensor is None or list(tensor.shape) == list(shape) for tensor in tensors)


def layer_norm(x: Tensor, shape: Sequence[int], weight: Maybe, bias: Maybe, eps: float) -> Any:
    first = x.dim() - len(shape)
    if not (shape and list(x.shape[first:]) == list(shape) and _all_have(shape, weight, bias)):
        return NotImplemented
    centred, mean, variance = _statistics(wide(x).contiguous(), range(first, x.dim()))
    scale = (variance + eps).rsqrt()
    return _affine(centred * scale, weight, bias, shape).to(x.dtype), mean, scale


def layer_norm_backward(
    grad: Tensor,
    x: Tensor,
    shape: Sequence[int],
    mean: Tensor,
    scale: Tensor,
    weight: Maybe,
    bias: Maybe,
    wanted: Sequence[bool],
) -> tuple[Maybe, ...]:
    first, grad, of_input = x.dim() - len(shape), wide(grad), None
    normal = (wide(x) - mean) * scale
    if wanted[0]:
        weighted = _affine(grad, weight, None, shape)
        of_input = _input_gradient(weighted, normal, scale, range(first, x.dim()))
        of_input = of_input.to(x.dtype).contiguous()
    like = next((tensor for tensor in (weight, bias) if tensor is not None), x)
    return _gradients(of_input, grad, normal, range(first), like, wanted)


def group_norm(x: Tensor, weight: Maybe, bias: Maybe, *options: Any) -> tuple[Tensor, ...]:
    images, channels, pixels, groups, eps = options
    grouped = wide(x).reshape(images, groups, channels // groups, pixels)
    centred, mean, variance = _statistics(grouped, (2, 3))
    scale = (variance + eps).rsqrt()
    output = _affine(centred * scale, weight, bias, (groups, channels // groups, 1))
    output = torch.empty_like(x).copy_(output.reshape(x.shape))
    return output, mean.view(images, groups), scale.view(images, groups)


def group_norm_backward(
    grad: Tensor, x: Tensor, mean: Tensor, scale: Tensor, weight: Maybe, *options: Any
) -> tuple[Maybe, ...]:
    images, channels, pixels, groups, wanted = options
    shape = images, groups, channels // groups, pixels
    grad, scale, of_input = wide(grad).reshape(shape), scale[:, :, None, None], None
    normal = (wide(x).reshape(shape) - mean[:, :, None, None]) * scale
    if wanted[0]:
        weighted = _affine(grad, weight, None, (*shape[1:3], 1))
        of_input = _input_gradient(weighted, normal, scale, (2, 3)).reshape(x.shape)
        of_input = torch.empty_like(x).copy_(of_input)
    like = x.new_empty(channels) if weight is None else weight
    return _gradients(of_input, grad, normal, (0, 3), like, wanted)


def _by_channel(x: Tensor) -> tuple[list[int], list[int]]:
    """The dimensions that batch norm reduces, and the shape in which a channel's value spreads."""
    return [0, *range(2, x.dim())], [x.shape[1], *[1] * (x.dim() - 2)]


def _follow(running: Maybe, value: Tensor, momentum: float) -> None:
    if running is not None:
        running.copy_(wide(running) * (1 - momentum) + value.view_as(running) * momentum)


def batch_norm(
    x: Tensor,
    weight: Maybe,
    bias: Maybe,
    running_mean: Maybe,
    running_variance: Maybe,
    is_training: bool,
    momentum: float,
    eps: float,
) -> tuple[Tensor, ...]:
    dims, shape = _by_channel(x)
    for tensor in (weight, bias, running_mean, running_variance):
        if tensor is not None and tensor.numel() != x.shape[1]:
            raise RuntimeError(f"batch_norm has {x.shape[1]} channels, not {tensor.numel()}")
    if is_training:
        centred, mean, variance = _statistics(wide(x), dims)
        count = x.numel() // max(x.shape[1], 1)
        if count:
            _follow(running_mean, mean, momentum)
            _follow(running_variance, variance * count / (count - 1), momentum)
    elif running_mean is None or running_variance is None:
        raise RuntimeError("running_mean and running_var must be defined in evaluation mode")
    else:
        centred, variance = wide(x) - wide(running_mean).reshape(shape), wide(running_variance)
    scale = (variance + eps).rsqrt().flatten()
    factor = _affine(scale, weight, None, [-1]).view(shape)
    output = _affine(centred * factor, None, bias, shape).to(x.dtype)
    return (output, mean.flatten(), scale) if is_training else (output, scale[:0], scale[:0].clone())


def batch_norm_backward(
    grad: Tensor,
    x: Tensor,
    weight: Maybe,
    running_mean: Tensor,
    running_variance: Tensor,
    mean: Tensor,
    scale: Tensor,
    is_training: bool,
    eps: float,
    wanted: Sequence[bool],
) -> tuple[Maybe, ...]:
    (dims, shape), grad = _by_channel(x), wide(grad)
    if not is_training:
        mean, scale = wide(running_mean), (wide(running_variance) + eps).rsqrt()
    normal = (wide(x) - mean.reshape(shape)) * scale.reshape(shape)
    of_weight, of_bias = sums.along(grad * normal, dims), sums.along(grad, dims)
    if is_training:
        count = x.numel() // max(x.shape[1], 1)
        grad = grad - of_bias / count - normal * (of_weight / count)
    of_input = grad * _affine(scale, weight, None, [-1]).view(shape)
    dtype = (x if weight is None else weight).dtype
    found = of_input.to(x.dtype), of_weight.flatten().to(dtype), of_bias.flatten().to(dtype)
    return tuple(gradient if is_wanted else None for gradient, is_wanted in zip(found, wanted))


# The steps of SyncBatchNorm, between which the ranks exchange their statistics.


def batch_norm_stats(x: Tensor, eps: float) -> tuple[Tensor, Tensor]:
    _, mean, variance = _statistics(wide(x), _by_channel(x)[0])
    return mean.flatten(), (variance + eps).rsqrt().flatten()


def batch_norm_gather_stats_with_counts(
    _: Tensor, means: Tensor, scales: Tensor, *options: Any
) -> tuple[Tensor, Tensor]:
    running_mean, running_variance, momentum, eps, counts = options
    counts = counts.to(means.dtype)[:, None]
    count, variances = counts.sum(), (scales**-2 - eps).where(counts > 0, 0)
    mean = (means * counts).sum(0) / count
    variance = ((variances + (means - mean).square()) * counts).sum(0) / count
    _follow(running_mean, mean, momentum)
    _follow(running_variance, variance * count / (count - 1), momentum)
    return mean, (variance + eps).rsqrt()


def batch_norm_elemt(
    x: Tensor, weight: Maybe, bias: Maybe, mean: Tensor, scale: Tensor, _eps: float
) -> Tensor:
    shape = _by_channel(x)[1]
    factor = _affine(scale, weight, None, [-1]).view(shape)
    return _affine((wide(x) - mean.view(shape)) * factor, None, bias, shape).to(x.dtype)


def batch_norm_backward_reduce(
    grad: Tensor, x: Tensor, mean: Tensor, scale: Tensor, weight: Maybe, *_: bool
) -> tuple[Tensor, ...]:
    (dims, shape), grad, dtype = _by_channel(x), wide(grad), (x if weight is None else weight).dtype
    total, along_input = grad.sum(dims), (grad * (wide(x) - mean.view(shape))).sum(dims)
    return total, along_input, (along_input * scale).to(dtype), total.to(dtype, copy=True)


def batch_norm_backward_elemt(
    grad: Tensor, x: Tensor, mean: Tensor, scale: Tensor, weight: Maybe, *totals: Tensor
) -> Tensor:
    shape, (total, along_input, counts) = _by_channel(x)[1], totals
    level, slope = (each / counts.sum() for each in (total, along_input * scale * scale))
    grad = wide(grad) - level.view(shape) - (wide(x) - mean.view(shape)) * slope.view(shape)
    return (grad * _affine(scale, weight, None, [-1]).view(shape)).to(x.dtype)
