"""What the kernels are compiled for, besides types. Only the precision changes a bit."""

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
_FEW_SPLITS = 8
# The longest line whose scale is found by the program that cuts it, by whether that reads across.
_LONGEST_SURVEYED = {False: 2**14, True: 2**10}

_NARROW, _USUAL, _WIDE = 16, 64, 128  # a tile's columns

_ON_INTEL = dict(ROWS=32, COLUMNS=32, STEP=32, num_warps=8)
_ON_NVIDIA = dict(ROWS=64, STEP=64, num_warps=4, num_stages=3)
# By the precision and the columns: other settings for NVIDIA, and how many such programs a
# processor runs at once. Triton waits after each product of integers, so these keep to few
# registers, and other programs use the time.
_TUNED: dict[tuple[Precision, int], tuple[dict[str, int], int]] = {
    (Precision(2, 3), _USUAL): (dict(maxnreg=128), 4),
    (Precision(2, 3), _WIDE): ({}, 2),
    (Precision(3, 3), _USUAL): (dict(ROWS=128, num_warps=8, maxnreg=128), 2),
    (Precision(3, 4), _USUAL): (dict(maxnreg=168), 3),
    (Precision(4, 4), _USUAL): (dict(num_stages=2, maxnreg=168), 3),
}
_UNTUNED: tuple[dict[str, int], int] = {}, 3
_PROCESSORS = 132  # those of an H100, which stands for any GPU
# In a program's time on a full GPU: that on an idle one, and how long the last ones run on.
_ALONE, _TAIL = 0.55, 0.25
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


class Tiling(NamedTuple):
    precision: Precision
    columns: int

    @classmethod
    def of(cls, result: Tensor, precision: Precision) -> Tiling:
        columns = result.shape[2]
        fills_wide_tiles = blocks(columns, _USUAL) % 2 == 0 and not result.is_xpu
        is_wide = fills_wide_tiles and (precision, _WIDE) in _TUNED
        return cls(precision, _NARROW if columns <= _NARROW else _WIDE if is_wide else _USUAL)

    def settings(self, device: torch.device) -> dict[str, int]:
        nvidia = {**_ON_NVIDIA, "COLUMNS": self.columns, **_TUNED.get(self, _UNTUNED)[0]}
        intel = {**_ON_INTEL, "COLUMNS": min(self.columns, _ON_INTEL["COLUMNS"])}
        return Tuning(nvidia=nvidia, intel=intel).on(device)

    def tiles(self, result: Tensor) -> int:
        rows, settings = result.shape[1] * result.shape[3:].numel(), self.settings(result.device)
        in_a_group = blocks(rows, settings["ROWS"]) * blocks(result.shape[2], settings["COLUMNS"])
        return len(result) * in_a_group


class Sharing(enum.Enum):
    """How many programs share each sum."""

    ONE = enum.auto()
    FEW = enum.auto()
    MANY = enum.auto()


class Variant(NamedTuple):
    cuttings: tuple[Cutting, ...]  # of each factor
    result: Access
    tiling: Tiling
    sharing: Sharing

    @classmethod
    def of(cls, both: Sequence[Lines], result: Tensor, precision: Precision) -> Variant:
        tiling = Tiling.of(result, precision)
        splits = count_splits(tiling, tiling.tiles(result), both[0].all_runs)
        several = Sharing.FEW if splits <= _FEW_SPLITS else Sharing.MANY
        sharing = Sharing.ONE if splits == 1 else several
        return cls((*map(Cutting.of, both),), Access.of_result(result), tiling, sharing)

    @property
    def slides(self) -> bool:
        return any(each.slides for each in self.cuttings)


@functools.lru_cache(maxsize=1024)
def count_splits(tiling: Tiling, tiles: int, runs: int) -> int:
    """The count with the shortest estimated time, of those whose sums fit in int32."""
    at_once = _TUNED.get(tiling, _UNTUNED)[1]

    def time(splits: int) -> float:
        load = tiles * splits / (_PROCESSORS * at_once)
        busiest = blocks(tiles * splits, _PROCESSORS) / at_once
        waves = max(busiest, _ALONE) if load <= 1 else load + _TAIL
        return waves * blocks(runs, splits) + (_TO_LAUNCH + _TO_JOIN * load if splits > 1 else 0)

    fewest = blocks(runs, TERMS_IN_INT32 // RUN)
    filling = (int(_PROCESSORS * each) // tiles for each in (0.5, 1, 2, 3, 4, 8))
    return min((min(max(splits, fewest), runs) for splits in (1, 2, 3, 4, *filling)), key=time)
