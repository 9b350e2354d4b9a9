"""Pooling boxes by plain operations, in pieces that keep the scratch memory under 256 MiB."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from ..boxes import Pooling, Rule, is_good
from ..lists import Lists, add_at
from ..tensors import slices, working_dtype
from .box_samples import Bins

_BINS_AT_ONCE = 2**16
_PIXELS_AT_ONCE = 2**19
_BYTES_AT_ONCE = 2**25  # of one piece of the input or of the result

Window = tuple[slice, slice]  # images, and rows of them


def pool(input: Tensor, rois: Tensor, pooling: Pooling) -> Tensor:
    dtype, maps = working_dtype(input), _stack_planes(input, pooling)
    output = input.new_empty(len(rois), maps.shape[1], pooling.rows, pooling.columns)
    for group in _box_groups(rois, pooling):
        bins = Bins(rois[group].to(dtype), input.shape, pooling)
        undefined = ~bins.good
        if pooling.position_sensitive and pooling.rule == Rule.ALIGN:
            undefined |= bins.lack_samples()  # ps_roi_align divides zero by zero
        for channels, total in _totals(output[group], dtype):
            total.masked_fill_(undefined[:, None, None, None], torch.nan)
            for (images, rows), bin, pixel, weight in _taps_by_window(bins, maps):
                lists = Lists.already_grouped(bin, pixel, weight, total[:, 0].numel())
                _add_lists(total, lists, maps[images, channels, rows])
    return output


def spread(
    grad: Tensor, rois: Tensor, input_shape: Sequence[int], pooling: Pooling, argmax: Tensor | None
) -> Tensor:
    dtype, result = working_dtype(grad), grad.new_empty(input_shape)
    rois = rois.to(dtype)
    for channels, total in _totals(_stack_planes(result, pooling), dtype):
        if argmax is not None:
            _add_at_maxima(total, grad[:, channels], argmax[:, channels], rois, pooling)
            continue
        for group in _box_groups(rois, pooling):
            bins = Bins(rois[group], input_shape, pooling)
            for (images, rows), bin, pixel, weight in _taps_by_window(bins, total):
                window = total[images, :, rows]
                lists = Lists.by_destination(pixel, bin, weight, window[:, 0].numel())
                _add_lists(window, lists, grad[group, channels])
    return result


def shield(rois: Tensor, images: int, scale: float, far: float) -> tuple[Tensor, Tensor]:
    """Boxes that a stock kernel can take, none past `far`, and which of them replace bad ones."""
    good = is_good(rois, images, scale)[:, None]
    return rois.where(good, 0).clamp(-far, far), ~good[:, :, None, None]


def _stack_planes(maps: Tensor, pooling: Pooling) -> Tensor:
    """With each bin's channels one below the other, a position-sensitive map is a taller one."""
    return maps.reshape(len(maps), maps.shape[1] // pooling.planes, -1, maps.shape[3])


def _box_groups(rois: Tensor, pooling: Pooling) -> Iterator[slice]:
    return slices(len(rois), _BINS_AT_ONCE // (pooling.rows * pooling.columns))


def _totals(result: Tensor, dtype: torch.dtype) -> Iterator[tuple[slice, Tensor]]:
    """Zeroed sums for `result`: itself, or float32 stand-ins for a few channels at a time."""
    if result.dtype == dtype:
        yield slice(None), result.zero_()
        return
    for channels in slices(result.shape[1], _BYTES_AT_ONCE // (4 * result[:, 0].numel())):
        total = result.new_zeros(result[:, channels].shape, dtype=dtype)
        yield channels, total
        result[:, channels] = total


def _taps_by_window(bins: Bins, maps: Tensor) -> Iterator[tuple[Window, Tensor, Tensor, Tensor]]:
    """Each window's taps, with their pixels counted from its start."""
    count, _, height, width = maps.shape
    for taps in bins.taps():
        lowest, highest = 0, count * height * width
        if highest > _PIXELS_AT_ONCE:  # there are several windows, and most may hold no tap
            lowest, highest = torch.stack(taps.pixel.aminmax()).tolist()
        for images in slices(count, _PIXELS_AT_ONCE // (height * width)):
            for rows in slices(height, _PIXELS_AT_ONCE // width):
                start = (images.start * height + rows.start) * width
                end = ((images.stop - 1) * height + rows.stop) * width
                if end <= lowest or start > highest:
                    continue
                kept = (taps.weight != 0) & (taps.pixel >= start) & (taps.pixel < end)
                sample, corner = kept.nonzero(as_tuple=True)
                if len(sample):
                    pixel, weight = taps.pixel[sample, corner] - start, taps.weight[sample, corner]
                    yield (images, rows), taps.bin[sample], pixel, weight


def _add_lists(total: Tensor, lists: Lists, source: Tensor) -> None:
    """Both are [batch, channels, y, x], and the lists count their cells through the batch."""
    cells = max(total[:, 0].numel(), source[:, 0].numel())
    for channels in slices(total.shape[1], _BYTES_AT_ONCE // (cells * total.element_size())):
        part = total[:, channels].movedim(1, -1)
        rows = source[:, channels].movedim(1, -1).flatten(0, 2).to(total.dtype).contiguous()
        part += lists.sum(rows).view(part.shape)


def _add_at_maxima(
    total: Tensor, grad: Tensor, argmax: Tensor, rois: Tensor, pooling: Pooling
) -> None:
    images, channels, height, width = total.shape
    good = is_good(rois, images, pooling.scale)[:, None, None, None]
    for group in slices(len(rois), _PIXELS_AT_ONCE // grad[0].numel()):
        chosen = (good[group] & (argmax[group] >= 0)).nonzero(as_tuple=True)
        plane = rois[group, 0][chosen[0]].long() * channels + chosen[1]
        positions = plane * (height * width) + argmax[group][chosen]
        add_at(total.view(-1), positions, grad[group][chosen].to(total.dtype))
