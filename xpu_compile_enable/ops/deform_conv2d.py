"""deform_conv2d: bilinear samples of the input, and then a matrix product."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torchvision.ops import deform_conv2d

from ..primitives import sampling
from ..runtime.tensors import FLOATS, slices, working_dtype
from .call import Call
from .samples import Sample, learned

_SAMPLER = sampling.Sampler(
    sampling.Interpolation.LINEAR, sampling.Padding.ZEROS, False, in_pixels=True
)
_IMAGES_AT_ONCE = 16  # an image's samples take its memory times the kernel's area
_FAR = 2.0**25  # an offset so large that it points outside any map


class _Options(NamedTuple):
    stride_y: int
    stride_x: int
    padding_y: int
    padding_x: int
    dilation_y: int
    dilation_x: int
    groups: int
    offset_groups: int
    use_mask: bool


def _finite(offset: Tensor) -> Tensor:
    return offset.nan_to_num(_FAR, _FAR, -_FAR)


def forward(call: Call, *args: Any) -> Tensor:
    """A NaN offset makes its output pixel NaN."""
    options = _Options(*args[5:])
    if (
        min(options[:2] + options[4:8]) < 1 or min(options[2:4]) < 0
    ):  # these crash some stock kernels
        raise RuntimeError(
            f"a stride, dilation, padding or count of groups is too small: {options}"
        )
    if not _fit_together(args[:5], options):
        return NotImplemented
    input, weight, offset, mask, bias = (tensor.to(working_dtype(args[0])) for tensor in args[:5])
    matrices = weight.reshape(options.groups, len(weight) // options.groups, -1)
    output = input.new_empty(len(input), len(weight), *offset.shape[2:])
    for part in slices(len(input), _IMAGES_AT_ONCE):
        maps, grid = _maps_and_grid(input[part], offset[part], weight, options)
        samples = sampling.sample(maps, grid, _SAMPLER, call.route)
        if options.use_mask:
            samples *= mask[part].reshape(len(maps), 1, -1)
        columns = samples.view(-1, options.groups, matrices.shape[2], offset.shape[2:].numel())
        torch.add(
            (matrices @ columns).view(output[part].shape), bias[:, None, None], out=output[part]
        )
    return output.masked_fill_(offset.isnan().any(1, keepdim=True), torch.nan).to(args[0].dtype)


def _fit_together(tensors: tuple[Tensor, ...], options: _Options) -> bool:
    input, weight, offset, mask, bias = tensors
    if not (input.dim() == weight.dim() == 4 and input.dtype in FLOATS and weight.numel()):
        return False
    by_axis = zip(input.shape[2:], weight.shape[2:], options[:2], options[2:4], options[4:6])
    sides = [(n + 2 * pad - gap * (k - 1) - 1) // step + 1 for n, k, step, pad, gap in by_axis]
    (images, channels), cells = input.shape[:2], options.offset_groups * weight.shape[2:].numel()
    return (
        min(sides) > 0
        and channels == weight.shape[1] * options.groups
        and channels % options.offset_groups == len(weight) % options.groups == 0
        and offset.shape == (images, 2 * cells, *sides)
        and (not options.use_mask or mask.shape == (images, cells, *sides))
        and bias.shape == (len(weight),)
    )


def backward(call: Call, *args: Any) -> tuple[Tensor, ...]:
    """Gradients for the input, weight, offset, mask and bias."""
    options, dtype = _Options(*args[6:]), working_dtype(args[0])
    grad, input, weight, offset, mask, _ = (tensor.to(dtype) for tensor in args[:6])
    if grad.numel() and len(input) <= _IMAGES_AT_ONCE:
        gradients = _backward_of_images(grad, input, weight, offset, mask, options, call.route)
    else:
        gradients = tuple(like.new_zeros(like.shape) for like in (input, weight, offset, mask))
        grad_input, grad_weight, grad_offset, grad_mask = gradients
        for part in slices(len(input) if grad.numel() else 0, _IMAGES_AT_ONCE):
            own = part if options.use_mask else ...  # an unused mask has any shape
            grad_input[part], for_weight, grad_offset[part], grad_mask[own] = _backward_of_images(
                grad[part], input[part], weight, offset[part], mask[own], options, call.route
            )
            grad_weight += for_weight
    gradients = (*gradients, grad.sum((0, 2, 3)))
    return tuple(gradient.to(like.dtype) for gradient, like in zip(gradients, args[1:6]))


def _backward_of_images(
    grad: Tensor,
    input: Tensor,
    weight: Tensor,
    offset: Tensor,
    mask: Tensor,
    options: _Options,
    route: str,
) -> tuple[Tensor, ...]:
    images, outputs = len(input), grad.shape[2:].numel()
    maps, grid = _maps_and_grid(input, offset, weight, options)
    samples = sampling.sample(maps, grid, _SAMPLER, route)
    scales = mask.reshape(len(maps), 1, -1) if options.use_mask else None

    grad = grad.reshape(images, options.groups, -1, outputs)
    columns = (samples if scales is None else samples * scales).reshape(
        *grad.shape[:2], -1, outputs
    )
    grad_weight = (grad @ columns.mT).sum(0).view(weight.shape)
    del columns

    matrices = weight.reshape(options.groups, grad.shape[2], -1)
    grad_samples = (matrices.mT @ grad).reshape(samples.shape)
    if scales is None:
        grad_mask = mask.new_zeros(mask.shape)
    else:
        grad_mask = samples.mul_(grad_samples).sum(1).view(mask.shape)
        grad_samples *= scales
    del samples

    grad_grid = sampling.grid_gradient(grad_samples, grid, _SAMPLER, maps, route)
    grad_maps = sampling.input_gradient(grad_samples, grid, _SAMPLER, maps.shape[2:], route)
    grad_offset = grad_grid.view(-1, outputs, 2).mT.flip(1).contiguous().view(offset.shape)
    return grad_maps.view(input.shape), grad_weight, grad_offset, grad_mask


def _maps_and_grid(
    input: Tensor, offset: Tensor, weight: Tensor, options: _Options
) -> tuple[Tensor, Tensor]:
    """The arguments for `sampling`. Channels that share their offsets count as one image."""
    maps = input.reshape(len(input) * options.offset_groups, -1, *input.shape[2:])
    (rows, columns), (height, width) = weight.shape[2:], offset.shape[2:]

    def regular(cells: int, dilation: int, outputs: int, stride: int, padding: int) -> Tensor:
        reach = (cells - 1) * dilation + (outputs - 1) * stride + 1
        places = torch.arange(-padding, reach - padding, device=offset.device)
        return places.as_strided((cells, outputs), (dilation, stride))

    dy, dx = _finite(offset).reshape(-1, rows, columns, 2, height, width).unbind(3)
    ys = regular(rows, options.dilation_y, height, options.stride_y, options.padding_y)
    xs = regular(columns, options.dilation_x, width, options.stride_x, options.padding_x)
    grid = torch.stack([dx + xs[:, None, :], dy + ys[:, None, :, None]], dim=-1)
    return maps, grid.flatten(1, -2)


def _convolve(input: Tensor, offset: Tensor, weight: Tensor, mask: Tensor) -> Tensor:
    return deform_conv2d(input, offset, weight, padding=1, mask=mask)


def _inputs(channels: int, outputs: int, *sides: int) -> Callable[[], tuple[Tensor, ...]]:
    return lambda: (
        learned(2, channels, *sides),
        learned(2, 18, *sides, seed=1, scale=2),
        learned(outputs, channels, 3, 3, seed=2),
        learned(2, 9, *sides, seed=3),
    )


SAMPLES = (Sample("deform_conv2d", _convolve, _inputs(16, 4, 7, 9)),)
BENCHMARKS = (Sample("deform_conv2d", _convolve, _inputs(256, 256, 50, 76)),)
