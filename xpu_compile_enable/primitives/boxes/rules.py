"""How boxes are cut into bins, and which boxes are bad."""

from __future__ import annotations

import enum
from typing import NamedTuple

from torch import Tensor

MAX_BINS = 2**15 - 1  # along a side, because the kernels pack two bin numbers into one int32
MAX_SIDE = 2**24  # pixels along a side; float32 coordinates cannot tell more pixels apart
FAR = 2.0**29  # pixels at which roi_pool cuts a box off, as its stock kernel counts in int32


class Rule(enum.IntEnum):
    """How a box is cut into bins. Every rule but ALIGN puts one sample on each whole pixel."""

    ALIGN = 0
    MEAN = 1  # ps_roi_pool's forward, which never reads the last row and column
    MEAN_TO_EDGE = 2  # ps_roi_pool's backward, which does write the last row and column
    MAX = 3  # roi_pool's forward
    AROUND_MAX = 4  # roi_pool's backward: slightly wider, in case a stock forward rounded otherwise


class Pooling(NamedTuple):
    rule: Rule
    scale: float
    rows: int
    columns: int
    ratio: int = 0  # samples along a bin's side; if not positive, about one for each pixel
    aligned: bool = False
    position_sensitive: bool = False  # each bin reads channels of its own

    @property
    def planes(self) -> int:
        """Input channels for each output channel."""
        return self.rows * self.columns if self.position_sensitive else 1


def is_valid(rois: Tensor, images: int, scale: float) -> Tensor:
    """Whether each box names an image and has a finite place and size."""
    corners = rois[:, 1:] * scale
    return names_an_image(rois, images) & (corners[:, 2:] - corners[:, :2]).isfinite().all(1)


def names_an_image(rois: Tensor, images: int) -> Tensor:
    return (rois[:, 0] > -1) & (rois[:, 0] < images)  # stock kernels truncate the index
