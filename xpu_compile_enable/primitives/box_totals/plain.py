"""Lists the taps, and hands them to `totals`. `route` is the one that that takes."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from ...runtime.tensors import working_dtype
from .. import totals
from ..boxes import Pooling, Rule
from ..boxes.plain import stack_planes
from ..boxes.plain_samples import Bins, Taps

_TAPS_AT_ONCE = 2**21  # of a gradient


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
    (images, channels, *sides), rows = shape, _by_pixel(grad)
    bins = Bins(rois.to(working_dtype(grad)), shape, pooling)
    result = grad.new_zeros(images * math.prod(sides), channels)
    for part, (bin, pixel, weight) in _by_whole_pixels(bins, len(result)):
        taps = pixel - part.start, bin, weight
        result[part] = _totals(part.stop - part.start, rows, *taps, route)
    return result.view(images, *sides, channels).movedim(3, 1).contiguous()


def _by_pixel(maps: Tensor) -> Tensor:
    return maps.movedim(1, -1).flatten(0, 2)


def _totals(
    slots: int, rows: Tensor, slot: Tensor, row: Tensor, weight: Tensor, route: str
) -> Tensor:
    def terms(channels: slice) -> Tensor:
        return rows[:, channels].index_select(0, row).to(weight.dtype) * weight[:, None]

    return totals.by_slot_in_pieces(slots, slot, terms, rows.shape[1], route)


def _with_a_weight(bins: Bins) -> Iterator[Taps]:
    for taps in bins.taps():
        sample, corner = (taps.weight != 0).nonzero(as_tuple=True)
        yield Taps(taps.bin[sample], taps.pixel[sample, corner], taps.weight[sample, corner])


def _by_whole_bins(bins: Bins) -> Iterator[Taps]:
    """The taps that have a weight, in pieces that no bin straddles."""
    waiting: list[Taps] = []
    for taps in _with_a_weight(bins):
        piece = Taps(*map(torch.cat, zip(*waiting, taps)))
        if len(piece.bin):
            cut = int((piece.bin < piece.bin[-1]).sum())
            waiting = [Taps(*[column[cut:] for column in piece])]
            if cut:
                yield Taps(*[column[:cut] for column in piece])
    yield from waiting


def _by_whole_pixels(bins: Bins, pixels: int) -> Iterator[tuple[slice, Taps]]:
    """Some pixels at a time, with all their taps. Those are listed anew, to bound the memory."""
    counts = bins.image.new_zeros(pixels)
    for taps in _with_a_weight(bins):
        counts += taps.pixel.bincount(minlength=pixels)
    sizes = (counts.cumsum(0) // _TAPS_AT_ONCE).unique_consecutive(return_counts=True)[1]
    ends = sizes.cumsum(0).tolist()
    for start, end in zip([0, *ends], ends):
        pieces = []
        for taps in _with_a_weight(bins):
            (kept,) = ((taps.pixel >= start) & (taps.pixel < end)).nonzero(as_tuple=True)
            pieces.append([column[kept] for column in taps])
        if pieces:
            yield slice(start, end), Taps(*map(torch.cat, zip(*pieces)))
