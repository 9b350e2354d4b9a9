"""The exact product, from stock products of float32 that hold one byte each.

Every partial sum is a whole number that float32 holds. So the order of the additions cannot matter,
and neither can TF32. A CPU that can multiply the bytes themselves does so.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from ...runtime.tensors import slices
from . import cpu_bytes
from .rules import LARGEST_PRODUCT, LEVELS, TERMS_IN_INT32, Arrangement, largest_finite, shifts

_TERMS_IN_FLOAT32 = 2**24 // LARGEST_PRODUCT
_TILE_ON_CPU, _TILE_ON_GPU = 2**18, 2**23  # elements: one fits a cache, the other bounds the memory
_FEWEST_ROWS = 128  # of a tile, or its product would be slow

Piece = tuple[Any, ...]  # a slice for each dimension


def multiply(
    left: Tensor, right: Tensor, of_left: Arrangement, of_right: Arrangement, digits: int
) -> Tensor:
    left_shift = shifts(largest_finite(left, of_left.scaled_along), digits)
    right_shift = shifts(largest_finite(right, of_right.scaled_along), digits)
    row_shift = of_left.by_row(left_shift, left).flatten(1)[:, :, None]
    column_shift = of_right.by_row(right_shift, right).flatten(1)[:, None]
    (groups, rows, _), columns = row_shift.shape, column_shift.shape[2]
    terms = of_left.view(left).shape[-of_left.term_dims :].numel()
    in_bytes = left.is_cpu and cpu_bytes.can_multiply(rows, columns, terms)
    dtype = torch.int8 if in_bytes else torch.float32
    a = [*map(of_left.view, _cut(left, left_shift, digits, dtype))]
    b = [*map(of_right.view, _cut(right, right_shift, digits, dtype))]

    result = left.new_empty(groups, rows, columns, dtype=torch.float32)
    for some, part, levels in _levels_by_tile(a, b, of_left.term_dims, LEVELS):
        powers = 16 * digits - 40 - row_shift[some, part], -column_shift[some]
        result[some, part] = _rounded(levels, *powers)
    if not (_is_finite(left) and _is_finite(right)):
        signs = [of_left.view(_signs(left))], [of_right.view(_signs(right))]
        for some, part, sums in _levels_by_tile(*signs, of_left.term_dims, 1):
            sums = sums[:, :, 0]
            result[some, part] = result[some, part].where(sums.isfinite(), sums)
    return result


def _rounded(levels: Tensor, of_row: Tensor, of_column: Tensor) -> Tensor:
    """Join the levels, and multiply by these powers of two."""
    *higher, total = levels.float().unbind(2)
    for place, level in enumerate(reversed(higher), 1):
        total = total.add(level, alpha=256.0**place)  # the product is exact, fused or not
    # In halves, so that nothing overflows or underflows unless the result does.
    total *= _two_to(of_row >> 1) * _two_to(of_column >> 1)
    return total.mul_(_two_to(of_row - (of_row >> 1)) * _two_to(of_column - (of_column >> 1)))


def _two_to(power: Tensor) -> Tensor:
    return ((power + 127) << 23).view(torch.float32)


def _cut(factor: Tensor, shift: Tensor, digits: int, dtype: torch.dtype) -> list[Tensor]:
    """The digits, the highest first. Infinity and NaN count as zero."""
    rest = (factor * _two_to(shift)).round_().nan_to_num_(0, 0, 0).int()
    found = []
    for place in range(digits):
        found.append(rest.to(torch.int8).to(dtype))  # the lowest byte, with a sign
        if place + 1 < digits:
            rest.add_(128).bitwise_right_shift_(8)
    return found[::-1]


def _is_finite(factor: Tensor) -> bool:
    return math.isfinite(factor.max()) and math.isfinite(factor.min())


def _signs(factor: Tensor) -> Tensor:
    """Where a sum has a term that is infinite or NaN, the size of finite factors cannot matter."""
    return factor.sign().where(factor.isfinite(), factor).float()


def _levels_by_tile(
    a: list[Tensor], b: list[Tensor], term_dims: int, levels: int
) -> Iterator[tuple[slice, slice, Tensor]]:
    """Yield some groups and rows, and their exact sums as [groups, rows, levels, columns]."""
    row_shape, term_shape = a[0].shape[1:-term_dims], a[0].shape[-term_dims:]
    rows, terms, columns = row_shape.numel(), term_shape.numel(), b[0].shape[1:-term_dims].numel()
    tile = _TILE_ON_CPU if a[0].is_cpu else _TILE_ON_GPU
    parts = [part for part, _ in _pieces(term_shape, _TERMS_IN_FLOAT32)]
    width = max(min(terms, _TERMS_IN_FLOAT32), columns)
    in_bytes = a[0].dtype == torch.int8
    fits_float32 = levels == 1 or terms * len(a) <= _TERMS_IN_FLOAT32
    dtype = torch.float32 if fits_float32 and not in_bytes else torch.int32
    dtype = torch.int64 if terms > TERMS_IN_INT32 and levels > 1 else dtype

    for groups in slices(len(a[0]), tile // (max(rows, columns) * width)):
        of_b = [_side_by_side([digit[groups][(..., *part)] for digit in b], part) for part in parts]
        for some, flat in _pieces(row_shape, max(tile // width, _FEWEST_ROWS)):
            shape = groups.stop - groups.start, flat.stop - flat.start, levels * columns
            sums = a[0].new_zeros(shape, dtype=dtype)
            for (part, others), (place, digit) in itertools.product(zip(parts, of_b), enumerate(a)):
                kept = min(len(b), levels - place) * columns
                matrix = _as_matrices(digit[(groups, *some, *part)], term_dims)
                product = (cpu_bytes.multiply if in_bytes else torch.bmm)(
                    matrix, others[:, :kept].mT
                )
                sums[:, :, place * columns : place * columns + kept] += product.to(dtype)
            yield groups, flat, sums.unflatten(2, (levels, columns))


def _side_by_side(digits: list[Tensor], part: Piece) -> Tensor:
    """[groups, digits * columns, terms], so that one product serves several levels."""
    return torch.cat([_as_matrices(digit, len(part)) for digit in digits], 1)


def _as_matrices(piece: Tensor, term_dims: int) -> Tensor:
    """[groups, rows, terms]. If that takes a copy, it runs along whichever is nearer in memory."""
    groups, terms = len(piece), piece.shape[-term_dims:].numel()
    if piece.stride(-term_dims - 1) != 1 or piece.shape[-term_dims - 1] == 1:
        return piece.reshape(groups, -1, terms)
    last = range(-term_dims, 0)
    return piece.movedim([*last], [*range(1, term_dims + 1)]).reshape(groups, terms, -1).mT


def _pieces(shape: Sequence[int], most: int) -> Iterator[tuple[Piece, slice]]:
    """Cut a shape into blocks of at most so many elements. Also gives each one's flat range."""
    whole = next(dim for dim in range(1, len(shape) + 1) if math.prod(shape[dim:]) <= most)
    inner, start = math.prod(shape[whole:]), 0
    outer = [slices(length, 1) for length in shape[: whole - 1]]
    for *before, some in itertools.product(*outer, slices(shape[whole - 1], most // inner)):
        count = (some.stop - some.start) * inner
        yield (*before, some, *[slice(None)] * len(shape[whole:])), slice(start, start + count)
        start += count
