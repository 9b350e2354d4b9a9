"""Where the bins of boxes sample the map. `triton_samples.py` says the same in Triton."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ...runtime.tensors import slices
from .rules import FAR, Pooling, Rule, is_valid

_SAMPLES_AT_ONCE = 400_000  # in float32. Their taps and lists take about 130 MiB.


class Taps(NamedTuple):
    bin: Tensor  # counted through all boxes
    pixel: Tensor  # counted through all images, and their planes
    weight: Tensor


class Bins:
    """Sample `j` of a bin's `count` lies at `origin + (j + 0.5) * extent / count`.

    Each tensor is [boxes, bins, 2], with x before y.
    """

    def __init__(self, rois: Tensor, input_shape: Sequence[int], pooling: Pooling) -> None:
        images, _, self.height, self.width = input_shape
        self.pooling = pooling
        self.valid = is_valid(rois, images, pooling.scale)
        rois = rois.where(self.valid[:, None], 0)
        self.image = rois[:, 0].long()

        cells = [(x, y) for y in range(pooling.rows) for x in range(pooling.columns)]
        # A tensor, because some devices divide by a Python number through its reciprocal.
        constants = rois.new_tensor(
            [(self.width, self.height), (pooling.columns, pooling.rows), *cells]
        )
        self.sides = constants[0]
        corners = rois[:, None, 1:] * pooling.scale
        cut = _aligned_bins if pooling.rule == Rule.ALIGN else _whole_pixel_bins
        parts = cut(corners, constants[2:], constants[1], self.sides, pooling)
        self.origin, self.extent, self.count = torch.broadcast_tensors(*parts)

    def lack_samples(self) -> Tensor:
        """For each box, whether its divisor is zero."""
        return (self.count[:, 0] == 0).any(1)

    def taps(self) -> Iterator[Taps]:
        """The four taps of every sample near the map, a bounded number at a time."""
        first, near = self._near_the_map()
        near = (near.long() * self.valid[:, None, None]).flatten(0, 1)
        geometry = torch.stack([self.origin, self.extent, self.count, first], 2).flatten(0, 1)
        sizes = near[:, 0] * near[:, 1]
        ends = sizes.cumsum(0)
        for part in slices(int(ends[-1]), _SAMPLES_AT_ONCE * 4 // geometry.element_size()):
            sample = torch.arange(part.start, part.stop, device=ends.device)
            bin = torch.searchsorted(ends, sample, right=True)
            sample -= (ends - sizes)[bin]
            across = near[:, 0][bin]
            steps = torch.stack([sample % across, sample // across], 1)
            yield self._taps_of(bin, steps, *geometry[bin].unbind(1))

    def _near_the_map(self) -> tuple[Tensor, Tensor]:
        """The first sample that may lie on the map, and how many may. This bounds a huge box."""
        if self.pooling.ratio > 0:
            return torch.zeros_like(self.count), self.count
        count = self.count.clamp(min=0)
        step = (self.extent / count).where(count > 1, 1)
        first = ((-1 - self.origin) / step - 1).floor().clamp(min=0).minimum(count)
        end = ((self.sides - self.origin) / step + 1).ceil().minimum(count)
        return first, (end - first).clamp(min=0).minimum(2 * self.sides + 8)

    def _taps_of(
        self,
        bin: Tensor,
        steps: Tensor,
        origin: Tensor,
        extent: Tensor,
        count: Tensor,
        first: Tensor,
    ) -> Taps:
        place = origin + (first + steps + 0.5) * extent / count
        inside = (place >= -1) & (place <= self.sides)
        place = place.where(inside, 0).clamp(min=0).minimum(self.sides - 1)
        low = place.floor()
        fraction = place - low
        weights = torch.stack([1 - fraction, fraction], 2) * (inside / count)[:, :, None]

        bins = self.pooling.rows * self.pooling.columns
        plane = self.image[bin // bins]
        if self.pooling.position_sensitive:
            plane = plane * bins + bin % bins
        x, y = low.long().unbind(1)
        pixel = (plane * self.height + y) * self.width + x
        # A corner past the map's edge has weight zero, and the caller drops all such taps.
        corners = pixel[:, None] + pixel.new_tensor([0, 1, self.width, self.width + 1])
        return Taps(bin, corners, (weights[:, 1, :, None] * weights[:, 0, None, :]).flatten(1))


def _aligned_bins(
    corners: Tensor, cells: Tensor, bins: Tensor, sides: Tensor, pooling: Pooling
) -> tuple[Tensor, Tensor, Tensor]:
    start, end = (corners - 0.5 if pooling.aligned else corners).chunk(2, dim=2)
    extent = (end - start if pooling.aligned else (end - start).clamp(min=1)) / bins
    count = torch.full_like(extent, pooling.ratio) if pooling.ratio > 0 else extent.ceil()
    return start + cells * extent, extent, count


def _whole_pixel_bins(
    corners: Tensor, cells: Tensor, bins: Tensor, sides: Tensor, pooling: Pooling
) -> tuple[Tensor, Tensor, Tensor]:
    if pooling.rule == Rule.MAX:
        corners = corners.clamp(-FAR, FAR)
    whole = corners.trunc()
    start, end = (whole + (2 * (corners - whole)).trunc()).chunk(2, dim=2)  # halves away from zero
    extent = (end - start + int(pooling.rule == Rule.MAX)).clamp(min=1) / bins
    limit = sides - 1 if pooling.rule == Rule.MEAN else sides
    first = (start + (cells * extent).floor()).clamp(min=0).minimum(limit)
    last = (start + ((cells + 1) * extent).ceil()).clamp(min=0).minimum(limit)
    return first - 0.5, last - first, last - first
