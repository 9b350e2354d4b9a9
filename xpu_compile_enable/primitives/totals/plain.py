"""Sums in fixed point, by plain operations."""

from __future__ import annotations

import math
from typing import Callable

import torch
from torch import Tensor

from ...runtime.floats import leading_bit
from ...runtime.tensors import working_dtype
from .rules import BITS, ROOM, bits_given_up


def survey(values: Tensor, dims: list[int]) -> Tensor:
    largest = values.nan_to_num(0, 0, 0).abs_().amax(dims, keepdim=True).float()
    above, below = (~(each < math.inf).all(dims, keepdim=True) for each in (values, -values))
    return torch.stack([largest.view(torch.int32).long(), above + 2 * below])


def along(terms: Tensor, dims: list[int], divisor: int = 1) -> Tensor:
    terms = terms.to(working_dtype(terms))
    highest, lowest = terms.amax(dims, keepdim=True), terms.amin(dims, keepdim=True)
    top = leading_bit(highest).maximum(leading_bit(lowest))
    crowding = 2 ** bits_given_up(terms.numel() // top.numel())
    total = _in_integers(terms, top, crowding, lambda whole: whole.sum(dims, keepdim=True))
    total = total.where(top < math.inf, highest + lowest)
    return total if divisor == 1 else total / total.new_full((), divisor)


def by_slot(terms: Tensor, slot: Tensor, slots: int) -> Tensor:
    def add_up(values: Tensor) -> Tensor:
        return values.new_zeros(slots, values.shape[1]).index_add_(0, slot, values)

    top = terms.new_zeros(slots, terms.shape[1])
    top.scatter_reduce_(0, slot[:, None].expand_as(terms), leading_bit(terms), "amax")
    crowding: Tensor | int = 1
    if len(slot) > ROOM:
        counts = add_up(torch.ones_like(slot)[:, None])
        crowding = leading_bit((counts // ROOM).float()).clamp(min=1)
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
    unit = (top * (2.0 ** (1 - BITS) * crowding)).clamp_(min=torch.finfo(terms.dtype).tiny)
    scaled = terms / for_each_term(unit)
    whole = scaled.long()
    total = add_up(whole).to(terms.dtype)
    if terms.dtype == torch.float64:  # it has more digits than the integers keep
        finer = 2.0**BITS / crowding
        finer_for_terms = for_each_term(finer) if isinstance(finer, Tensor) else finer
        total += add_up(((scaled - whole) * finer_for_terms).long()).double() / finer
    return total.mul_(unit)
