"""Resizing, average pooling and sampling. Each output adds its few taps in a fixed order."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ...primitives import axes, sampling, taps
from ...primitives.axes import Axis, Rule
from ...runtime.tensors import laid_out, looks_channels_last
from ..routes import route_for
from ..suspension import suspended
from .precision import wide, widened, working

Sizes = Sequence[int]


def _along(x: Tensor, dim: int, axis: Axis, is_turned: bool) -> Tensor:
    dtype = working(x.dtype)
    if axis.rule == Rule.LINEAR:
        with suspended():
            return taps.linearly(x, dim, axis, is_turned, route_for(x))
    found = taps.taps_of(axis, dtype, x.device)
    with suspended():
        table = taps.Table.turned(*found, axis.inputs) if is_turned else taps.Table.of(*found)
        return taps.along(x, dim, table, route_for(x))


def _mapped(x: Tensor, by_axis: Sequence[Axis]) -> Tensor:
    """Apply each axis's weights to one of the last dimensions. Bytes are rounded to nearest."""
    values = x.float() if x.dtype == torch.uint8 else x
    for dim, axis in enumerate(by_axis, x.dim() - len(by_axis)):
        values = _along(values, dim, axis, is_turned=False)
    values = values.round().clamp(0, 255) if x.dtype == torch.uint8 else values
    return _like(values, x, len(by_axis))


def _like(result: Tensor, x: Tensor, rank: int) -> Tensor:
    return laid_out(result.to(x.dtype), x.dim() == rank + 2 and looks_channels_last(x))


def _transposed(grad: Tensor, by_axis: Sequence[Axis], like: Tensor) -> Tensor:
    if _is_empty(grad, [axis.outputs for axis in by_axis]):
        return grad.new_zeros(*grad.shape[: -len(by_axis)], *[axis.inputs for axis in by_axis])
    for dim, axis in enumerate(by_axis, grad.dim() - len(by_axis)):
        grad = _along(grad, dim, axis, is_turned=True)
    return _like(grad, like, len(by_axis))


def _is_empty(grad: Tensor, outputs: Sizes) -> bool:
    if [*grad.shape[-len(outputs) :]] != [*outputs]:
        raise RuntimeError(f"the gradient's shape {[*grad.shape]} does not end in {[*outputs]}")
    return not grad.numel()


def _can_resize(shape: Sizes, size: Sizes, rank: int) -> bool:
    return len(shape) == rank + 2 and len(size) == rank and min(*shape[1:], *size) > 0


def _resizing(rule: Rule, sides: Sizes, size: Sizes, corners: bool, *scales: Any) -> list[Axis]:
    def step(inputs: int, outputs: int, scale: float | None) -> float:
        if corners:
            return (inputs - 1) / (outputs - 1) if outputs > 1 else 0.0
        return 1 / scale if scale and [*sides] != [*size] else inputs / outputs

    by_axis = zip(sides, size, scales)
    return [axes.resizing(rule, n, m, step(n, m, scale), corners) for n, m, scale in by_axis]


def resize(rule: Rule, x: Tensor, size: Sizes, corners: bool, *scales: Any) -> Tensor:
    if not _can_resize(x.shape, size, len(scales)):
        return NotImplemented
    return _mapped(x, _resizing(rule, x.shape[2:], size, corners, *scales))


def resize_backward(rule: Rule, grad: Tensor, size: Sizes, shape: Sizes, *options: Any) -> Tensor:
    return _transposed(grad, _resizing(rule, shape[2:], size, *options), grad)


def _nearest(offset: float, inputs: int, outputs: int, scale: Any, device: torch.device) -> Tensor:
    """The pixel that each output copies. The stock kernels find it in float32 too."""
    step = 1 / scale if scale and inputs != outputs else inputs / outputs
    places = (torch.arange(outputs, device=device).float() + offset) * step
    return places.long().clamp(max=inputs - 1)


def nearest(offset: float, x: Tensor, size: Sizes, *scales: Any) -> Tensor:
    """`offset` is where an output lies in its pixel: at 0, or for "nearest-exact" at 0.5."""
    if not _can_resize(x.shape, size, len(scales)):
        return NotImplemented
    result = x
    for dim, (outputs, scale) in enumerate(zip(size, scales), 2):
        result = result.index_select(dim, _nearest(offset, x.shape[dim], outputs, scale, x.device))
    return _like(result, x, len(size))


def nearest_backward(
    offset: float, grad: Tensor, size: Sizes, shape: Sizes, *scales: Any
) -> Tensor:
    if _is_empty(grad, size):
        return grad.new_zeros(*grad.shape[: -len(size)], *shape[2:])
    total, dtype = grad, working(grad.dtype)
    for dim, (inputs, outputs, scale) in enumerate(zip(shape[2:], size, scales), 2):
        pixels = _nearest(offset, inputs, outputs, scale, grad.device)[:, None]
        with suspended():
            table = taps.Table.turned(pixels, torch.ones_like(pixels, dtype=dtype), inputs)
            total = taps.along(total, dim, table, route_for(grad))
    return _like(total, grad, len(size))


def _can_pool(x: Tensor, rank: int) -> bool:
    return x.dim() - rank in (1, 2) and min(x.shape[-rank - 1 :]) > 0 and x.is_floating_point()


