"""How a factor's bytes lie for the kernels.

The bytes lie in *lines*, each with all `k` of one pixel of one row. The product slides over these,
so a pixel is cut once, however many taps meet it. A line is made of *runs*. In memory, the first
runs of all lines come first, so that a tile of a product reads one piece.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor

from ...runtime.tensors import MOST_ELEMENTS
from ...runtime.tuning import blocks
from .rules import Sliding

RUN = 64  # bytes
SCALES_ALIGNED = 32  # the lines' scales come before the bytes, padded to a multiple of this


def three(values: Sequence[int], rest: int) -> tuple[int, ...]:
    """The kernels have three axes. Those that a call lacks come first."""
    return *[rest] * (3 - len(values)), *values


class Axis(NamedTuple):
    """The pixels that have lines, along one axis."""

    length: int
    step: int  # between them, in the factor's pixels
    by_place: int  # how many of them lie between two places
    by_tap: int

    @classmethod
    def of(cls, places: int, taps: int, step: int, gap: int) -> Axis:
        if taps == 1:
            return cls(places, step, 1, 0)
        if places == 1:
            return cls(taps, gap, 0, 1)
        return cls((places - 1) * step + (taps - 1) * gap + 1, 1, step, gap)


class Lines(NamedTuple):
    factor: Tensor
    axes: list[Axis]
    padding: tuple[int, ...]
    # If `k` would fill little of a line, the line holds the last axis's taps too: so many.
    folded: int
    folded_gap: int
    taps: tuple[int, ...]  # those that are not folded

    @classmethod
    def of(cls, left: Tensor, right: Tensor, result: Tensor, sliding: Sliding) -> list[Lines]:
        """Those of each factor."""
        (*taps, last), terms = three(right.shape[3:], 1), right.shape[2]
        folded = last if blocks(terms * last, RUN) < blocks(terms, RUN) * last else 1
        taps.append(last // folded)

        def lines(factor: Tensor, places: Sequence[int], sliding: Sliding) -> Lines:
            steps, gaps = three(sliding.steps, 1), three(sliding.gaps, 1)
            axes = [*map(Axis.of, three(places, 1), taps, steps, gaps)]
            return cls(factor, axes, three(sliding.padding, 0), folded, gaps[2], (*taps,))

        return [lines(left, result.shape[3:], sliding), lines(right, (), Sliding())]

    @property
    def rows(self) -> int:
        """Those of all groups."""
        return self.factor.shape[:2].numel()

    @property
    def pixels(self) -> int:
        return math.prod(axis.length for axis in self.axes)

    @property
    def total(self) -> int:
        return self.rows * self.pixels

    @property
    def runs(self) -> int:
        return blocks(self.factor.shape[2] * self.folded, RUN)

    @property
    def all_runs(self) -> int:
        """Those of one sum."""
        return self.runs * math.prod(self.taps)

    @property
    def is_turned(self) -> bool:
        """Whether the lines of one pixel lie side by side, and not those of one row."""
        return innermost(self.factor) < 2

    @property
    def pitches(self) -> tuple[int, int]:
        """The lines from one row to the next, and from one pixel to the next."""
        return (1, self.rows) if self.is_turned else (self.pixels, 1)

    @property
    def axis_pitches(self) -> list[int]:
        lengths = [axis.length for axis in self.axes]
        return [self.pitches[1] * math.prod(lengths[dim:]) for dim in (1, 2, 3)]

    @property
    def has_one_tap(self) -> bool:
        return self.folded * math.prod(self.taps) == 1

    @property
    def slides(self) -> bool:
        """Whether a line's pixel can be any but the first."""
        return self.pixels * self.factor.shape[3:].numel() > 1 or any(self.padding)


def as_matrices(
    left: Tensor, right: Tensor, result: Tensor, sliding: Sliding
) -> tuple[Tensor, Tensor, Tensor] | None:
    """The same product with no axes, if its tensors have such views. Its kernels are faster."""
    sides, taps, places = (each.shape[3:] for each in (left, right, result))
    if not sides or any(sliding.padding):
        return None
    if taps.numel() == 1 and places == sides and max(sliding.steps) == 1:
        a, out = left.transpose(1, 2), result.transpose(1, 2)
        if _can_flatten(a) and _can_flatten(out):
            return a.flatten(2).mT, right.flatten(2), out.flatten(2).mT
    elif places.numel() == 1 and taps == sides and max(sliding.gaps) == 1:
        fits = _can_flatten(left) and _can_flatten(right)
        return (left.flatten(2), right.flatten(2), result.flatten(2)) if fits else None
    return None


def _can_flatten(tensor: Tensor) -> bool:
    axes = [axis for axis in zip(tensor.shape[2:], tensor.stride()[2:]) if axis[0] > 1]
    return all(outer == size * pitch for (_, outer), (size, pitch) in zip(axes, axes[1:]))


def fit_int32(both: Sequence[Lines], result: Tensor) -> bool:
    planes = (each.total * each.runs * RUN for each in both)
    return max(planes) < MOST_ELEMENTS and can_be_indexed(result, *[n.factor for n in both])


def can_be_indexed(*tensors: Tensor) -> bool:
    return all(max(_extent(tensor), tensor.numel()) < MOST_ELEMENTS for tensor in tensors)


def _extent(tensor: Tensor) -> int:
    return sum((size - 1) * pitch for size, pitch in zip(tensor.shape, tensor.stride()))


def innermost(tensor: Tensor) -> int:
    moving = [dim for dim, size in enumerate(tensor.shape) if size > 1 and tensor.stride(dim)]
    return min(moving, key=tensor.stride, default=2)
