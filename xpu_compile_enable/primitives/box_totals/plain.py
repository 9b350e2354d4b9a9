"""Lists the taps, and hands them to `totals`. `route` is the one that that takes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from ...runtime.tensors import working_dtype
from .. import totals
from ..boxes import Pooling, Rule
from ..boxes.plain import stack_planes
from ..boxes.plain_samples import Bins, Taps


def pool(maps: Tensor, rois: Tensor, pooling: Pooling, route: str = "torch") -> Tensor:
    bins = Bins(rois.to(working_dtype(maps)), maps.shape, pooling)
    pixels = _by_pixel(stack_planes(maps, pooling))
    output = maps.new_zeros(len(rois) * pooling.rows * pooling.columns, pixels.shape[1])
    for bin, pixel, weight in _by_whole_bins(bins):
        first, last = bin[[0, -1]].tolist()
        taps = bin - first, pixel, weight
        output[first : last + 1] = _totals(last + 1 - first, pixels, *taps, route)
    undefined = ~bins.valid
    if pooling.position_sensitive and pooling.rule == Rule.ALIGN:
        undefined |= bins.lack_samples()  # ps_roi_align divides zero by zero
    output = output.view(len(rois), pooling.rows, pooling.columns, -1).movedim(3, 1).contiguous()
    return output.masked_fill_(undefined[:, None, None, None], torch.nan)


def pool_backward(
    grad: Tensor, rois: Tensor, pooling: Pooling, shape: Sequence[int], route: str = "torch"
) -> Tensor:
    result = grad.new_zeros(shape)
    if pieces := [*_by_whole_bins(Bins(rois.to(working_dtype(grad)), shape, pooling))]:
        bin, pixel, weight = map(torch.cat, zip(*pieces))
        total = _totals(result[:, 0].numel(), _by_pixel(grad), pixel, bin, weight, route)
        result.movedim(1, -1).copy_(total.view_as(result.movedim(1, -1)))
    return result


def _by_pixel(maps: Tensor) -> Tensor:
    return maps.movedim(1, -1).flatten(0, 2)


def _totals(
    slots: int, rows: Tensor, slot: Tensor, row: Tensor, weight: Tensor, route: str
) -> Tensor:
    def terms(channels: slice) -> Tensor:
        return rows[:, channels].index_select(0, row).to(weight.dtype) * weight[:, None]

    return totals.by_slot_in_pieces(slots, slot, terms, rows.shape[1], route)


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
