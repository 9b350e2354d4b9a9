"""Pairs the events of one track in two runs, a step at a time.

Where one run has extra events, such as a validation or a cache that is built, the pairing goes on
behind them.
"""

from __future__ import annotations

import difflib
import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Optional

from ..records import events
from ..records.events import Event, Site
from ..records.record import Record
from ..results.comparing import Mismatch

Numbered = tuple[int, Event]  # with its index in its track
_Maybe = Optional[Numbered]

_LONGEST_STEP = 100_000  # events that are held at once
_LONGEST_DIFF = 2000  # events that are searched for matches. The time grows with its square
_SAVES = (events.SAVED, events.SAVED_SAFETENSORS)
_OF_THE_WHOLE_PROGRAM = (*_SAVES, events.AT_EXIT, events.LISTED)


class Pair(NamedTuple):
    first: _Maybe
    second: _Maybe
    # If one of the two is missing: what each run did at the point where they parted.
    fork: tuple[_Maybe, _Maybe] | None = None


def align(runs: tuple[Record, Record], track: str, differing: Sequence[Mismatch]) -> Iterator[Pair]:
    """Pair the events. A save's values count only if it is among the `differing` results."""
    streams = [_comparable_events(run, track, other) for run, other in (runs, runs[::-1])]
    if all(run.scope.has_results for run in runs):
        sides = [each.first for each in differing], [each.second for each in differing]
        streams = [
            _with_saves_emptied(stream, but={r.position for r in results if r.track == track})
            for stream, results in zip(streams, sides)
        ]
    ends_early = [run.ends_early(track) for run in runs]
    moved: dict[Site, Site] = {}  # lines may have moved since a record was saved
    while True:
        one, other = steps = [_next_step(stream) for stream in streams]
        for step, is_early in zip(steps, ends_early):
            if is_early and not _is_whole(step) and len(step) < _LONGEST_STEP:
                del one[len(step) :], other[len(step) :]  # it says nothing about what came later
        if not (one or other):
            return
        if [*map(_call, one)] == [*map(_call, other)]:
            moved.update((a.site, b.site) for (_, a), (_, b) in zip(one, other))
            yield from map(Pair, one, other)
            continue
        yield from _diff(one, other, moved)
        if not (_is_whole(one) and _is_whole(other)):
            return


def _with_saves_emptied(stream: Iterator[Numbered], but: set[int]) -> Iterator[Numbered]:
    for index, event in stream:
        if event.operator in _SAVES and index not in but:
            event = event._replace(input_shapes="", output_shapes="", inputs=[], outputs=[])
        yield index, event


def _comparable_events(run: Record, track: str, other: Record) -> Iterator[Numbered]:
    """The track's events, without the kinds that the other record cannot have."""
    numbered = enumerate(run.events(track))
    if run.scope.has_whole_program and other.scope.has_whole_program:
        return numbered
    left_out = [*_OF_THE_WHOLE_PROGRAM]
    # Such a record has the steps of every thread among the main one's events.
    summaries = [*run.processes.items(), *other.processes.items()]
    if any(name.startswith(f"{track}, thread") and each.steps for name, each in summaries):
        left_out.append(events.WEIGHTS)
    return (
        (index, event)
        for index, event in numbered
        if event.operator not in left_out and not event.flags & events.ON_SUBCLASS
    )


def _next_step(stream: Iterator[Numbered]) -> list[Numbered]:
    step = []
    for numbered in itertools.islice(stream, _LONGEST_STEP):
        step.append(numbered)
        if numbered[1].operator == events.WEIGHTS:
            break
    return step


def _is_whole(step: list[Numbered]) -> bool:
    return bool(step) and step[-1][1].operator == events.WEIGHTS


def _call(numbered: Numbered) -> tuple[str, str]:
    event = numbered[1]
    # An optimizer may hold the same weights in another order.
    return event.operator, "" if event.operator == events.WEIGHTS else event.input_shapes


def _diff(one: list[Numbered], other: list[Numbered], moved: dict[Site, Site]) -> Iterator[Pair]:
    """Pair two steps that differ. Sites break the ties, as between two loaders' draws of a seed."""
    old = [moved.get(event.site, event.site) for _, event in one]
    new = [event.site for _, event in other]
    shared = set(old) & set(new)

    def keys(step: list[Numbered], sites: list[Site]) -> list[Any]:
        return [
            (*_call(each), site if site in shared and not _is_whole([each]) else None)
            for each, site in zip(step, sites)
        ]

    at = to = 0
    for start, other_start, length in _matches(keys(one, old), keys(other, new)):
        fork = one[at] if at < len(one) else None, other[to] if to < len(other) else None
        yield from (Pair(each, None, fork) for each in one[at:start])
        yield from (Pair(None, each, fork) for each in other[to:other_start])
        at, to = start + length, other_start + length
        yield from map(Pair, one[start:at], other[other_start:to])


def _matches(one: list[Any], other: list[Any]) -> list[tuple[int, int, int]]:
    """The runs of equal keys, each as its two starts and its length."""
    head = _common_start(one, other)
    tail = _common_start(one[head:][::-1], other[head:][::-1])
    middles = one[head : len(one) - tail], other[head : len(other) - tail]
    within = []
    if len(middles[0]) * len(middles[1]) <= _LONGEST_DIFF**2:
        within = difflib.SequenceMatcher(None, *middles, autojunk=False).get_matching_blocks()[:-1]
    return [
        (0, 0, head),
        *((head + start, head + other_start, length) for start, other_start, length in within),
        (len(one) - tail, len(other) - tail, tail),
    ]


def _common_start(one: list[Any], other: list[Any]) -> int:
    unequal = (index for index, (a, b) in enumerate(zip(one, other)) if a != b)
    return next(unequal, min(len(one), len(other)))
