"""Convolutions of one to three dimensions, as products with views of the patches.

An image has a scale of its own, so it never sees its batch. A transposed convolution is the
gradient of an ordinary one.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ...primitives.products import Arrangement
from ...runtime.tensors import laid_out, looks_channels_last
from .precision import elementwise, widened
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

    def reach(self, places: Sizes) -> list[int]:
        """The pixels that it covers from so many places, with the padding."""
        return [(n - 1) * step + span for n, step, span in zip(places, self.stride, self.spans)]


def _for_each_axis(option: Sizes, rank: int) -> list[int]:
    return [*option] * (rank if len(option) == 1 else 1)


def _padded(maps: Tensor, window: Window, places: Sizes) -> Tensor:
    by_axis = zip(maps.shape[2:], window.padding, window.reach(places))
    pads = [(before, max(reach - before - side, 0)) for side, before, reach in by_axis]
    flat = [pad for pair in reversed(pads) for pad in pair]
    return F.pad(maps, flat) if any(flat) else maps


def _patches(padded: Tensor, window: Window, places: Sizes, groups: int) -> Tensor:
    """A view as [groups, images, *places, channels of a group, *window]."""
    (images, channels, *_), (image_pitch, channel_pitch, *pitches) = padded.shape, padded.stride()
    width = channels // groups
    between = [pitch * step for pitch, step in zip(pitches, window.stride)]
    within = [pitch * gap for pitch, gap in zip(pitches, window.dilation)]
    strides = width * channel_pitch, image_pitch, *between, channel_pitch, *within
    return padded.as_strided((groups, images, *places, width, *window.size), strides)


def _as_maps(product: Tensor, images: int, places: Sizes) -> Tensor:
    """From [groups, images * pixels, channels of a group]."""
    groups, _, width = product.shape
    by_pixel = product.transpose(0, 1).reshape(images, *places, groups * width)
    return by_pixel.movedim(-1, 1)


def _correlate(maps: Tensor, weight: Tensor, window: Window, places: Sizes, groups: int) -> Tensor:
    term_dims, all_but_first = 1 + len(places), range(1, maps.dim())
    patches = Arrangement(
        lambda padded: _patches(padded, window, places, groups),
        term_dims,
        (1,) if max(window.size) == 1 else all_but_first,
    )
    filters = Arrangement(lambda w: w.unflatten(0, (groups, -1)), term_dims, all_but_first)
    is_depthwise = weight.shape[:2] == (groups, 1)
    product = contract(_padded(maps, window, places), weight, patches, filters, is_depthwise)
    return _as_maps(product, len(maps), places)


def _spread(maps: Tensor, weight: Tensor, window: Window, sides: Sizes, groups: int) -> Tensor:
    """The transpose of `_correlate`, whose input had these sides."""
    axes = [*range(2, weight.dim())]
    if max(window.stride) == 1:
        flipped = weight.flip(axes).unflatten(0, (groups, -1)).transpose(1, 2).flatten(0, 1)
        padding = [span - 1 - pad for span, pad in zip(window.spans, window.padding)]
        return _correlate(maps, flipped, window._replace(padding=padding), sides, groups)
    pixels = Arrangement(lambda x: x.unflatten(1, (groups, -1)).movedim((1, 2), (0, -1)), 1, (1,))
    taps = Arrangement(lambda w: w.unflatten(0, (groups, -1)).movedim(1, -1), 1, (0,))
    product = _as_maps(contract(maps, weight, pixels, taps), len(maps), maps.shape[2:])
    return _add_patches(product.unflatten(1, (groups * weight.shape[1], -1)), window, sides)


def _add_patches(patches: Tensor, window: Window, sides: Sizes) -> Tensor:
    """Add [images, channels, taps, *places] into maps with these sides, one tap after another."""
    images, channels, _, *places = patches.shape
    by_axis = zip(sides, window.padding, window.reach(places))
    total = patches.new_zeros(images, channels, *[max(s + p, reach) for s, p, reach in by_axis])
    targets = _patches(total, window, places, 1)[0].movedim(1 + len(places), 1)
    taps: Iterable[Any] = itertools.product([...], *map(range, window.size))
    for number, tap in enumerate(taps):
        targets[tap].add_(patches[:, :, number])
    for dim, (pad, side) in enumerate(zip(window.padding, sides), 2):
        total = total.narrow(dim, pad, side)
    return total


def _weight_gradient(grad: Tensor, maps: Tensor, window: Window, groups: int) -> Tensor:
    places = grad.shape[2:]
    dims, by_channel = 1 + len(places), (0, *range(2, grad.dim()))
    order = 0, *range(1 + dims, 1 + 2 * dims), *range(1, 1 + dims)
    taps = Arrangement(
        lambda x: _patches(x, window, places, groups).permute(order), dims, by_channel
    )
    filters = Arrangement(lambda g: g.unflatten(1, (groups, -1)).movedim(0, 2), dims, by_channel)
    product = contract(_padded(maps, window, places), grad, taps, filters)
    return product.mT.reshape(grad.shape[1], maps.shape[1] // groups, *window.size)


_plus = elementwise(torch.add)


def _like(result: Tensor, maps: Tensor, weight: Tensor) -> Tensor:
    """In the dtype and the layout that a stock convolution of these would give."""
    return laid_out(result.to(maps.dtype), looks_channels_last(maps) or looks_channels_last(weight))


def _fit(maps: Tensor, weight: Tensor, bias: Tensor | None, transposed: bool, groups: int) -> bool:
    if not (3 <= maps.dim() == weight.dim() <= 5 and groups > 0 and len(weight) >= groups):
        return False
    inputs, outputs = weight.shape[1] * groups, len(weight)
    inputs, outputs = (outputs, inputs) if transposed else (inputs, outputs)
    others = [weight] if bias is None else [weight, bias]
    return (
        all((other.dtype, other.device) == (maps.dtype, maps.device) for other in others)
        and maps.shape[1] == inputs
        and len(weight) % groups == 0
        and (bias is None or bias.shape == (outputs,))
    )


def convolution(maps: Tensor, weight: Tensor, bias: Tensor | None, *options: Any) -> Tensor:
    stride, padding, dilation, transposed, extra, groups = options[:6]
    window = Window.of(weight.shape[2:], stride, padding, dilation)
    if not (_fit(maps, weight, bias, transposed, groups) and window.is_valid):
        return NotImplemented
    sides = window.places(maps.shape[2:])
    if transposed:
        extra = _for_each_axis(extra, len(sides))
        by_axis = [*zip(extra, window.stride, window.dilation)]
        if len(extra) != len(sides) or not all(0 <= n < max(steps) for n, *steps in by_axis):
            return NotImplemented
        reach = window.reach(maps.shape[2:])
        sides = [n - 2 * pad + more for n, pad, more in zip(reach, window.padding, extra)]
    if min(sides) < 1:
        return NotImplemented
    result = (_spread if transposed else _correlate)(maps, weight, window, sides, groups)
    if bias is not None:
        result = _plus(result, bias.view(-1, *[1] * len(sides)), dtype=maps.dtype)
    return _like(result, maps, weight)


def convolution_backward(
    grad: Tensor, maps: Tensor, weight: Tensor, *options: Any
) -> tuple[Tensor | None, ...]:
    _, stride, padding, dilation, transposed, _, groups, wanted = options
    window = Window.of(weight.shape[2:], stride, padding, dilation)
    of_maps = of_weight = of_bias = None
    if wanted[0]:
        back = _correlate if transposed else _spread
        of_maps = _like(back(grad, weight, window, maps.shape[2:], groups), maps, weight)
    if wanted[1]:
        small, large = (maps, grad) if transposed else (grad, maps)
        of_weight = _like(_weight_gradient(small, large, window, groups), weight, maps)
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
    patches = columns.reshape(columns.shape[:-2].numel(), channels, math.prod(size), *places)
    return (
        _add_patches(patches, window, sides).reshape(*columns.shape[:-2], channels, *sides).clone()
    )


@widened
def unfold_backward(grad: Tensor, shape: Sizes, dim: int, size: int, step: int) -> Tensor:
    if not shape:
        return grad.sum()
    dim %= len(shape)
    starts = torch.arange(grad.shape[dim], device=grad.device) * step
    index = starts[:, None] + torch.arange(size, device=grad.device)
    terms = grad.movedim(-1, dim + 1).flatten(dim, dim + 1)
    return grad.new_zeros(shape).index_add(dim, index.flatten(), terms)
