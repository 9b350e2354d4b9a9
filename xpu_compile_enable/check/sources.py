"""The line of the user's that a difference comes from. It is named only on evidence.

A suspect has to differ between the runs, be used before the difference, and be connected to it:
through the batch that differs, or through the names in the source.
"""

from __future__ import annotations

import collections
import functools
from collections.abc import Iterable

from ..records import events
from ..records.events import Clue, Event
from ..records.record import Record
from . import suspects
from .code_flow import CodeFlow
from .findings import Difference, Line, Source
from .tracing import Root, Trace

_Runs = tuple[Record, Record]


def explain(runs: _Runs, trace: Trace, traces: list[Trace]) -> tuple[Root, Source | None]:
    """The root to report, which may lie before the trace's own, and its source."""
    root = trace.chosen
    assert root is not None
    while True:
        case = _Case(runs, root.difference)
        if source := case.sharp_source():
            return root, source
        upstream = case.root_upstream(root, trace, traces)
        if upstream is None:
            return root, case.order() or case.dataset() or case.unseeded_global()
        trace = next(each for each in traces if upstream in each.roots)
        root, traces = upstream, [trace]  # one hop between tracks, so that this cannot go round


def explain_weights(runs: _Runs, difference: Difference, resumed_at: int) -> Source | None:
    """With no operator to start from, a suspect has to be connected to a backward pass."""
    case = _Case(runs, difference)
    found = [*suspects.listings(*runs)]
    if not resumed_at:  # a resumed run reads its checkpoint, and makes its generators anew
        found += [*suspects.generators(*runs), *suspects.files(*runs)]
    starts = case.code.lines_that_call("backward") | {difference.line}
    return case.first_connected(found, starts) or (None if resumed_at else case.unseeded_global())


