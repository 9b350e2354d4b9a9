"""Compares the workers of a pool as one, since a task may land on another worker in each run."""

from __future__ import annotations

import collections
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
    """How many of this difference's two results the crew has less often in the other run."""
    first, second = difference.first, difference.second
    if first is None or second is None or second.operator == events.AT_EXIT:
        return 0
    one, other = (_counts(run, crew) for run in runs)
    return (_result(first) in one - other) + (_result(second) in other - one)


def difference_in(runs: tuple[Record, Record], crew: str) -> Difference | None:
    """The first result that the crew has in only one of the runs."""
    counts = [_counts(run, crew) for run in runs]
    # For each run, each operator's first result that the other run lacks, or has less often.
    extras: list[dict[str, _Extra]] = [{}, {}]
    surpluses: list[dict[str, _Extra]] = [{}, {}]
    for place, run in enumerate(runs):
        own, others = counts[place], counts[1 - place]
        for track, numbered in _events(run, crew):
            result, operator = _result(numbered[1]), numbered[1].operator
            if own[result] > others[result] and _matters(runs, run, track):
                found = surpluses if others[result] else extras
                found[place].setdefault(operator, _Extra(track, numbered))

    # A new result may stand in the place of one that other workers computed too.
    firsts, seconds = ({**surpluses[place], **extras[place]} for place in (0, 1))
    for operator in {**extras[1], **extras[0]}:
        if operator in firsts and operator in seconds:
            one, (track, other) = firsts[operator].numbered, seconds[operator]
            cause = cause_of(one, other) if one[1].input_shapes == other[1].input_shapes else None
            return Difference(cause or "control-flow", track, one[1], other[1], other[0])
    for place, alone in enumerate(extras):
        other_run = runs[1 - place]
        # A worker that was ended may simply not have got so far.
        if alone and not any(other_run.processes[name].cut for name in members(other_run, crew)):
            track, (position, event) = next(iter(alone.values()))
            first, second = (None, event) if place else (event, None)
            return Difference("control-flow", track, first, second, position)
    return None


def _counts(run: Record, crew: str) -> collections.Counter[int]:
    return collections.Counter(_result(event) for _, (_, event) in _events(run, crew))


def _matters(runs: tuple[Record, Record], run: Record, track: str) -> bool:
    """Whether a helper's difference counts.

    When a run is stopped, its helpers are ahead by chance. Their results count where used.
    """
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
