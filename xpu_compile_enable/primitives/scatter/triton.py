"""Scattering with a lane for each term."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any

import torch
import triton.language as tl
from torch import Tensor

from ..._core.torch_private import assert_on_device
from ...runtime.launching import Kernel
from ...runtime.memory import unfilled
from ...runtime.tensors import slices
from ...runtime.tuning import Tuning, blocks
from ..sorted_sums.triton import add_rows
from . import triton_fixed_point as fixed_point
from . import triton_short_lists
from .rules import MAX_TERMS, Method, method_of_adding
from .triton_fixed_point import take_term

_TERMS = Tuning(nvidia=dict(BLOCK=512, num_warps=4), intel=dict(BLOCK=64, num_warps=4))
_WINNERS_AT_ONCE = 2**25  # slots, of four bytes each

# What a launch of `_visit_terms` does with each term:
#   _ADD         add it to its slot, which no other term names
#   _KEY         write its destination as a key for sorting
#   _PEAK, _SUM  the two passes of a sum in fixed point
#   _STORE       write it to its slot, where any one of several terms wins
#   _COMPARE     mark the call as contested if the slot holds another value than this term
#   _CLAIM       in a contested call, find the number of each slot's last term
#   _STORE_LAST  in a contested call, write each slot's last term
_ADD, _KEY, _PEAK, _SUM, _STORE, _COMPARE, _CLAIM, _STORE_LAST = map(tl.constexpr, range(8))

# The values of a call's flag. An index out of range sets the flag to zero, which fails the
# assertion. That happens in _STORE, so _COMPARE sees the zero and leaves it.
_UNCONTESTED, _CONTESTED = tl.constexpr(1), tl.constexpr(2)

Part = tuple[slice, slice, slice]  # of the result


def add_into(result: Tensor, index: Tensor, source: Tensor, index_error: str) -> Tensor:
    (outer, slots, inner), terms = result.shape, index.shape[1]
    method, flag = method_of_adding(result, index), _new_flag(result.device)
    if method == Method.ONE_TERM:
        for part in _parts(result, *_lines_at_once(result, MAX_TERMS), slots):
            _launch(_ADD, part, result, index, source, flag)
    elif method == Method.SHORT_LISTS:
        triton_short_lists.add_rows(result, index, source, flag)
    elif method == Method.SORTED:
        keys = unfilled((outer * terms, 1), torch.int32, result.device)
        every_row = slice(0, outer), slice(0, slots), slice(0, 1)
        _launch(_KEY, every_row, result, index, source, flag, keys)
        add_rows(result.view(-1, inner), source.contiguous(), keys)
    else:
        window = min(slots, fixed_point.MAX_WINDOW)
        by_scratch = fixed_point.lines_at_once(outer, inner, window)
        outer_at_once, inner_at_once = map(
            min, by_scratch, _lines_at_once(result, MAX_TERMS // terms)
        )
        sums = fixed_point.Sums(outer_at_once * window * inner_at_once, terms, result.device)
        for part in _parts(result, outer_at_once, inner_at_once, window):
            scratch = sums.start()
            for step in (_PEAK, _SUM):
                _launch(step, part, result, index, source, flag, *scratch, shift=sums.shift)
            a, b, c = (run.stop - run.start for run in part)
            start = (part[0].start * slots + part[1].start) * inner + part[2].start
            sums.finish(result, start, a * b * c, (b, c, slots, inner))
    return _checked(result, flag, index_error)


def assign(result: Tensor, index: Tensor, source: Tensor, index_error: str) -> Tensor:
    """Store every term. Only if two terms for one slot differ, find and store each slot's last."""
    slots, terms, flag = result.shape[1], index.shape[1], _new_flag(result.device)
    if terms == 1:
        for part in _parts(result, *_lines_at_once(result, MAX_TERMS), slots):
            _launch(_STORE, part, result, index, source, flag)
        return _checked(result, flag, index_error)
    window = min(slots, _WINNERS_AT_ONCE)
    lines = _lines_at_once(result, min(MAX_TERMS // terms, _WINNERS_AT_ONCE // window))
    winners = unfilled((lines[0] * window * lines[1],), torch.int32, result.device)
    for part in _parts(result, *lines, window):
        for step in (_STORE, _COMPARE, _CLAIM, _STORE_LAST):
            _launch(step, part, result, index, source, flag, winners)
    return _checked(result, flag, index_error)


def _new_flag(device: torch.device) -> Tensor:
    return unfilled((1,), torch.int32, device).fill_(_UNCONTESTED.value)


def _checked(result: Tensor, flag: Tensor, index_error: str) -> Tensor:
    if index_error:
        assert_on_device(flag, index_error)
    return result


def _lines_at_once(result: Tensor, most: int) -> tuple[int, int]:
    outer, _, inner = result.shape
    return max(min(most // inner, outer), 1), min(most, inner)


def _parts(result: Tensor, outer: int, inner: int, slots: int) -> Iterator[Any]:
    return itertools.product(*map(slices, result.shape, (outer, slots, inner)))


def _launch(
    step: Any,
    part: Part,
    result: Tensor,
    index: Tensor,
    source: Tensor,
    flag: Tensor,
    marks: Tensor | None = None,
    totals: Tensor | None = None,
    shift: int = 0,
) -> None:
    (outer, slots, inner), terms, tuning = part, index.shape[1], _TERMS.on(result.device)
    count = (outer.stop - outer.start) * terms * (inner.stop - inner.start)
    _visit_terms(
        (blocks(count, tuning["BLOCK"]), 1),
        result, index, source, flag, flag if marks is None else marks,
        flag if totals is None else totals, shift, count, terms, outer.start, slots.start,
        slots.stop - slots.start, inner.start, inner.stop - inner.start, *result.shape[1:],
        *index.stride(), *source.stride(),
        STEP=step.value, **tuning,
    )  # fmt: skip


@Kernel
def _visit_terms(
    result: tl.tensor,
    index: tl.tensor,
    source: tl.tensor,
    flag: tl.tensor,
    marks: tl.tensor,
    totals: tl.tensor,
    shift: int,
    count: int,
    terms: int,
    first_outer: tl.int64,
    first_slot: tl.int64,
    own_slots: tl.int64,
    first_inner: tl.int64,
    own_inner: int,
    slots: tl.int64,
    inner: tl.int64,
    index_outer: tl.int64,
    index_term: tl.int64,
    index_inner: tl.int64,
    source_outer: tl.int64,
    source_term: tl.int64,
    source_inner: tl.int64,
    STEP: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Do STEP for the terms of one part of the result.

    Depending on STEP, `marks` holds the sort keys, the largest exponents, or each slot's last term.
    """
    if STEP >= _CLAIM:  # noqa: SIM102 (the outer condition is decided at compile time)
        if tl.load(flag) == _UNCONTESTED:
            return
    own = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    exists, row = own < count, own // own_inner
    a, term, c = (
        (row // terms).to(tl.int64),
        (row % terms).to(tl.int64),
        (own % own_inner).to(tl.int64),
    )
    outer, lane = first_outer + a, first_inner + c
    slot = tl.load(index + outer * index_outer + term * index_term + lane * index_inner, exists, 0)
    in_range = (slot >= 0) & (slot < slots)
    tl.store(flag + own * 0, 0, exists & ~in_range)
    live = exists & in_range & (slot >= first_slot) & (slot < first_slot + own_slots)
    value = tl.load(
        source + outer * source_outer + term * source_term + lane * source_inner, live, 0
    )
    target = result + (outer * slots + slot) * inner + lane
    mark = (a * own_slots + slot - first_slot) * own_inner + c

    if STEP == _ADD:
        wide: tl.constexpr = tl.float64 if value.dtype == tl.float64 else tl.float32
        tl.store(target, tl.load(target, live, 0).to(wide) + value.to(wide), live)
    elif STEP == _KEY:
        tl.store(marks + own, tl.where(live, mark, count // terms * slots), exists)
    elif (STEP == _PEAK) | (STEP == _SUM):
        take_term(marks, totals, mark, value.to(tl.float32), live, shift, STEP == _PEAK)
    elif STEP == _STORE:
        tl.store(target, value, live)
    elif STEP == _COMPARE:
        lost = live & (tl.load(target, live, 0) != value)
        tl.store(marks + mark, 0, lost)
        tl.store(flag + own * 0, _CONTESTED, lost & (tl.load(flag) == _UNCONTESTED))
    elif STEP == _CLAIM:
        # _COMPARE zeroed only the contested slots' marks. Any other slot has its value already.
        tl.atomic_max(marks + mark, term.to(tl.int32), live, sem="relaxed")
    else:
        tl.store(target, value, live & (tl.load(marks + mark, live, 0) == term))
