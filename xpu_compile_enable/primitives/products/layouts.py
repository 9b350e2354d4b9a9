"""How a factor's bytes lie for the kernels, and how those read and write a tensor's memory.

The bytes lie in *lines*, each with all `k` of one pixel of one row. The product slides over these,
so a pixel is cut once, however many taps meet it.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor

from ...runtime.tuning import blocks
from .rules import TERMS_IN_INT32, Sliding

RUN = 64  # a line is padded to a multiple of so many bytes
_VECTOR = 8  # elements
_SHORT_LINE, _MANY_LINES = 1024, 4096
_LONG_SUM, _FEW_SUMS = 1024, 2**20
_NARROW = 16  # columns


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
    def runs(self) -> int:
        return blocks(self.factor.shape[2] * self.folded, RUN)

    @property
    def all_runs(self) -> int:
        """Those of one sum."""
        return self.runs * math.prod(self.taps)

    @property
    def pitches(self) -> tuple[int, int]:
        """The lines from one row to the next, and from one pixel to the next."""
        return (1, self.rows) if _innermost(self.factor) < 2 else (self.pixels, 1)

    @property
    def axis_pitches(self) -> list[int]:
        lengths = [axis.length for axis in self.axes]
        return [self.pitches[1] * math.prod(lengths[dim:]) for dim in (1, 2, 3)]

    @property
    def has_one_tap(self) -> bool:
        return self.folded * math.prod(self.taps) == 1

    @property
    def surveys_itself(self) -> bool:
        """Whether the program that cuts a line also finds its scale. That saves a pass."""
        has_pixels = self.pixels * self.factor.shape[3:].numel() > 1
        keeps_a_gpu_busy = self.factor.shape[2] <= _SHORT_LINE or self.rows >= _MANY_LINES
        return self.has_one_tap and (has_pixels or keeps_a_gpu_busy)


def fit_int32(both: Sequence[Lines], result: Tensor) -> bool:
    sizes = (max(n.rows * n.pixels * n.runs * RUN, n.factor.numel()) for n in both)
    return max(*sizes, result.numel()) < 2**31 - 2**16


class Access(NamedTuple):
    across_rows: bool  # whether neighbours in memory belong to different rows of a tile
    vector: int  # so many neighbours are always aligned, and inside or outside together

    @classmethod
    def of_factor(cls, lines: Lines) -> Access:
        factor, inner = lines.factor, _innermost(lines.factor)
        if inner == 2:
            return cls(False, _vector(factor, inner) if lines.folded == 1 else 1)
        if inner > 2:
            return cls(lines.folded <= lines.axes[2].length, 1)
        return cls(True, _vector(factor, inner) if inner or factor.shape[1] == 1 else 1)

    @classmethod
    def of_result(cls, result: Tensor) -> Access:
        inner = _innermost(result)
        return cls(inner not in (0, 2), _vector(result, inner) if inner == 2 else 1)


def _innermost(tensor: Tensor) -> int:
    moving = [dim for dim, size in enumerate(tensor.shape) if size > 1 and tensor.stride(dim)]
    return min(moving, key=tensor.stride, default=2)


def _vector(tensor: Tensor, inner: int) -> int:
    dims = (dim for dim, size in enumerate(tensor.shape) if size > 1 and dim != inner)
    extents = tensor.shape[inner], *map(tensor.stride, dims)
    is_aligned = tensor.stride(inner) == 1 and not any(n % _VECTOR for n in extents)
    return _VECTOR if is_aligned else 1


class Variant(NamedTuple):
    """What the kernels are compiled for, besides types and precision."""

    accesses: tuple[Access, ...]  # of the left factor, the right one and the result
    surveys: tuple[bool, ...]  # for each factor
    is_narrow: bool
    is_split: bool  # several programs share each sum

    @classmethod
    def of(cls, both: Sequence[Lines], result: Tensor) -> Variant:
        accesses = *map(Access.of_factor, both), Access.of_result(result)
        surveys = tuple(each.surveys_itself for each in both)
        terms = both[0].all_runs * RUN
        is_split = terms > TERMS_IN_INT32 or (terms >= _LONG_SUM and result.numel() <= _FEW_SUMS)
        return cls(accesses, surveys, result.shape[2] <= _NARROW, is_split)
