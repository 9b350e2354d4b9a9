"""Convolutions of one to three dimensions, as products that slide.

An image has a scale of its own, so it never sees its batch. A transposed convolution is the
gradient of an ordinary one.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ...primitives.products import Sliding
from ...primitives.products.patches import Patches
from ...runtime.memory import unfilled_maps
from ...runtime.tensors import looks_channels_last, slices
from .precision import elementwise, widened, working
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
        flipped = by_output.flip([*range(3, by_output.dim())]).flatten(0, 1)
        padding = [span - 1 - pad for span, pad in zip(window.spans, window.padding)]
        return _correlate(maps, flipped, bias, result, window._replace(padding=padding), groups)
    ones, channels_last = [1] * len(window.size), looks_channels_last(result)
    taps = by_output.movedim(2, -1).flatten(1, -2)
    shape = len(maps), groups * taps.shape[1], *maps.shape[2:]
    patches = unfilled_maps(shape, working(maps.dtype), maps.device, channels_last)
    each_pixel = Sliding(ones, ones, [0] * len(ones))
    taps = taps.view(*taps.shape, *ones)
    contract(_by_group(maps, groups), taps, None, _by_group(patches, groups), each_pixel)
    patches = patches.unflatten(1, (result.shape[1], *window.size))
    total = _add_patches(patches, window, result.shape[2:], channels_last)
    return result.copy_(total if bias is None else _plus(total, bias.view(-1, *ones)))


_plus = elementwise(torch.add)


def _add_patches(patches: Tensor, window: Window, sides: Sizes, channels_last: bool) -> Tensor:
    """Add [images, channels, *taps, *places] into maps with these sides, in the taps' order."""
    rank = len(sides)
    where = Patches(window.sliding, patches.shape[-rank:], window.size)
    by_axis = zip(sides, window.padding, window.sliding.reach(where.places, where.taps))
    shape = *patches.shape[:2], *[max(side + pad, reach) for side, pad, reach in by_axis]
    total = unfilled_maps(shape, patches.dtype, patches.device, channels_last).zero_()[None]
    targets = where.view(total)[0].movedim([*range(1, rank + 1)], [*range(-rank, 0)])
    # So many neighbouring taps never reach the same pixel, and are added at once.
    apart = [step // math.gcd(step, gap) for step, gap in zip(window.stride, window.dilation)]
    every = [slice(None)]
    for block in itertools.product(every, every, *map(slices, window.size, apart)):
        targets[block].add_(patches[block])
    return where.inside(total, sides)[0]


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
    patches = columns.reshape(columns.shape[:-2].numel(), channels, *size, *places)
    maps = _add_patches(patches, window, sides, channels_last=False)
    return maps.reshape(*columns.shape[:-2], channels, *sides).clone()


@widened
def unfold_backward(grad: Tensor, shape: Sizes, dim: int, size: int, step: int) -> Tensor:
    if not shape:
        return grad.sum()
    dim %= len(shape)
    starts = torch.arange(grad.shape[dim], device=grad.device) * step
    index = starts[:, None] + torch.arange(size, device=grad.device)
    terms = grad.movedim(-1, dim + 1).flatten(dim, dim + 1)
    return grad.new_zeros(shape).index_add(dim, index.flatten(), terms)
