"""How a map is read at a coordinate."""

from __future__ import annotations

import enum
from typing import NamedTuple


class Interpolation(enum.IntEnum):
    """The values are torch's codes for grid_sample's `mode`."""

    LINEAR = 0
    NEAREST = 1
    CUBIC = 2


class Padding(enum.IntEnum):
    """The values are torch's codes for grid_sample's `padding_mode`."""

    ZEROS = 0
    BORDER = 1
    REFLECTION = 2


class Sampler(NamedTuple):
    interpolation: Interpolation
    padding: Padding
    align_corners: bool
    in_pixels: bool = False  # the coordinates count pixels, instead of running from -1 to 1

    @property
    def taps_per_axis(self) -> int:
        return (2, 1, 4)[self.interpolation]
