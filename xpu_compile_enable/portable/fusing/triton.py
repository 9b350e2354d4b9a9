"""Launches the fused kernels."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from ...runtime.tuning import INTEL_LANES, Tuning, blocks
from ..suspension import suspended
from . import layouts, source, tracing
from .elements import CALLS_IN_A_LAUNCH
from .layouts import Kind
from .rows import room_for
from .step import Step

_ELEMENTS = Tuning(nvidia=dict(BLOCK=1024, num_warps=4), intel=dict(BLOCK=128, num_warps=8))
# The fewest elements of a tile, and how many a warp takes.
_ROWS = Tuning(nvidia=dict(TILE=256, WARP=256), intel=dict(TILE=256, WARP=2 * INTEL_LANES))


def launch(result: Tensor, step: Step, *operands: Any) -> Tensor:
    kinds = _kinds(result, operands)
    return _launch_calls(step, [(result, *_in_order(result, kinds, operands))], kinds, 1)


def launch_many(*args: Any) -> Tensor:
    """It takes each call's result and operands, which lie alike; their count; and the step."""
    *flat, count, step = args
    calls = [flat[start : start + count + 1] for start in range(0, len(flat), count + 1)]
    return _launch_calls(step, calls, _kinds(calls[0][0], calls[0][1:]), CALLS_IN_A_LAUNCH)


def _launch_calls(
    step: Step, calls: Sequence[Sequence[Any]], kinds: tuple[Kind, ...], room: int
) -> Tensor:
    settings = _ELEMENTS.on(calls[0][0].device)
    tensors, numbers, programs = [], [], 0
    for result, *operands in calls:
        own_tensors, own_numbers = _arguments(result, kinds, operands)
        tensors += [result, *own_tensors]
        numbers += [result.numel(), *own_numbers]
        programs += blocks(result.numel(), settings["BLOCK"])
    spare = room - len(calls)  # no program gets as far as those
    tensors += [result, *own_tensors] * spare
    numbers += [0, *own_numbers] * spare
    with suspended():
        source.for_elements(step, kinds, room)((programs, 1), *tensors, 0, *numbers, **settings)
    return result


def launch_by_rows(*args: Any) -> tuple[Tensor, ...]:
    """It takes the results and the operands, how many results there are, the width and the step."""
    *values, count, width, step = args
    results, operands = values[:count], values[count:]
    kinds, settings = _kinds(results[0], operands), _ROWS.on(results[0].device)
    tensors, numbers = _arguments(results[0], kinds, _in_order(results[0], kinds, operands))
    rows, room = results[0].numel() // width, room_for(width)
    tile = max(settings["TILE"], room)
    with suspended():
        source.for_rows(step, kinds, count)(
            (blocks(rows, tile // room), 1), *results, *tensors, 0, rows, width, *numbers,
            ROWS=tile // room, WIDTH=room, num_warps=tile // settings["WARP"],
        )  # fmt: skip
    return (*results,)


def _in_order(result: Tensor, kinds: Sequence[Kind], operands: Sequence[Any]) -> list[Any]:
    by_kind = zip(kinds, operands)
    return [layouts.in_the_order_of(result, x) if kind is Kind.FULL else x for kind, x in by_kind]


def _kinds(result: Tensor, operands: Sequence[Any]) -> tuple[Kind, ...]:
    return (*[layouts.kind_of(operand, result) for operand in operands],)


def _arguments(
    result: Tensor, kinds: Sequence[Kind], operands: Sequence[Any]
) -> tuple[list[Tensor], list[int]]:
    tensors, numbers = [], []
    for kind, operand in zip(kinds, operands):
        if kind is Kind.NUMBER:
            numbers.append(tracing.bits_of(operand))
        elif kind is Kind.FULL:
            tensors.append(operand)
        else:
            tensors.append(operand)
            numbers += [layouts.run_of(operand, result), operand.numel()]
    return tensors, numbers