def _windows(rank: int, x: Tensor, size: Sizes, step: Sizes, padding: Sizes, *options: Any) -> Any:
    """The axes of average pooling, or None if the arguments do not fit together."""
    ceil_mode, counts_padding, divisor = options
    settings = [[*each] * (rank if len(each) == 1 else 1) for each in (size, step or size, padding)]
    if not _can_pool(x, rank) or any(len(each) != rank for each in settings) or divisor == 0:
        return None
    found: list[Axis] = []
    for inputs, cells, stride, pad in zip(x.shape[-rank:], *settings):
        if min(cells, stride) < 1 or not 0 <= 2 * pad <= cells:
            return None
        last = (inputs + 2 * pad - cells + (stride - 1) * ceil_mode) // stride
        outputs = last + (not ceil_mode or last * stride < inputs + pad)
        share = 0 if divisor is None else 1 if found else divisor
        found.append(axes.windows(inputs, outputs, stride, pad, cells, share, counts_padding))
    return found if all(axis.outputs > 0 for axis in found) else None


def average_pool(rank: int, x: Tensor, *options: Any) -> Tensor:
    by_axis = _windows(rank, x, *options)
    return _mapped(x, by_axis) if by_axis else NotImplemented


def average_pool_backward(rank: int, grad: Tensor, x: Tensor, *options: Any) -> Tensor:
    by_axis = _windows(rank, x, *options)
    return _transposed(grad, by_axis, x) if by_axis else NotImplemented


def _adaptive(x: Tensor, size: Sizes) -> list[Axis]:
    return [Axis(Rule.ADAPTIVE_MEAN, *sides) for sides in zip(x.shape[-len(size) :], size)]


def adaptive_pool(rank: int, x: Tensor, size: Sizes) -> Tensor:
    if not (_can_pool(x, rank) and len(size) == rank and min(size) >= 0):
        return NotImplemented
    return _mapped(x, _adaptive(x, size)) if min(size) else x.new_empty(*x.shape[:-rank], *size)


def adaptive_pool_backward(rank: int, grad: Tensor, x: Tensor) -> Tensor:
    return _transposed(grad, _adaptive(x, grad.shape[-rank:]), x)


def is_contiguous(x: Tensor, *_: Any) -> bool:
    return x.is_contiguous()


def max_pool(x: Tensor, *options: Any) -> tuple[Tensor, ...]:
    """In a window of minus infinity, a GPU's kernel for channels_last names another pixel."""
    found = torch.ops.aten.max_pool2d_with_indices(x.contiguous(), *options)
    return tuple(laid_out(each, x.dim() == 4 and looks_channels_last(x)) for each in found)


def fractional_max_pool(rank: int, x: Tensor, size: Sizes, outputs: Sizes, samples: Tensor) -> Any:
    """The maxima and their pixels. `samples` has a number for each plane and axis."""
    sides = x.shape[-rank:]
    fits = _can_pool(x, rank) and len(size) == len(outputs) == rank and samples.dim() == 3
    if not (fits and all(0 < k <= n - m + 1 for n, k, m in zip(sides, size, outputs))):
        return NotImplemented
    planes = x.reshape(-1, sides.numel())
    samples = wide(samples[: len(planes) // x.shape[-rank - 1]]).reshape(len(planes), rank)
    samples = samples.flip(1) if rank == 2 else samples  # as the stock kernels read them
    pixels = torch.zeros(len(planes), 1, 1, dtype=torch.int64, device=x.device)
    for side, cells, count, sample in zip(sides, size, outputs, samples.T[:, :, None]):
        step = sample.new_full((), side - cells) / max(count - 1, 1)
        starts = ((torch.arange(count, device=x.device) + sample) * step).long()
        starts -= (sample * step).long()
        starts[:, -1] = side - cells
        window = starts[:, None, :, None, None] + torch.arange(cells, device=x.device)
        pixels = (pixels[:, :, None, :, None] * side + window).flatten(3).flatten(1, 2)
    maxima, best = planes.gather(1, pixels.flatten(1)).view(pixels.shape).max(2, keepdim=True)
    shape = *x.shape[:-rank], *outputs
    return maxima.view(shape), pixels.gather(2, best).view(shape)


def grid_sample(x: Tensor, grid: Tensor, interpolation: int, padding: int, corners: bool) -> Tensor:
    rank, kind = grid.shape[-1], sampling.Interpolation(interpolation)
    fits = x.dim() == grid.dim() == rank + 2 and len(x) == len(grid) and min(x.shape[2:]) > 0
    if not fits or x.dtype != grid.dtype:
        return NotImplemented
    sampler = sampling.Sampler(kind, sampling.Padding(padding), corners)
    samples = sampling.sample(x, grid.flatten(1, -2), sampler, "torch")
    return samples.view(*x.shape[:2], *grid.shape[1:-1])


@widened
def affine_grid(theta: Tensor, shape: Sizes, corners: bool) -> Tensor:
    def coordinates(side: int) -> Tensor:
        steps = torch.arange(1 - side, side, 2, device=theta.device).to(theta.dtype)
        return steps / max(side - corners, 1)

    by_axis = torch.meshgrid(*map(coordinates, shape[2:]), indexing="ij")
    points = torch.stack([*reversed(by_axis), torch.ones_like(by_axis[0])], -1).flatten(0, -2)
    return points.expand(len(theta), -1, -1).bmm(theta.mT).view(shape[0], *shape[2:], -1)
