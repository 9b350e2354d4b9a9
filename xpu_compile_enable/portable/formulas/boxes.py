"""torchvision's operators on boxes. Their gradients are those of the route "torch"."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from ...ops.call import Call
from ...primitives import boxes
from ...primitives.boxes import Pooling, Rule, plain
from ...primitives.boxes.plain_samples import Bins, Taps
from ..numerics import sums
from .precision import wide, working


def of_the_catalog(family: str, function: str) -> Any:
    """A function of `ops`, on the route that is made of tensor operations."""

    def on_the_plain_route(*inputs: Any) -> Any:
        from ...ops.catalog import FAMILIES

        (module,) = (each.module for each in FAMILIES if each.name == family)
        return getattr(module, function)(Call("torch", NotImplemented), *inputs)

    return on_the_plain_route


def _pool(maps: Tensor, rois: Tensor, pooling: Pooling) -> Any:
    """The mean of each bin's samples, in one sum. So a box never sees the others."""
    boxes.check(maps, rois, maps.shape, pooling)
    if not (maps.numel() and rois.numel()):
        return boxes.pool(maps, rois, pooling, "torch")
    dtype = working(maps.dtype)
    bins = Bins(rois.to(dtype), maps.shape, pooling)
    pixels = plain.stack_planes(maps, pooling).movedim(1, -1).flatten(0, 2)
    output = maps.new_zeros(len(rois) * pooling.rows * pooling.columns, pixels.shape[1])
    for taps in _by_whole_bins(bins):
        first, last = taps.bin[[0, -1]].tolist()

        def terms(channels: slice, taps: Taps = taps) -> Tensor:
            return wide(pixels[:, channels].index_select(0, taps.pixel)) * taps.weight[:, None]

        count = last + 1 - first
        output[first : last + 1] = sums.by_slot(count, taps.bin - first, terms, pixels.shape[1])
    undefined = ~bins.valid
    if pooling.position_sensitive and pooling.rule == Rule.ALIGN:
        undefined |= bins.lack_samples()  # ps_roi_align divides zero by zero
    output = output.view(len(rois), pooling.rows, pooling.columns, -1).movedim(3, 1).contiguous()
    output.masked_fill_(undefined[:, None, None, None], torch.nan)
    return (output, plain.channel_mapping(output)) if pooling.position_sensitive else output


def _by_whole_bins(bins: Bins) -> Iterator[Taps]:
    """The taps that have a weight, in pieces that no bin straddles."""
    waiting: list[Taps] = []
    for taps in bins.taps():
        sample, corner = (taps.weight != 0).nonzero(as_tuple=True)
        piece = Taps(taps.bin[sample], taps.pixel[sample, corner], taps.weight[sample, corner])
        piece = Taps(*map(torch.cat, zip(*waiting, piece)))
        if len(piece.bin):
            cut = int((piece.bin < piece.bin[-1]).sum())
            waiting = [Taps(*[column[cut:] for column in piece])]
            if cut:
                yield Taps(*[column[:cut] for column in piece])
    yield from waiting


def roi_align(maps: Tensor, rois: Tensor, *options: Any) -> Tensor:
    return _pool(maps, rois, Pooling(Rule.ALIGN, *options))


def roi_align_backward(grad: Tensor, rois: Tensor, scale: float, *options: Any) -> Tensor:
    rows, columns, *shape, ratio, aligned = options
    pooling = Pooling(Rule.ALIGN, scale, rows, columns, ratio, aligned)
    return boxes.pool_backward(grad, rois, shape, pooling, "torch")


def ps_roi_align(maps: Tensor, rois: Tensor, *options: Any) -> tuple[Tensor, Tensor]:
    pooling = Pooling(Rule.ALIGN, *options)._replace(aligned=True, position_sensitive=True)
    return _pool(maps, rois, pooling)


def ps_roi_pool(maps: Tensor, rois: Tensor, *options: Any) -> tuple[Tensor, Tensor]:
    return _pool(maps, rois, Pooling(Rule.MEAN, *options)._replace(position_sensitive=True))
