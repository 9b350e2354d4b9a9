"""The unit in which terms are counted, and how a kernel sees a tensor."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor

from ...runtime.tensors import MOST_ELEMENTS, memory_order

BITS = 38  # of the largest term
ROOM = 2 ** (62 - BITS)  # a sum of twice as many terms gives up a bit for each doubling

TILE = 2048  # elements, on NVIDIA
_NARROWEST = 64  # columns
_MANY_TILES, _FEW_STEPS = 512, 12


def bits_given_up(terms: int) -> int:
    return max((terms // ROOM).bit_length() - 1, 0)


class Grid(NamedTuple):
    """A tensor as [batches, rows, columns] in memory.

    With `sums_rows`, each row is summed over its columns and the batches. Otherwise each column of
    each batch is summed.
    """

    batches: int
    rows: int
    columns: int
    sums_rows: bool

    @classmethod
    def of(cls, tensor: Tensor, dims: Sequence[int]) -> Grid | None:
        """None if the tensor has gaps, or if summed and kept dimensions alternate more often."""
        order = memory_order(tensor)
        if order is None or tensor.numel() >= MOST_ELEMENTS:
            return None
        long = (dim for dim in order if tensor.shape[dim] > 1)
        runs = [
            (is_summed, math.prod(tensor.shape[dim] for dim in run))
            for is_summed, run in itertools.groupby(long, lambda dim: dim in dims)
        ]
        if not 0 < len(runs) <= 3:
            return None
        *_, batches, rows, columns = 1, 1, *[size for _, size in runs]
        return cls(batches, rows, columns, sums_rows=runs[-1][0])

    @property
    def sums(self) -> int:
        return self.rows if self.sums_rows else self.batches * self.columns

    @property
    def terms(self) -> int:
        """Those of one sum."""
        return self.batches * self.columns if self.sums_rows else self.rows


class Walk(NamedTuple):
    """What the kernels are compiled for, besides the type. None of it changes a bit."""

    sums_rows: bool
    is_aligned: bool
    width: int  # of a tile, in columns
    is_whole: bool  # one program takes all terms of a sum, so one launch does everything

    @classmethod
    def of(cls, grid: Grid) -> Walk:
        width = next((n for n in (TILE, 256) if grid.sums_rows and n <= grid.terms), _NARROWEST)
        sums, terms = (TILE // width, width) if grid.sums_rows else (width, TILE // width)
        is_whole = grid.sums >= _MANY_TILES * sums or grid.terms <= _FEW_STEPS * terms
        return cls(grid.sums_rows, grid.columns % 16 == 0, width, is_whole)
