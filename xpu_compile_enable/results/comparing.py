"""The verdict on what two runs delivered."""

from __future__ import annotations

import collections
import os
from collections.abc import Iterator
from typing import Any, Callable, NamedTuple

from ..records import events
from ..records.events import Field, Result
from ..records.record import Record


class Mismatch(NamedTuple):
    first: Result
    second: Result
    fields: list[str]


class ResultComparison(NamedTuple):
    differing: list[Mismatch]  # in the order of the second run
    excused: list[Mismatch]  # these differ only in fields that are no result

    @property
    def models_agree(self) -> bool:
        return not any(each.second.kind == events.MODELS for each in self.differing)


def compare_results(
    first: Record, second: Record, *, may_be_extended: bool = False, resumed_at: int = 0
) -> ResultComparison:
    """Compare what both runs delivered at the same step.

    With `may_be_extended`, a field that only one run has is no difference. A resumed run knows only
    a part of the history, so there plain values and arrays that grow are excused too.
    """
    differing, excused = [], []
    for old, new in _pairs(first, second, resumed_at):
        is_lenient = may_be_extended or new.kind == events.MODELS
        found: dict[bool, list[str]] = {True: [], False: []}
        for name, one, other in _fields_by_name(old, new):
            if not _agree(one, other, lambda field: field.whole):
                found[_is_excused(one, other, is_lenient, bool(resumed_at))].append(name)
        differing += [Mismatch(old, new, found[False])] * bool(found[False])
        excused += [Mismatch(old, new, found[True])] * bool(found[True])
    differing.sort(key=lambda mismatch: (mismatch.second.step, mismatch.second.position))
    return ResultComparison(differing, excused)


def _is_excused(one: list[Field], other: list[Field], is_lenient: bool, is_resumed: bool) -> bool:
    if not (one and other):
        return is_lenient or not any(field.data for field in one + other)
    if is_resumed and not {field.shapes for field in one} & {field.shapes for field in other} - {0}:
        return True
    return _agree(one, other, lambda field: field.data)


def _agree(one: list[Field], other: list[Field], digest: Callable[[Field], int]) -> bool:
    """Whether two runs have the same values under a name.

    Several layers share a name, and one run may hold an extra copy of a model.
    """
    old, new = (collections.Counter(map(digest, fields)) for fields in (one, other))
    return bool(one and other) and not (old - new and new - old)


def _fields_by_name(old: Result, new: Result) -> Iterator[tuple[str, list[Field], list[Field]]]:
    groups: dict[tuple[str, bool], tuple[list[Field], list[Field]]] = {}
    for side, result in enumerate((old, new)):
        for field in result.fields:
            groups.setdefault((field.name, bool(field.shapes)), ([], []))[side].append(field)
    return ((name, one, other) for (name, _), (one, other) in groups.items())


def _pairs(first: Record, second: Record, resumed_at: int) -> Iterator[tuple[Result, Result]]:
    """Match saves by their file, and else by their order, since a name may be new in each run."""
    groups: dict[Any, tuple[list[Result], list[Result]]] = {}
    for side, (run, offset) in enumerate([(first, 0), (second, resumed_at)]):
        for result in run.results():
            is_in_order = _works_in_order(run, result.track)
            moment = (result.track, result.step + offset) if is_in_order else None
            if result.kind == events.MODELS and not (is_in_order or _is_a_stage(run, result.track)):
                continue  # a worker holds whatever its last task left
            if not (offset and is_in_order and result.step == 0):
                groups.setdefault((result.kind, moment), ([], []))[side].append(result)

    is_stopped = first.stopped or second.stopped
    for (_, moment), (old, new) in groups.items():
        by_file = collections.defaultdict(collections.deque)  # type: ignore[var-annotated]
        for result in old:
            by_file[result.path].append(result)
        rest = []
        for result in new:
            if result.path and by_file[result.path]:
                yield by_file[result.path].popleft(), result
            else:
                rest.append(result)
        unmatched = {id(result) for results in by_file.values() for result in results}
        others = [result for result in old if id(result) in unmatched]
        if len(others) == len(rest) and moment:
            yield from zip(others, rest)
        elif len(others) == len(rest) and not (is_stopped or resumed_at):
            yield from zip(sorted(others, key=_by_content), sorted(rest, key=_by_content))


def _works_in_order(run: Record, track: str) -> bool:
    """The workers of a pool or a loader do not, as they share their tasks out anew in each run."""
    if track not in run.processes:
        return False
    crew = run.processes[track].crew
    return crew is None or [each.crew for each in run.processes.values()].count(crew) == 1


def _is_a_stage(run: Record, track: str) -> bool:
    """Whether it is one of the programs of a shell script, and trained."""
    return track.startswith("process") and "," not in track and bool(run.processes[track].steps)


def _by_content(result: Result) -> tuple[list[int], str]:
    return sorted(field.data for field in result.fields), os.path.basename(result.path)
