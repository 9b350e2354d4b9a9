"""Pooling boxes by plain operations, in pieces that keep the scratch memory under 256 MiB."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from ...runtime.tensors import slices, working_dtype
from ..sorted_sums.plain import CsrMatrix, add_at
from .plain_samples import Bins
from .rules import Pooling, Rule, is_valid

_BINS_AT_ONCE = 2**16
_PIXELS_AT_ONCE = 2**19
_BYTES_AT_ONCE = 2**25  # of one piece of the input or of the result

Window = tuple[slice, slice]  # images, and rows of them


def pool(input: Tensor, rois: Tensor, pooling: Pooling) -> Tensor | tuple[Tensor, Tensor]:
    dtype, maps = working_dtype(input), stack_planes(input, pooling)
    output = input.new_empty(len(rois), maps.shape[1], pooling.rows, pooling.columns)
    for group in _box_groups(rois, pooling):
        bins = Bins(rois[group].to(dtype), input.shape, pooling)
        undefined = ~bins.valid
        if pooling.position_sensitive and pooling.rule == Rule.ALIGN:
            undefined |= bins.lack_samples()  # ps_roi_align divides zero by zero
        for channels, total in _totals(output[group], dtype):
            total.masked_fill_(undefined[:, None, None, None], torch.nan)
            for (images, rows), bin, pixel, weight in _taps_by_window(bins, maps):
                matrix = CsrMatrix.of_sorted(bin, pixel, weight, total[:, 0].numel())
                _add_product(total, matrix, maps[images, channels, rows])
    return (output, channel_mapping(output)) if pooling.position_sensitive else output


def channel_mapping(output: Tensor) -> Tensor:
    channels = torch.arange(output.shape[1:].numel(), dtype=torch.int32, device=output.device)
    return channels.view(output.shape[1:]).repeat(len(output), 1, 1, 1)


def pool_backward(
    grad: Tensor, rois: Tensor, pooling: Pooling, input_shape: Sequence[int], argmax: Tensor | None
) -> Tensor:
    dtype, result = working_dtype(grad), grad.new_empty(input_shape)
    rois = rois.to(dtype)
    for channels, total in _totals(stack_planes(result, pooling), dtype):
        if argmax is not None:
            _add_at_maxima(total, grad[:, channels], argmax[:, channels], rois, pooling)
            continue
        for group in _box_groups(rois, pooling):
            bins = Bins(rois[group], input_shape, pooling)
            for (images, rows), bin, pixel, weight in _taps_by_window(bins, total):
                window = total[images, :, rows]
                matrix = CsrMatrix.of(pixel, bin, weight, window[:, 0].numel())
                _add_product(window, matrix, grad[group, channels])
    return result


def max_pool(input: Tensor, rois: Tensor, pooling: Pooling) -> tuple[Tensor, Tensor]:
    dtype, (_, channels, _, width) = working_dtype(input), input.shape
    bins = Bins(rois.to(dtype), input.shape, pooling._replace(rule=Rule.MAX))
    first, size = (bins.origin + 0.5).long().flatten(0, 1), bins.count.long().flatten(0, 1)
    image = bins.image.repeat_interleave(pooling.rows * pooling.columns)
    across, down = size.amax(0).clamp(min=1).tolist()
    cell = torch.arange(across * down, device=input.device)
    x, y = cell % across, cell // across  # in the largest bin, which every bin is padded to
    lowest, planes = torch.finfo(dtype).min, input.flatten(2).mT

    output, argmax = input.new_empty(len(first), channels), size.new_empty(len(first), channels)
    at_once = _BYTES_AT_ONCE // (dtype.itemsize * len(cell))
    for some in slices(channels, at_once):
        for group in slices(len(first), at_once // channels):
            inside = (x < size[group, :1]) & (y < size[group, 1:])
            pixel = ((first[group, 1:] + y) * width + first[group, :1] + x) * inside
            values = planes[:, :, some][image[group, None], pixel].to(dtype)
            # As in the stock kernel, NaN and -inf never win.
            best, place = values.where(inside[:, :, None] & (values > lowest), lowest).max(1)
            output[group, some] = best.where(inside[:, :1], 0)
            argmax[group, some] = pixel.gather(1, place).where(best > lowest, -1)

    def by_box(cells: Tensor) -> Tensor:
        return cells.view(len(rois), pooling.rows, pooling.columns, -1).movedim(3, 1).contiguous()

    bad = ~bins.valid[:, None, None, None]
    return by_box(output).masked_fill_(bad, torch.nan), by_box(argmax.int()).masked_fill_(bad, -1)


def stack_planes(maps: Tensor, pooling: Pooling) -> Tensor:
    """Stack the planes of a position-sensitive map, one for each bin, into an ordinary tall map."""
    return maps.reshape(len(maps), maps.shape[1] // pooling.planes, -1, maps.shape[3])


def _box_groups(rois: Tensor, pooling: Pooling) -> Iterator[slice]:
    return slices(len(rois), _BINS_AT_ONCE // (pooling.rows * pooling.columns))


def _totals(result: Tensor, dtype: torch.dtype) -> Iterator[tuple[slice, Tensor]]:
    """Yield some channels of `result` at a time, with zeros in which the caller sums them.

    Half precision is summed in float32 scratch, which is then copied into `result`.
    """
    if result.dtype == dtype:
        yield slice(None), result.zero_()
        return
    for channels in slices(result.shape[1], _BYTES_AT_ONCE // (4 * result[:, 0].numel())):
        total = result.new_zeros(result[:, channels].shape, dtype=dtype)
        yield channels, total
        result[:, channels] = total


def _taps_by_window(bins: Bins, maps: Tensor) -> Iterator[tuple[Window, Tensor, Tensor, Tensor]]:
    """Cut the maps into windows, and yield each window's taps, counting from its first pixel."""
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


def _add_product(total: Tensor, matrix: CsrMatrix, source: Tensor) -> None:
    """Add `matrix @ source` to `total`, for each channel.

    Both tensors are [batch, channels, y, x], and the matrix indexes their flattened batch, y and x.
    """
    cells = max(total[:, 0].numel(), source[:, 0].numel())
    for channels in slices(total.shape[1], _BYTES_AT_ONCE // (cells * total.element_size())):
        part = total[:, channels].movedim(1, -1)
        rows = source[:, channels].movedim(1, -1).flatten(0, 2).to(total.dtype).contiguous()
        part += (matrix @ rows).view(part.shape)


def _add_at_maxima(
    total: Tensor, grad: Tensor, argmax: Tensor, rois: Tensor, pooling: Pooling
) -> None:
    images, channels, height, width = total.shape
    valid = is_valid(rois, images, pooling.scale)[:, None, None, None]
    for group in slices(len(rois), _PIXELS_AT_ONCE // grad[0].numel()):
        chosen = (valid[group] & (argmax[group] >= 0)).nonzero(as_tuple=True)
        plane = rois[group, 0][chosen[0]].long() * channels + chosen[1]
        positions = plane * (height * width) + argmax[group][chosen]
        add_at(total.view(-1), positions, grad[group][chosen].to(total.dtype))
