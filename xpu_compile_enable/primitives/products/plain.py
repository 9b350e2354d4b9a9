"""The products, from stock operations.

Bytes are multiplied as float32. Every partial sum is then a whole number that float32 holds, so
neither the order of the additions nor TF32 can matter. A CPU that can multiply bytes does so.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from ...runtime.tensors import slices, working_dtype
from . import cpu_bytes
from .patches import Patches
from .rules import LARGEST_PRODUCT, TERMS_IN_INT32, Precision, Sliding

_TERMS_IN_FLOAT32 = 2**24 // LARGEST_PRODUCT
_TILE_ON_CPU, _TILE_ON_GPU = 2**18, 2**23  # elements: one fits a cache, the other bounds the memory
_FEWEST_ROWS = 128  # of a tile, or its product would be slow

Piece = tuple[Any, ...]  # a slice for each dimension


def in_order(
    left: Tensor, right: Tensor, bias: Tensor | None, result: Tensor, sliding: Sliding
) -> Tensor:
    patches, dtype = Patches.of(sliding, right, result), working_dtype(left)
    a = patches.view(patches.padded(left.to(dtype))).unsqueeze(2)
    b = right.to(dtype)[(*[slice(None)] * 2, *[None] * len(patches.places))].unsqueeze(1)
    terms: Iterable[Any] = itertools.product([...], *map(range, right.shape[2:]))
    products = (a[term] * b[term] for term in terms)
    total = next(products)
    for product in products:
        total += product
    if bias is not None:
        total += bias.view(len(bias), 1, -1, *[1] * len(patches.places))
    return result.copy_(total)


def add_patches(patches: Tensor, bias: Tensor | None, result: Tensor, sliding: Sliding) -> Tensor:
    rank, sides = len(sliding.steps), result.shape[3:]
    where = Patches(sliding, patches.shape[-rank:], patches.shape[3:-rank])
    total = where.padded(torch.zeros_like(result, dtype=patches.dtype))
    targets = where.view(total).movedim([*range(2, rank + 2)], [*range(-rank, 0)])
    # So many neighbouring taps never reach the same pixel, and are added at once.
    apart = [step // math.gcd(step, gap) for step, gap in zip(sliding.steps, sliding.gaps)]
    for block in itertools.product(*[[slice(None)]] * 3, *map(slices, where.taps, apart)):
        targets[block].add_(patches[block])
    total = where.inside(total, sides)
    if bias is not None:
        total += bias.view(len(bias), 1, -1, *[1] * rank)
    return result.copy_(total)


def in_bytes(
    left: Tensor,
    right: Tensor,
    bias: Tensor | None,
    result: Tensor,
    sliding: Sliding,
    precision: Precision,
) -> Tensor:
    patches, term_dims = Patches.of(sliding, right, result), right.dim() - 2
    left, by_column = patches.padded(left), result.movedim(2, -1)
    dims = range(2, right.dim()) if right.shape[3:].numel() > 1 else [2]
    left_shift, right_shift = (_shifts(each, dims, precision.digits) for each in (left, right))
    first_term: Any = ..., *[0] * term_dims
    row_shift = patches.view(left_shift.expand_as(left))[first_term].flatten(1)[:, :, None]
    column_shift = right_shift[first_term][:, None]
    sizes = row_shift.shape[1], right.shape[1], right.shape[2:].numel()
    dtype = torch.int8 if left.is_cpu and cpu_bytes.can_multiply(*sizes) else torch.float32
    a = [*map(patches.view, _cut(left, left_shift, precision.digits, dtype))]
    b = _cut(right, right_shift, precision.digits, dtype)

    tiles, of_signs = _levels_by_tile(a, b, term_dims, precision.levels), None
    if not (_is_finite(left) and _is_finite(right)):
        of_signs = _levels_by_tile([patches.view(_signs(left))], [_signs(right)], term_dims, 1)
    for piece, rows, levels in tiles:
        of_row = precision.lowest_bit - row_shift[piece[0], rows]
        total = _rounded(levels, of_row, -column_shift[piece[0]])
        if of_signs:
            special = next(of_signs)[2][:, :, 0]
            total = total.where(special.isfinite(), special)
        if bias is not None:
            total += bias[piece[0], None]
        by_column[piece].copy_(total.view_as(by_column[piece]))
    return result


def _shifts(factor: Tensor, dims: Iterable[int], digits: int) -> Tensor:
    """The power of two by which values are multiplied. It follows from the largest finite one."""
    largest = factor.nan_to_num(0, 0, 0).abs_().amax([*dims], keepdim=True).float()
    # A value just below a power of two counts as that power, or its first digit could round to 128.
    return (8 * digits + 125) - ((largest.view(torch.int32) + 2**17) >> 23).clamp_(min=32)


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
) -> Iterator[tuple[Piece, slice, Tensor]]:
    """Yield some groups and rows, the rows' flat range, and [groups, rows, levels, columns]."""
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
            yield (groups, *some), flat, sums.unflatten(2, (levels, columns))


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
