"""Launches the fused kernels."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import chain
from typing import Any

from torch import Tensor

from ...runtime.tensors import slices
from ...runtime.tuning import INTEL_LANES, Tuning, blocks
from ..suspension import suspended
from . import layouts, source, tracing
from .elements import CALLS_IN_A_LAUNCH
from .layouts import Kind
from .rows import room_for
from .step import Step

Columns = Sequence[Sequence[Any]]  # each has a value for each call

_ELEMENTS = Tuning(nvidia=dict(BLOCK=1024, num_warps=4), intel=dict(BLOCK=128, num_warps=8))
# The fewest elements of a tile, and how many a warp takes.
_ROWS = Tuning(nvidia=dict(TILE=256, WARP=256), intel=dict(TILE=256, WARP=2 * INTEL_LANES))


def launch(result: Tensor, step: Step, *operands: Any) -> Tensor:
    kinds = _kinds(result, operands)
    columns = [[each] for each in (result, *_in_order(result, kinds, operands))]
    return _launch_calls(step, columns, kinds, 1)


def launch_many(*args: Any) -> Tensor:
    """It takes each call's result and operands, which lie alike; their count; and the step."""
    *flat, count, step = args
    columns = [flat[place :: count + 1] for place in range(count + 1)]
    return _launch_calls(step, columns, _kinds(flat[0], flat[1 : count + 1]), CALLS_IN_A_LAUNCH)


def _launch_calls(step: Step, columns: Columns, kinds: tuple[Kind, ...], room: int) -> Tensor:
    """The columns are the calls' results, their first operands, and so on."""
    results, *operands = columns
    settings, kernel = _ELEMENTS.on(results[0].device), source.for_elements(step, kinds, room)
    of_tensors, of_numbers = _arguments(results, kinds, operands)
    sizes = [*map(Tensor.numel, results)]
    tensors, numbers = [*zip(results, *of_tensors)], [*zip(sizes, *of_numbers)]
    spare = -len(results) % room  # no program gets as far as those
    tensors += [tensors[-1]] * spare
    numbers += [(0, *numbers[-1][1:])] * spare
    with suspended():
        for part in slices(len(tensors), room):
            programs = sum([blocks(size, settings["BLOCK"]) for size in sizes[part]])
            kernel((programs, 1), *chain(*tensors[part]), 0, *chain(*numbers[part]), **settings)
    return results[-1]


def launch_by_rows(*args: Any) -> tuple[Tensor, ...]:
    """It takes the results and the operands, how many results there are, the width and the step."""
    *values, count, width, step = args
    results, operands = values[:count], values[count:]
    kinds, settings = _kinds(results[0], operands), _ROWS.on(results[0].device)
    columns = [[each] for each in _in_order(results[0], kinds, operands)]
    tensors, numbers = (chain(*each) for each in _arguments(results[:1], kinds, columns))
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
    results: Sequence[Tensor], kinds: Sequence[Kind], operands: Columns
) -> tuple[Columns, Columns]:
    tensors, numbers = [], []
    for kind, column in zip(kinds, operands):
        if kind is Kind.NUMBER:
            numbers.append(tracing.bits_of(column))
            continue
        tensors.append(column)
        if kind is Kind.SPREAD:
            numbers += [[*map(layouts.run_of, column, results)], [*map(Tensor.numel, column)]]
    return tensors, numbers