class _Case:
    def __init__(self, runs: _Runs, difference: Difference) -> None:
        self._runs, self._difference = runs, difference
        self._event = difference.event

    @functools.cached_property
    def code(self) -> CodeFlow:
        clues = self._runs[1].clues("generator", "listing", "file", "fetch", "loader")
        files = {file for clue in clues for file, _ in clue.stack}
        return CodeFlow([*files, self._event.site.file])

    def sharp_source(self) -> Source | None:
        difference = self._difference
        if difference.is_unwritten:
            return Source("uninitialised-memory", *self._event.allocation)
        if difference.cause == "kernel":
            return None
        if difference.cause == "random-state":
            return self._torch_generator() or self._file_behind_the_draw()
        found = [
            *(clue for clue in suspects.generators(*self._runs) if not clue.facts["is_torch"]),
            *suspects.listings(*self._runs),
            *suspects.files(*self._runs),
        ]
        if self._batch and (in_batch := [c for c in found if c.stack and c.facts.get("in_batch")]):
            return suspects.as_source(in_batch[0])
        if self._batch and self._has_same_indices() and self._batch[1].stack:
            return self.first_connected(found, [self._batch[1].stack[0]])
        lines = [
            (each.site.file, each.site.line)
            for each in (difference.first, difference.second)
            if each
        ]
        return self.first_connected(found, lines) or self._file_at_the_fork()

    def first_connected(self, clues: Iterable[Clue], lines: Iterable[Line]) -> Source | None:
        upstream = self.code.upstream_of(lines)
        for clue in clues:
            # Any library may draw from a global generator, so no name need lead to it.
            is_global = clue.facts.get("is_global") or clue.facts.get("is_torch")
            if clue.stack and self._is_earlier(clue) and (is_global or upstream & {*clue.stack}):
                return suspects.as_source(clue)
        return None

    def root_upstream(self, root: Root, trace: Trace, traces: list[Trace]) -> Root | None:
        """An earlier root whose values left torch, or their thread, and came back as this one."""
        if self._difference.cause not in ("data", "control-flow"):
            return None
        values = {*self._event.inputs} or {*self._event.outputs}  # weights have no inputs
        for other in traces:
            origins = [other.values[value] for value in other.values.keys() & values]
            if origins := [
                each
                for each in origins
                if each.counts and (other is not trace or each.number < root.number)
            ]:
                return min(origins, key=lambda each: each.number)
        upstream = self.code.upstream_of([self._difference.line])
        for earlier in trace.roots:
            if earlier.number >= root.number:
                break
            # Within a trainer, all is on one line of the user's, and a logged time is harmless.
            site, cause = earlier.difference.event.site, earlier.difference.cause
            is_fault = cause in ("kernel", "random-state") and not self._has_same_samples()
            if (is_fault or (cause == "data" and not site.inner)) and earlier.lines & upstream:
                return earlier
        return None

    def order(self) -> Source | None:
        """Whether this operator, at this line, met the same values in another order."""
        first, second = self._difference.first, self._difference.second
        if not (first and second) or first.operator != second.operator:
            return None
        if (
            self._difference.cause not in ("data", "control-flow")
            or first.numbers != second.numbers
        ):
            return None
        calls = [
            [
                (each.step, _values_of(each))
                for each in run.events(self._difference.process)
                if (each.operator, each.site) == (event.operator, event.site)
            ]
            for run, event in zip(self._runs, (first, second))
        ]
        in_step = [[values for step, values in each if step == first.step] for each in calls]
        in_all = [[values for _, values in each] for each in calls]
        is_stopped = any(run.stopped for run in self._runs)
        if _is_reordered(*in_step, is_cut=False) or _is_reordered(*in_all, is_cut=is_stopped):
            has_arrived = not second.writers or min(second.writers) <= events.NO_WRITER
            arrives = has_arrived and sorted(in_step[0]) != sorted(in_step[1])
            return Source(
                "order", *self._difference.line, {"of": "arrivals" if arrives else "tensors"}
            )
        return None

    def dataset(self) -> Source | None:
        if not (self._batch and self._has_same_indices()):
            return None
        old, new = self._batch
        facts = {"dataset": new.subject, **{key: new.facts[key] for key in ("worker", "indices")}}
        if "collate" in new.facts and old.facts.get("samples") == new.facts["samples"]:
            file, line = new.facts["collate"]
            return Source("dataset", file, line, {**facts, "is_collate": True})
        file, line = new.stack[0] if new.stack else ("", 0)
        return Source("dataset", file, line, facts)

    def unseeded_global(self) -> Source | None:
        """No line seeded it, so this is a hint for the advice."""
        if self._difference.cause in ("kernel", "random-state"):
            return None
        never_seeded = (clue for clue in suspects.generators(*self._runs) if not clue.stack)
        return next(map(suspects.as_source, filter(self._is_earlier, never_seeded)), None)

    @functools.cached_property
    def _batch(self) -> tuple[Clue, Clue] | None:
        """How each run fetched the batch in which the difference arrived, if it did in one."""
        difference = self._difference
        batches = [
            [clue for clue in run.clues("batch") if clue.track == difference.process]
            for run in self._runs
        ]
        read = {*map(events.writer_for_batch, self._event.writers)}
        pairs = [pair for pair in zip(*batches) if pair[1].facts["start"] <= difference.position]
        arrivals = [
            (old, new)
            for old, new in pairs
            if new.facts["number"] in read or difference.position < new.position
        ]
        # Arrays and numbers in a batch leave no trace on their way to an operator.
        if (
            pairs
            and not arrivals
            and self.code.upstream_of([difference.line]) & {*pairs[-1][1].stack}
        ):
            arrivals = pairs[-1:]
        for arrival in arrivals:
            old, new = (
                next((each for each in run.clues("fetch") if each.digest == batch.digest), None)
                for run, batch in zip(self._runs, arrival)
            )
            if old and new and old.digest != new.digest:
                return old, new
        return None

    def _has_same_indices(self) -> bool:
        """If not, the sampler is at fault and the data set is not."""
        assert self._batch is not None
        return self._batch[0].facts["indices"] == self._batch[1].facts["indices"]

    def _has_same_samples(self) -> bool:
        """Whether the batch differs, though its loader chose and seeded it alike in both runs."""
        if not (self._batch and self._has_same_indices()):
            return False
        old, new = self._batch
        return new.facts["worker"] is not None and old.facts["seed"] == new.facts["seed"]

    def _torch_generator(self) -> Source | None:
        first, second = self._difference.first, self._difference.second
        if not (first and second) or [*first.state] == [*second.state]:
            return None
        seeded = suspects.generators(*self._runs)
        mine = (c for c in seeded if c.facts["is_torch"] and c.digest in second.state)
        return next(map(suspects.as_source, mine), None)

    def _file_behind_the_draw(self) -> Source | None:
        """A run that finds a cache skips the draws that would have built it."""
        draw = self._difference.draw
        if draw is None:
            return None
        files = suspects.files(*self._runs)
        # The two branches of one `if` fill the same name.
        users = self.code.downstream_of((draw.site.file, draw.site.line))
        return self.first_connected(files, users)

    def _file_at_the_fork(self) -> Source | None:
        if self._difference.cause != "control-flow":
            return None
        here = self._difference.process, self._difference.position
        read = (clue for clue in suspects.files(*self._runs) if (clue.track, clue.position) == here)
        first = self._difference.first
        return first and self.first_connected(
            read, self.code.downstream_of((first.site.file, first.site.line))
        )

    def _is_earlier(self, clue: Clue) -> bool:
        if clue.track != self._difference.process:
            return True
        # A generator is found to have drawn only at the step's end.
        is_exact = clue.kind != "generator" and self._difference.cause is not None
        if is_exact and self._difference.position >= 0:
            return clue.position <= self._difference.position
        return clue.step <= self._event.step


def _values_of(event: Event) -> tuple[int, ...]:
    return tuple(sorted(event.inputs))


def _is_reordered(
    one: list[tuple[int, ...]], other: list[tuple[int, ...]], *, is_cut: bool
) -> bool:
    """A run that was stopped has seen only some of the values. Then half have to be shared."""
    counts = collections.Counter(one), collections.Counter(other)
    if counts[0] == counts[1]:
        return bool(one) and all(one)
    are_distinct = len(counts[0]) == len(one) and len(counts[1]) == len(other)
    shared = [value for value in one if value in counts[1]]
    has_moved = any(one.index(value) != other.index(value) for value in shared[:1000])
    return is_cut and are_distinct and 2 * len(shared) >= len(one) and has_moved
