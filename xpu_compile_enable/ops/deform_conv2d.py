"""deform_conv2d: bilinear samples of the input, and then a matrix product."""

from __future__ import annotations

from typing import Any, Callable, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import grid_sample

from . import sampling
from .tensors import slices, working_dtype

_SAMPLER = sampling.Sampler(
    sampling.Interpolation.LINEAR, sampling.Padding.ZEROS, False, in_pixels=True
)
_IMAGES_AT_ONCE = 16  # the samples take the input's memory times the kernel's area
_FAR = 2.0**25  # an offset that leaves any map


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


def forward(stock: Callable[..., Tensor], *args: Any, route: str) -> Tensor:
    """The stock kernel, which a NaN offset would send out of bounds. Ours gives NaN there."""
    dtype = working_dtype(args[0])
    input, weight, offset, mask, bias = (tensor.to(dtype) for tensor in args[:5])
    output = stock(input, weight, _finite(offset), mask, bias, *args[5:])
    return output.masked_fill_(offset.isnan().any(1, keepdim=True), torch.nan).to(args[0].dtype)


def backward(*args: Any, route: str) -> tuple[Tensor, ...]:
    """Gradients for the input, weight, offset, mask and bias."""
    options, dtype = _Options(*args[6:]), working_dtype(args[0])
    grad, input, weight, offset, mask, _ = (tensor.to(dtype) for tensor in args[:6])
    grad_input, grad_weight, grad_offset, grad_mask = (
        tensor.new_zeros(tensor.shape) for tensor in (input, weight, offset, mask)
    )
    with torch.autocast(grad.device.type, enabled=False):
        for part in slices(len(input) if grad.numel() else 0, _IMAGES_AT_ONCE):
            part_mask = mask[part] if options.use_mask else None
            grad_input[part], for_weight, grad_offset[part], for_mask = _backward_of_images(
                grad[part], input[part], weight, offset[part], part_mask, options, route
            )
            grad_weight += for_weight
            if for_mask is not None:
                grad_mask[part] = for_mask
    gradients = (grad_input, grad_weight, grad_offset, grad_mask, grad.sum((0, 2, 3)))
    return tuple(gradient.to(like.dtype) for gradient, like in zip(gradients, args[1:6]))


def _backward_of_images(
    grad: Tensor,
    input: Tensor,
    weight: Tensor,
    offset: Tensor,
    mask: Tensor | None,
    options: _Options,
    route: str,
) -> tuple[Tensor, Tensor, Tensor, Tensor | None]:
    images, outputs = len(input), grad.shape[2:].numel()
    # Each group of channels that shares its offsets is sampled as an image of its own.
    maps = input.reshape(images * options.offset_groups, -1, *input.shape[2:])
    ys, xs = _coordinates(offset, weight, options)
    height, width = input.shape[2:]
    unit_grid = torch.stack([(2 * xs + 1) / width - 1, (2 * ys + 1) / height - 1], dim=-1)
    samples = grid_sample(maps, unit_grid, align_corners=False).flatten(2)
    scales = None if mask is None else mask.reshape(len(maps), 1, -1)

    grad = grad.reshape(images, options.groups, -1, outputs)
    columns = (samples if scales is None else samples * scales).reshape(
        *grad.shape[:2], -1, outputs
    )
    grad_weight = (grad @ columns.mT).sum(0).view(weight.shape)
    del columns

    matrices = weight.reshape(options.groups, grad.shape[2], -1)
    grad_samples = (matrices.mT @ grad).reshape(samples.shape)
    grad_mask = None
    if mask is not None and scales is not None:
        grad_mask = samples.mul_(grad_samples).sum(1).view(mask.shape)
        grad_samples *= scales
    del samples

    grid = torch.stack([xs, ys], dim=-1).flatten(1, 2)
    grad_maps, grad_grid = sampling.backward(
        grad_samples, maps, grid, _SAMPLER, (True, True), route
    )
    assert grad_maps is not None
    grad_offset = grad_grid.view(-1, outputs, 2).flip(2).mT.reshape(offset.shape)
    return grad_maps.view(input.shape), grad_weight, grad_offset, grad_mask


def _coordinates(offset: Tensor, weight: Tensor, options: _Options) -> tuple[Tensor, Tensor]:
    """Each sample's y and x, as [images * offset groups, kernel cells, outputs]."""
    (rows, columns), (height, width) = weight.shape[2:], offset.shape[2:]

    def regular(cells: int, dilation: int, outputs: int, stride: int, padding: int) -> Tensor:
        origins = torch.arange(-padding, outputs * stride - padding, stride, device=offset.device)
        return torch.arange(0, cells * dilation, dilation, device=offset.device)[:, None] + origins

    dy, dx = _finite(offset).reshape(-1, rows, columns, 2, height, width).unbind(3)
    ys = regular(rows, options.dilation_y, height, options.stride_y, options.padding_y)
    xs = regular(columns, options.dilation_x, width, options.stride_x, options.padding_x)
    shape = (len(dy), rows * columns, height * width)
    return (dy + ys[:, None, :, None]).reshape(shape), (dx + xs[:, None, :]).reshape(shape)
