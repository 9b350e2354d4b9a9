"""The line of the user's that a difference comes from. It is named only on evidence.

A suspect has to differ between the runs, and the run has to show that it led to the difference.

A generator   drew while the differing batch was fetched, drew on the differing line, or drew the
              very values that differ. For a global one, it is enough that it drew earlier.
A listing     had its order kept, by a data set or by opening the files in turn.
A file        was read just where the runs part.
"""

from __future__ import annotations

import collections
import functools
import zlib
from collections.abc import Iterable

from ..records import events
from ..records.events import Clue, Event
from ..records.record import Record
from . import suspects
from .findings import Difference, Source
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
    """The source of weights that differ. With no operators, only a loader gives evidence."""
    case = _Case(runs, difference)
    found = suspects.unsorted_listings(*runs)
    if not resumed_at:  # a resumed run makes its generators anew
        found += [*case.generators_of_batches(), *case.global_generators()]
    return case.first_earlier(found) or (None if resumed_at else case.unseeded_global())


def explain_result(runs: _Runs, difference: Difference) -> Source | None:
    """The source of a result that differs, though the operators before it agree."""
    case = _Case(runs, difference)
    return case.sharp_source() or case.unseeded_global()


class _Case:
    def __init__(self, runs: _Runs, difference: Difference) -> None:
        self._runs, self._difference = runs, difference
        self._event = difference.event
        self._generators = [clue for clue in suspects.generators(*runs) if clue.stack]

    def sharp_source(self) -> Source | None:
        difference = self._difference
        if difference.is_unwritten:
            return Source("uninitialised-memory", *self._event.allocation)
        if difference.cause == "kernel":
            return None
        if difference.cause == "random-state":
            draw = difference.draw
            return self._torch_generator() or (draw and self._file_read_at(draw.position))
        if self._batch and (in_batch := self.generators_of_batches()):
            return suspects.as_source(in_batch[0])
        found = [
            *self._generators_that_drew_it(),
            *suspects.unsorted_listings(*self._runs),
            *(clue for clue in self.global_generators() if not clue.facts["is_torch"]),
        ]
        return self.first_earlier(found) or self._file_read_at(difference.position)

    def first_earlier(self, clues: Iterable[Clue]) -> Source | None:
        return next(map(suspects.as_source, filter(self._is_earlier, clues)), None)

    def global_generators(self) -> list[Clue]:
        return [c for c in self._generators if c.facts["is_global"] or c.facts["is_torch"]]

    def generators_of_batches(self) -> list[Clue]:
        drawn = self._that_made(c for c in self._runs[1].clues("draw") if c.facts["in_batch"])
        used = (c for c in self._generators if c.facts.get("in_batch") or c in drawn)
        return [
            c._replace(facts={**c.facts, "in_batch": True}) for c in used if not c.facts["is_torch"]
        ]

    def _generators_that_drew_it(self) -> list[Clue]:
        numbers = self._event.numbers.replace("[", "").replace("]", "").split(", ")
        values = {*self._event.inputs, *(zlib.crc32(number.encode()) for number in numbers)}
        return self._that_made(
            draw
            for draw in self._runs[1].clues("draw")
            if self._difference.line in draw.stack[: 1 if self._event.site.inner else None]
            or values.intersection(draw.facts["values"])
        )

    def _that_made(self, draws: Iterable[Clue]) -> list[Clue]:
        seeds = {seed for draw in draws for seed in draw.facts["seeds"]}
        return [clue for clue in self._generators if clue.digest in seeds]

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
        if self._has_same_samples():
            return None
        earlier = (each for each in trace.roots if each.number < root.number)
        return next(filter(_is_a_fault, earlier), None)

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
        """Find a global generator that drew with no seed. It has no line, so it is only a hint."""
        if self._difference.cause in ("kernel", "random-state"):
            return None
        never_seeded = (clue for clue in suspects.generators(*self._runs) if not clue.stack)
        return self.first_earlier(never_seeded)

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
        # The arrays and numbers of a batch enter torch later, and leave no trace on their way.
        if not arrivals and self._event.operator in (events.NEW_TENSOR, events.SHARED_ARRAY):
            arrivals = [pair for pair in pairs[-1:] if pair[1].facts.get("has_plain_data")]
        for arrival in arrivals:
            old, new = (
                next((each for each in run.clues("fetch") if each.digest == batch.digest), None)
                for run, batch in zip(self._runs, arrival)
            )
            if old and new and old.digest != new.digest:
                return old, new
        return None

    def _has_same_indices(self) -> bool:
        """Whether both runs fetched the same samples. If not, the sampler is at fault."""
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
        mine = (c for c in self._generators if c.facts["is_torch"] and c.digest in second.state)
        return next(map(suspects.as_source, mine), None)

    def _file_read_at(self, position: int) -> Source | None:
        here = self._difference.process, position
        read = (clue for clue in suspects.files(*self._runs) if (clue.track, clue.position) == here)
        return next(map(suspects.as_source, read), None)

    def _is_earlier(self, clue: Clue) -> bool:
        if clue.track != self._difference.process:
            return True
        # A generator is found to have drawn only at the step's end.
        is_exact = clue.kind != "generator" and self._difference.cause is not None
        if is_exact and self._difference.position >= 0:
            return clue.position <= self._difference.position
        return clue.step <= self._event.step


def _is_a_fault(root: Root) -> bool:
    """Whether it needs mending whatever it leads to, and may have steered the program's Python."""
    if root.difference.cause == "data":
        return bool(root.difference.event.flags & events.CARRIED_OVER)
    return root.has_left_torch and root.difference.cause in ("kernel", "random-state")


def _values_of(event: Event) -> tuple[int, ...]:
    return tuple(sorted(event.inputs))


def _is_reordered(
    one: list[tuple[int, ...]], other: list[tuple[int, ...]], *, is_cut: bool
) -> bool:
    """Whether they hold the same values. Of a run that was stopped, half have to be shared."""
    counts = collections.Counter(one), collections.Counter(other)
    if counts[0] == counts[1]:
        return bool(one) and all(one)
    are_distinct = len(counts[0]) == len(one) and len(counts[1]) == len(other)
    shared = [value for value in one if value in counts[1]]
    has_moved = any(one.index(value) != other.index(value) for value in shared[:1000])
    return is_cut and are_distinct and 2 * len(shared) >= len(one) and has_moved
