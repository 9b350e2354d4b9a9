"""Convolutions of one to three dimensions, as products that slide.

An image has a scale of its own, so it never sees its batch. A transposed convolution is the
gradient of an ordinary one.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ...primitives import products
from ...primitives.products import Sliding
from ...runtime.memory import unfilled_anywhere, unfilled_maps
from ...runtime.tensors import looks_channels_last
from ..routes import route_for
from ..suspension import suspended
from .precision import widened, working
from .products import contract

Sizes = Sequence[int]


class Window(NamedTuple):
    """Each field has a value for each axis."""

    size: Sizes
    stride: Sizes
    padding: Sizes
    dilation: Sizes

    @classmethod
    def of(cls, size: Sizes, *options: Sizes) -> Window:
        return cls(size, *[_for_each_axis(option, len(size)) for option in options])

    @property
    def is_valid(self) -> bool:
        has_all = all(len(option) == len(self.size) for option in self)
        return has_all and min(*self.size, *self.stride, *self.dilation) > 0 <= min(self.padding)

    @property
    def spans(self) -> list[int]:
        return [(size - 1) * gap + 1 for size, gap in zip(self.size, self.dilation)]

    def places(self, sides: Sizes) -> list[int]:
        """How many times it fits along each side."""
        by_axis = zip(sides, self.spans, self.stride, self.padding)
        return [(side + 2 * pad - span) // step + 1 for side, span, step, pad in by_axis]

    @property
    def sliding(self) -> Sliding:
        return Sliding(self.stride, self.dilation, self.padding)


def _for_each_axis(option: Sizes, rank: int) -> list[int]:
    return [*option] * (rank if len(option) == 1 else 1)


def _by_group(maps: Tensor, groups: int) -> Tensor:
    """[groups, images, channels of a group, *sides]."""
    return maps.unflatten(1, (groups, maps.shape[1] // groups)).transpose(0, 1)


def _correlate(
    maps: Tensor, weight: Tensor, bias: Tensor | None, result: Tensor, window: Window, groups: int
) -> Tensor:
    left, right = _by_group(maps, groups), weight.unflatten(0, (groups, -1))
    bias = None if bias is None else bias.unflatten(0, (groups, -1))
    is_depthwise = weight.shape[:2] == (groups, 1)
    contract(left, right, bias, _by_group(result, groups), window.sliding, is_depthwise)
    return result


def _spread(
    maps: Tensor, weight: Tensor, bias: Tensor | None, result: Tensor, window: Window, groups: int
) -> Tensor:
    """The transpose of `_correlate`."""
    by_output = weight.unflatten(0, (groups, -1)).transpose(1, 2)
    if max(window.stride) == 1:
        long = [dim for dim, size in enumerate(window.size, 3) if size > 1]
        flipped = (by_output.flip(long) if long else by_output).flatten(0, 1)
        padding = [span - 1 - pad for span, pad in zip(window.spans, window.padding)]
        return _correlate(maps, flipped, bias, result, window._replace(padding=padding), groups)
    ones, channels_last = [1] * len(window.size), looks_channels_last(result)
    taps = by_output.movedim((1, 2), (-2, -1)).flatten(1, -2)
    shape = len(maps), groups * taps.shape[1], *maps.shape[2:]
    patches = unfilled_maps(shape, working(maps.dtype), maps.device, channels_last)
    patches, each_pixel = _by_group(patches, groups), Sliding(ones, ones, [0] * len(ones))
    contract(_by_group(maps, groups), taps.view(*taps.shape, *ones), None, patches, each_pixel)
    patches = patches.unflatten(2, (*window.size, by_output.shape[1])).movedim(len(ones) + 2, 2)
    bias = None if bias is None else bias.contiguous().unflatten(0, (groups, -1))
    _add_patches(patches, bias, _by_group(result, groups), window)
    return result


def _add_patches(patches: Tensor, bias: Tensor | None, result: Tensor, window: Window) -> None:
    with suspended():
        products.add_patches(patches, bias, result, window.sliding, route_for(result))


def _weight_gradient(
    grad: Tensor, maps: Tensor, result: Tensor, window: Window, groups: int
) -> Tensor:
    """The gradient slides over the maps, and the images take the place of the channels."""
    left, right = (_by_group(x, groups).transpose(1, 2) for x in (maps, grad))
    sliding = Sliding(window.dilation, window.stride, window.padding)
    contract(left, right, None, result.unflatten(0, (groups, -1)).transpose(1, 2), sliding)
    return result


def _result(shape: Sizes, maps: Tensor, weight: Tensor) -> Tensor:
    """In the dtype and the layout that a stock convolution of these would give."""
    channels_last = looks_channels_last(maps) or looks_channels_last(weight)
    return unfilled_maps(shape, maps.dtype, maps.device, channels_last)


def _fit(maps: Tensor, weight: Tensor, other: Tensor | None, transposed: bool, groups: int) -> bool:
    if not (3 <= maps.dim() == weight.dim() <= 5 and groups > 0 and len(weight) >= groups):
        return False
    others = [weight] if other is None else [weight, other]
    return (
        all((each.dtype, each.device) == (maps.dtype, maps.device) for each in others)
        and maps.shape[1] == (len(weight) if transposed else weight.shape[1] * groups)
        and len(weight) % groups == 0
    )


def _output_shape(
    maps: Tensor, weight: Tensor, window: Window, transposed: bool, extra: Sizes, groups: int
) -> tuple[int, ...] | None:
    """None if the arguments do not fit together."""
    if not window.is_valid:
        return None
    channels, sides = len(weight), window.places(maps.shape[2:])
    if transposed:
        extra = _for_each_axis(extra, len(sides))
        by_axis = [*zip(extra, window.stride, window.dilation)]
        if len(extra) != len(sides) or not all(0 <= n < max(steps) for n, *steps in by_axis):
            return None
        reach = window.sliding.reach(maps.shape[2:], window.size)
        sides = [n - 2 * pad + more for n, pad, more in zip(reach, window.padding, extra)]
        channels = weight.shape[1] * groups
    return (len(maps), channels, *sides) if min(sides) > 0 else None


def convolution(maps: Tensor, weight: Tensor, bias: Tensor | None, *options: Any) -> Tensor:
    stride, padding, dilation, transposed, extra, groups = options[:6]
    window = Window.of(weight.shape[2:], stride, padding, dilation)
    fits = _fit(maps, weight, bias, transposed, groups)
    shape = _output_shape(maps, weight, window, transposed, extra, groups) if fits else None
    if not shape or (bias is not None and bias.shape != shape[1:2]):
        return NotImplemented
    convolve = _spread if transposed else _correlate
    return convolve(maps, weight, bias, _result(shape, maps, weight), window, groups)


def convolution_backward(grad: Tensor, maps: Tensor, weight: Tensor, *options: Any) -> Any:
    _, stride, padding, dilation, transposed, extra, groups, wanted = options
    window = Window.of(weight.shape[2:], stride, padding, dilation)
    fits = _fit(maps, weight, grad, transposed, groups)
    if not (fits and grad.shape == _output_shape(maps, weight, window, transposed, extra, groups)):
        return NotImplemented
    of_maps = of_weight = of_bias = None
    if wanted[0]:
        back = _correlate if transposed else _spread
        of_maps = back(grad, weight, None, _result(maps.shape, maps, weight), window, groups)
    if wanted[1]:
        small, large = (maps, grad) if transposed else (grad, maps)
        result = _result(weight.shape, weight, maps)
        of_weight = _weight_gradient(small, large, result, window, groups)
    if wanted[2]:
        of_bias = grad.sum([0, *range(2, grad.dim())])
    return of_maps, of_weight, of_bias


@widened
def fold(
    columns: Tensor, sides: Sizes, size: Sizes, dilation: Sizes, padding: Sizes, stride: Sizes
) -> Tensor:
    window = Window(size, stride, padding, dilation)
    if not (len(sides) == len(size) == 2 and window.is_valid and columns.dim() in (2, 3)):
        return NotImplemented
    places, (channels, extra) = window.places(sides), divmod(columns.shape[-2], math.prod(size))
    if extra or min(places) < 1 or columns.shape[-1] != math.prod(places):
        return NotImplemented
    outer = 1, columns.shape[:-2].numel(), channels
    maps = unfilled_anywhere((*columns.shape[:-2], channels, *sides), columns.dtype, columns.device)
    _add_patches(columns.reshape(*outer, *size, *places), None, maps.view(*outer, *sides), window)
    return maps


@widened
def unfold_backward(grad: Tensor, shape: Sizes, dim: int, size: int, step: int) -> Tensor:
    if not shape:
        return grad.sum()
    dim %= len(shape)
    starts = torch.arange(grad.shape[dim], device=grad.device) * step
    index = starts[:, None] + torch.arange(size, device=grad.device)
    terms = grad.movedim(-1, dim + 1).flatten(dim, dim + 1)
    return grad.new_zeros(shape).index_add(dim, index.flatten(), terms)
