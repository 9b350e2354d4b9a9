"""Sums whose bits do not depend on the order of their terms.

The terms become 64-bit integers, in a unit that is set by the largest term of the same sum. The
integers are added exactly, and the total is rounded once. The terms are float32 or float64.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Callable

import torch
from torch import Tensor

from ...runtime.tensors import slices
from ..suspension import suspended
from .floats import leading_bit

_BITS = 38  # of the largest term
_ROOM = 2 ** (62 - _BITS)  # a sum of twice as many terms gives up a bit for each doubling
_TERMS_AT_ONCE = 2**24  # each takes about 24 bytes


def along(terms: Tensor, dims: Sequence[int]) -> Tensor:
    """The sum along these dimensions, which are kept."""
    dims = [*dims]
    if not (terms.numel() and dims):
        with suspended():
            return terms.sum(dims, keepdim=True) if dims else terms.clone()
    with suspended():
        highest, lowest = terms.amax(dims, keepdim=True), terms.amin(dims, keepdim=True)
        top = leading_bit(highest).maximum(leading_bit(lowest))
        count = terms.numel() // top.numel()
        crowding = 2 ** max((count // _ROOM).bit_length() - 1, 0)
        total = _in_integers(terms, top, crowding, lambda whole: whole.sum(dims, keepdim=True))
        return total.where(top < math.inf, highest + lowest)


def by_slot(slots: int, slot: Tensor, terms_of: Callable[[slice], Tensor], width: int) -> Tensor:
    """[slots, width]: for each slot, the sum of the rows of terms that `slot` gives to it.

    `terms_of` gives some columns of all rows. It is called piece by piece, to bound the memory.
    """
    at_once = _TERMS_AT_ONCE // max(len(slot), slots, 1)
    pieces = [_by_slot(slots, slot, terms_of(part)) for part in slices(max(width, 1), at_once)]
    return torch.cat(pieces, 1) if len(pieces) > 1 else pieces[0]


def rows_by_slot(slots: int, slot: Tensor, terms: Tensor) -> Tensor:
    return by_slot(slots, slot, lambda columns: terms[:, columns], terms.shape[1])


def _by_slot(slots: int, slot: Tensor, terms: Tensor) -> Tensor:
    def add_up(values: Tensor) -> Tensor:
        return values.new_zeros(slots, values.shape[1]).index_add_(0, slot, values)

    with suspended():
        top = terms.new_zeros(slots, terms.shape[1])
        top.scatter_reduce_(0, slot[:, None].expand_as(terms), leading_bit(terms), "amax")
        crowding: Tensor | int = 1
        if len(slot) > _ROOM:
            counts = add_up(torch.ones_like(slot)[:, None])
            crowding = leading_bit((counts // _ROOM).float()).clamp(min=1)
        total = _in_integers(terms, top, crowding, add_up, lambda unit: unit.index_select(0, slot))
        is_finite = top < math.inf
        if is_finite.all():
            return total
        # Infinities and NaN have the same sum in any order.
        return total.where(is_finite, add_up(terms.where(~terms.isfinite(), 0)))


def _in_integers(
    terms: Tensor,
    top: Tensor,
    crowding: Tensor | int,
    add_up: Callable[[Tensor], Tensor],
    for_each_term: Callable[[Tensor], Tensor] = lambda unit: unit,
) -> Tensor:
    """`top` is the leading bit of each sum's largest term."""
    unit = (top * (2.0 ** (1 - _BITS) * crowding)).clamp_(min=torch.finfo(terms.dtype).tiny)
    scaled = terms / for_each_term(unit)
    whole = scaled.long()
    total = add_up(whole).to(terms.dtype)
    if terms.dtype == torch.float64:  # it has more digits than the integers keep
        finer = 2.0**_BITS / crowding
        finer_for_terms = for_each_term(finer) if isinstance(finer, Tensor) else finer
        total += add_up(((scaled - whole) * finer_for_terms).long()).double() / finer
    return total.mul_(unit)
