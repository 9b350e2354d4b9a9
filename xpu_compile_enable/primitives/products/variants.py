"""What the kernels are compiled for, besides types and precision. None of it changes a bit."""

from __future__ import annotations

import enum
import functools
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ...runtime.tuning import Tuning, blocks
from .layouts import RUN, Lines, innermost
from .rules import TERMS_IN_INT32, Precision

_VECTOR = 8  # elements
_NARROW = 16  # columns
_FEW_SPLITS = 8
# The longest line whose scale is found by the program that cuts it, by whether that reads across.
_LONGEST_SURVEYED = {False: 2**14, True: 2**10}

_ON_INTEL = dict(ROWS=32, COLUMNS=32, STEP=32, num_warps=8)
_SQUARE = dict(ROWS=64, COLUMNS=64, STEP=64, num_warps=4, num_stages=3)
# NVIDIA's settings, and how many such programs an H100 runs at once. Triton waits after each
# product of integers, so these keep to few registers, and other programs use the time.
_PRODUCT = {
    Precision(2, 3): ({**_SQUARE, "maxnreg": 128}, 528),
    Precision(3, 3): ({**_SQUARE, "ROWS": 128, "num_warps": 8, "maxnreg": 128}, 264),
    Precision(3, 4): ({**_SQUARE, "maxnreg": 168}, 396),
    Precision(4, 4): (_SQUARE, 264),
}
# In a program's time on a full GPU: that on an idle one, and how long the last ones run on.
_ALONE, _TAIL = 0.7, 0.25
# In the time of one run: to launch the kernel that joins splits, and to join a GPU's fill of them.
_TO_LAUNCH, _TO_JOIN = 10, 18


class Access(NamedTuple):
    across_rows: bool  # whether neighbours in memory belong to different rows of a tile
    vector: int  # so many neighbours are always aligned, and inside or outside together

    @classmethod
    def of_factor(cls, lines: Lines) -> Access:
        factor, inner = lines.factor, innermost(lines.factor)
        if inner == 2:
            return cls(False, _vector(factor, inner) if lines.folded == 1 else 1)
        if inner > 2:
            return cls(lines.folded <= lines.axes[2].length, 1)
        return cls(True, _vector(factor, inner) if inner or factor.shape[1] == 1 else 1)

    @classmethod
    def of_result(cls, result: Tensor) -> Access:
        inner, has_gaps = innermost(result), result.shape[2] > 1 and result.stride(2) != 1
        return cls(inner not in (0, 2) or has_gaps, _vector(result, inner) if inner == 2 else 1)


def _vector(tensor: Tensor, inner: int) -> int:
    dims = (dim for dim, size in enumerate(tensor.shape) if size > 1 and dim != inner)
    extents = tensor.shape[inner], *map(tensor.stride, dims)
    is_aligned = tensor.stride(inner) == 1 and not any(n % _VECTOR for n in extents)
    return _VECTOR if is_aligned else 1


class Cutting(NamedTuple):
    access: Access
    surveys: bool  # the program that cuts a line also finds its scale, which saves a pass
    slides: bool
    folds: bool
    width: int  # of a tile, in terms

    @classmethod
    def of(cls, lines: Lines) -> Cutting:
        access, length = Access.of_factor(lines), lines.runs * RUN
        is_short = length <= _LONGEST_SURVEYED[access.across_rows]
        surveys = lines.has_one_tap and (lines.slides or is_short)
        if access.across_rows:
            width = 256 if surveys and length >= 512 else 64
        else:
            width = max(each for each in (64, 256, 1024) if each <= length)
        return cls(access, surveys, lines.slides, lines.folded > 1, width)


class Sharing(enum.Enum):
    """How many programs share each sum."""

    ONE = enum.auto()
    FEW = enum.auto()
    MANY = enum.auto()


class Variant(NamedTuple):
    cuttings: tuple[Cutting, ...]  # of each factor
    result: Access
    is_narrow: bool
    sharing: Sharing

    @classmethod
    def of(cls, both: Sequence[Lines], result: Tensor, precision: Precision) -> Variant:
        is_narrow = result.shape[2] <= _NARROW
        tiles = count_tiles(result, settings_for(result.device, precision, is_narrow))
        splits = count_splits(tiles, both[0].all_runs, precision)
        several = Sharing.FEW if splits <= _FEW_SPLITS else Sharing.MANY
        sharing = Sharing.ONE if splits == 1 else several
        return cls((*map(Cutting.of, both),), Access.of_result(result), is_narrow, sharing)

    @property
    def slides(self) -> bool:
        return any(each.slides for each in self.cuttings)


def settings_for(device: torch.device, precision: Precision, is_narrow: bool) -> dict[str, int]:
    tuning = Tuning(nvidia=_SQUARE if is_narrow else _PRODUCT[precision][0], intel=_ON_INTEL)
    return {**tuning.on(device), "COLUMNS": _NARROW} if is_narrow else tuning.on(device)


def count_tiles(result: Tensor, settings: dict[str, int]) -> int:
    groups, rows, columns = len(result), result.shape[1] * result.shape[3:].numel(), result.shape[2]
    return groups * blocks(rows, settings["ROWS"]) * blocks(columns, settings["COLUMNS"])


@functools.lru_cache(maxsize=1024)
def count_splits(tiles: int, runs: int, precision: Precision) -> int:
    """The count with the shortest estimated time, of those whose sums fit in int32."""
    at_once = _PRODUCT[precision][1]

    def time(splits: int) -> float:
        load = tiles * splits / at_once
        waves = max(load, _ALONE) if load <= 1 else load + _TAIL
        return waves * blocks(runs, splits) + (_TO_LAUNCH + _TO_JOIN * load if splits > 1 else 0)

    fewest = blocks(runs, TERMS_IN_INT32 // RUN)
    filling = (int(at_once * waves) // tiles for waves in (0.25, 0.5, 0.75, 1, 2))
    return min((min(max(splits, fewest), runs) for splits in (1, 2, 3, 4, *filling)), key=time)
