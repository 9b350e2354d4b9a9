"""Compares the workers of a pool as one, since a task may land on another worker in each run."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from ..records import events
from ..records.events import Event
from ..records.record import Record
from .alignment import Numbered
from .causes import cause_of, weights_digest
from .findings import Difference


class _Extra(NamedTuple):
    track: str
    numbered: Numbered


def members(run: Record, crew: str) -> list[str]:
    return [name for name, summary in run.processes.items() if summary.crew == crew]


def extra_results(runs: tuple[Record, Record], crew: str, difference: Difference) -> int:
    """How many of this difference's two results no worker of the other run has."""
    first, second = difference.first, difference.second
    if first is None or second is None or second.operator == events.AT_EXIT:
        return 0
    known = [{_result(event) for _, (_, event) in _events(run, crew)} for run in runs]
    return (_result(second) not in known[0]) + (_result(first) not in known[1])


def difference_in(runs: tuple[Record, Record], crew: str) -> Difference | None:
    """The first result that the crew has in only one of the runs."""
    known = [{_result(event) for _, (_, event) in _events(run, crew)} for run in runs]
    extras: list[dict[str, _Extra]] = [{}, {}]  # the first of each operator
    for run, found, others in zip(runs, extras, known[::-1]):
        for track, numbered in _events(run, crew):
            if _result(numbered[1]) not in others and _matters(runs, run, track):
                found.setdefault(numbered[1].operator, _Extra(track, numbered))

    for operator, (track, other) in extras[1].items():
        if operator in extras[0]:
            one = extras[0][operator].numbered
            cause = cause_of(one, other) if one[1].input_shapes == other[1].input_shapes else None
            return Difference(cause or "control-flow", track, one[1], other[1], other[0])
    for place, found in enumerate(extras):
        other_run = runs[1 - place]
        # A worker that was ended may simply not have got so far.
        if found and not any(other_run.processes[name].cut for name in members(other_run, crew)):
            track, (position, event) = next(iter(found.values()))
            first, second = (None, event) if place else (event, None)
            return Difference("control-flow", track, first, second, position)
    return None


def _matters(runs: tuple[Record, Record], run: Record, track: str) -> bool:
    """When a run is stopped, its helpers are ahead by chance. Their results count where used."""
    return bool(run.processes[track].steps) or not any(each.stopped for each in runs)


def _events(run: Record, crew: str) -> Iterator[_Extra]:
    for track in members(run, crew):
        for numbered in enumerate(run.events(track)):
            if numbered[1].operator != events.AT_EXIT:  # a worker holds whatever its tasks left
                yield _Extra(track, numbered)


def _result(event: Event) -> int:
    if event.operator == events.WEIGHTS:
        return weights_digest(event)
    may_be_unwritten = event.operator == events.SHARED_ARRAY or (
        event.allocation and event.flags & events.ONLY_MOVES
    )
    outputs = () if may_be_unwritten else tuple(event.outputs)
    return hash((event.operator, event.input_shapes, event.numbers, event.output_shapes, outputs))
