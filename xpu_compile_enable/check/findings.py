"""What comparing two records finds."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from ..records.events import Event, Site
from ..records.record import Record
from ..results.comparing import Mismatch

Line = tuple[str, int]  # a file, and a line's number in it


class Draw(NamedTuple):
    """A draw from the global generator that only one of the runs made."""

    run: int  # 0 for the first
    site: Site
    what: str  # the operator, or "a DataLoader"
    position: int = -1  # where the second run was in its track


class Difference(NamedTuple):
    cause: str | None  # "kernel", "random-state", "data" or "control-flow"; None for weights alone
    process: str
    first: Event | None  # None where that run had ended
    second: Event | None
    position: int = 0  # of the event, in the second run's track
    agreed: int = 0  # operators of that track before it
    is_unwritten: bool = False  # the operator read memory that nobody wrote
    draw: Draw | None = None
    state: Sequence[str] | None = None  # for weights alone: what differed before the step

    @property
    def event(self) -> Event:
        event = self.second or self.first  # against a saved record, the second has today's lines
        assert event is not None
        return event

    @property
    def line(self) -> Line:
        return self.event.site.file, self.event.site.line


class Source(NamedTuple):
    """The line of the user's that a difference comes from. Without a file, only hints are known."""

    kind: str  # "generator", "dataset", "listing", "order", "file" or "uninitialised-memory"
    file: str
    line: int
    facts: Mapping[str, Any] = {}


class Comparison(NamedTuple):
    first: Record
    second: Record
    difference: Difference | None
    steps: int  # that were compared
    operators: int  # that agreed
    weights_differ_after: int | None  # this many steps
    weights_agree: bool = False  # some were compared, and none differ, not even at the exit
    source: Source | None = None
    earlier: Sequence[Difference] = ()  # differences that did not reach the weights
    weights_only: bool = False
    resumed_at: int = 0  # the saved run's step with which this run's first one was lined up
    mismatch: Mismatch | None = None  # the first result that differs
    excused: Sequence[Mismatch] = ()  # results that differ only in their bookkeeping
    results_agree: bool = False  # some were compared, and neither they nor any weights differ
    notes: Sequence[str] = ()  # about how the runs were made
