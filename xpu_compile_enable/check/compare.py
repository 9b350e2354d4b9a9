"""The first difference between two records, and its cause."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import NamedTuple

from ..records import events
from ..records.events import Event
from ..records.record import Record

_COLLECTIVES = ("c10d::", "_c10d_functional::")
_REMEMBERED_ARRAYS = 1024


class Difference(NamedTuple):
    cause: str  # "kernel", "random-state", "data" or "control-flow"
    process: str
    first: Event | None  # None where that run had ended
    second: Event | None

    @property
    def event(self) -> Event:
        event = self.second or self.first  # against a saved record, the second has today's lines
        assert event is not None
        return event


class Comparison(NamedTuple):
    first: Record
    second: Record
    difference: Difference | None
    steps: int  # that were compared
    operators: int  # that agreed
    weights_differ_after: int | None  # this many steps


def compare(first: Record, second: Record) -> Comparison:
    # A run that was stopped says nothing about the steps that it did not take.
    limit = min((run.steps for run in (first, second) if run.stopped), default=None)

    def pairs(process: str, only: str | None = None) -> Iterator[tuple[Event | None, Event | None]]:
        def chosen(run: Record) -> Iterator[Event]:
            early = itertools.takewhile(lambda event: event.step != limit, run.events(process))
            return (event for event in early if only in (None, event.operator))

        return itertools.zip_longest(chosen(first), chosen(second))

    processes = list({**first.processes, **second.processes})
    scans = [_scan(process, pairs(process)) for process in processes]
    # One rank's difference reaches the others through a collective, so theirs come after it.
    earliest = min((scan for scan in scans if scan.difference), key=_order, default=None)
    difference = earliest.difference if earliest else None
    weights = [
        _steps_until_weights_differ(pairs(process, only=events.WEIGHTS))
        for process in processes
        if difference
    ]
    steps = min(first.steps, second.steps)
    operators = sum(scan.agreed for scan in scans)
    weights_differ_after = min(filter(None, weights), default=None)
    return Comparison(first, second, difference, steps, operators, weights_differ_after)


class _Scan(NamedTuple):
    difference: Difference | None
    agreed: int
    collectives: int


def _order(scan: _Scan) -> tuple[int, int]:
    return scan.collectives, scan.agreed


def _scan(process: str, pairs: Iterator[tuple[Event | None, Event | None]]) -> _Scan:
    agreed = collectives = 0
    # An array may be an empty buffer, so its values count only once they change a result.
    arrays: dict[int, Difference] = {}
    for first, second in pairs:
        if first is None or second is None:
            return _Scan(Difference("control-flow", process, first, second), agreed, collectives)
        if cause := _cause(first, second):
            difference = Difference(cause, process, first, second)
            if cause != "data" or first.operator != events.SHARED_ARRAY:
                entries = (arrays[each] for each in first.inputs if each in arrays)
                source = next(entries, difference) if cause == "data" else difference
                return _Scan(source, agreed, collectives)
            arrays[first.outputs[0]] = difference
            if len(arrays) > _REMEMBERED_ARRAYS:
                del arrays[next(iter(arrays))]
        agreed += 1
        collectives += first.operator.startswith(_COLLECTIVES)
    return _Scan(None, agreed, collectives)


def _cause(first: Event, second: Event) -> str | None:
    """Inputs and random states only explain a difference: alone, they may have changed nothing."""
    if (first.operator, first.input_shapes) != (second.operator, second.input_shapes):
        return "control-flow"
    same_shapes = first.output_shapes == second.output_shapes
    if first.numbers != second.numbers:
        return "data" if same_shapes else "control-flow"
    if same_shapes and first.outputs == second.outputs:
        return None
    if first.random_state != second.random_state:
        return "random-state"
    return "kernel" if first.inputs == second.inputs else "data"


def _steps_until_weights_differ(pairs: Iterator[tuple[Event | None, Event | None]]) -> int | None:
    for first, second in pairs:
        if first and second and first.outputs != second.outputs:
            return first.step + 1
    return None
