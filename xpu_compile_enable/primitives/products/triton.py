"""Launches the kernels of an exact product: cut both factors into bytes, then multiply those."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor

from ...runtime.matrix_units import twice_the_registers
from ...runtime.memory import unfilled
from ...runtime.tensors import slices
from ...runtime.tuning import Tuning, blocks
from ..totals import triton as totals
from . import triton_cutting, triton_product
from .rules import LEVELS, MOST_DIMS, TERMS_IN_INT32, Arrangement, largest_finite, shifts

_TERMS = 64  # the terms of a row of bytes are padded to a multiple of this
_BYTES_AT_ONCE = 2**28  # of the left factor
_PROGRAMS = 256  # a long sum is split until there are about so many
_FEWEST_TERMS = 512  # of one split

_CUT = Tuning(nvidia=dict(ROWS=64, num_warps=4), intel=dict(ROWS=16, num_warps=8))
_PRODUCT = Tuning(
    nvidia=dict(ROWS=128, COLUMNS=64, STEP=64, num_warps=8, num_stages=3),
    intel=dict(ROWS=32, COLUMNS=32, STEP=32, num_warps=8),
)
_FINISH = Tuning(nvidia=dict(BLOCK=256, num_warps=4), intel=dict(BLOCK=128, num_warps=4))
_INFINITIES = Tuning(nvidia=dict(SIDE=32, num_warps=4), intel=dict(SIDE=16, num_warps=4))


class _Side(NamedTuple):
    values: Tensor  # [groups, *rows, *terms], each with MOST_DIMS dimensions
    shift: Tensor  # [groups, rows], contiguous

    @classmethod
    def of(cls, factor: Tensor, arrangement: Arrangement, digits: int) -> _Side:
        view, dims = arrangement.view(factor), arrangement.scaled_along
        find = totals.largest_finite if totals.Grid.of(factor, dims) else largest_finite
        shift = arrangement.by_row(shifts(find(factor, dims), digits), factor)
        for _ in range(MOST_DIMS - arrangement.term_dims):
            view = view.unsqueeze(shift.dim())
        for _ in range(MOST_DIMS + 1 - shift.dim()):
            view = view.unsqueeze(1)
        return cls(view, shift.reshape(len(shift), -1).contiguous())

    @property
    def layout(self) -> tuple[int, ...]:
        """The sizes but the outermost of the rows and of the terms, and then all the strides."""
        shape = self.values.shape
        return (*shape[2 : 1 + MOST_DIMS], *shape[2 + MOST_DIMS :], *self.values.stride())


def multiply(
    left: Tensor, right: Tensor, of_left: Arrangement, of_right: Arrangement, digits: int
) -> Tensor:
    a, b = _in_memory_order(_Side.of(left, of_left, digits), _Side.of(right, of_right, digits))
    (groups, rows), columns, device = a.shift.shape, b.shift.shape[1], left.device
    terms = a.values.shape[-MOST_DIMS:].numel()
    result = unfilled((groups, rows, columns), torch.float32, device)
    is_infinite = torch.zeros(1, dtype=torch.int32, device=device)
    right_bytes = _cut(b, slice(0, columns), terms, digits, is_infinite)
    at_once = _BYTES_AT_ONCE // (groups * digits * right_bytes.shape[3])
    for some in slices(rows, max(at_once // 128, 1) * 128):
        left_bytes = _cut(a, some, terms, digits, is_infinite)
        _multiply_bytes(left_bytes, right_bytes, a.shift, b.shift, result, some.start)

    settings = _INFINITIES.on(device)
    tiles = groups * blocks(rows, settings["SIDE"]) * blocks(columns, settings["SIDE"])
    triton_cutting.put_infinities(
        (min(tiles, 4 * _PROGRAMS), 1), a.values, b.values, is_infinite, result,
        tiles, rows, columns, terms, *a.layout, *b.layout, **settings, **_registers(left),
    )  # fmt: skip
    return result


def _registers(tensor: Tensor) -> dict[str, str]:
    return {"grf_mode": twice_the_registers()} if tensor.is_xpu else {}


def _in_memory_order(a: _Side, b: _Side) -> tuple[_Side, _Side]:
    """Exact sums may take their terms in any order. Take the one in which the left ones lie."""
    strides, first = a.values.stride(), 1 + MOST_DIMS
    dims = range(first, first + MOST_DIMS)
    order = *range(first), *sorted(dims, key=lambda d: (a.values.shape[d] > 1, -strides[d]))
    return a._replace(values=a.values.permute(order)), b._replace(values=b.values.permute(order))


def _cut(side: _Side, some: slice, terms: int, digits: int, is_infinite: Tensor) -> Tensor:
    """Some rows as bytes: [digits, groups, rows, padded terms]."""
    (groups, all_rows), rows, runs = side.shift.shape, some.stop - some.start, blocks(terms, _TERMS)
    out = unfilled((digits, groups, rows, runs * _TERMS), torch.int8, side.values.device)
    settings = _CUT.on(out.device)
    triton_cutting.cut_into_bytes(
        (groups * blocks(rows, settings["ROWS"]) * runs, 1),
        side.values, side.shift, is_infinite, out,
        groups, all_rows, some.start, rows, terms, runs, *side.layout,
        DIGITS=digits, TERMS=_TERMS, **settings,
    )  # fmt: skip
    return out


def _multiply_bytes(
    a: Tensor, b: Tensor, row_shift: Tensor, column_shift: Tensor, result: Tensor, first_row: int
) -> None:
    (digits, groups, rows, terms), (_, all_rows, columns) = a.shape, result.shape
    settings, runs = _PRODUCT.on(a.device), terms // _TERMS
    tiles = groups * blocks(rows, settings["ROWS"]) * blocks(columns, settings["COLUMNS"])
    per_split = max(blocks(runs, max(_PROGRAMS // tiles, 1)), _FEWEST_TERMS // _TERMS)
    per_split = min(per_split, TERMS_IN_INT32 // _TERMS)
    splits = blocks(runs, per_split)
    shape = (splits, LEVELS, groups, rows, columns) if splits > 1 else (1,)
    tensors = row_shift, column_shift, unfilled(shape, torch.int32, a.device), result
    sizes = groups, all_rows, first_row, rows, columns, splits
    triton_product.multiply_bytes(
        (tiles * splits, 1), a, b, *tensors, *sizes, runs, per_split,
        DIGITS=digits, TERMS=_TERMS, **settings, **_registers(a),
    )  # fmt: skip
    if splits > 1:
        settings = _FINISH.on(a.device)
        grid = blocks(groups * rows * columns, settings["BLOCK"]), 1
        triton_product.join_splits(grid, *tensors, *sizes, DIGITS=digits, **settings)
