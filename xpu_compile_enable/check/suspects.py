"""The generators, listings and files that differ between two runs. Each may be a source."""

from __future__ import annotations

import collections
from typing import Any

from ..records.events import Clue
from ..records.record import Record
from .code_flow import CodeFlow
from .findings import Line, Source


def generators(first: Record, second: Record) -> list[Clue]:
    """Those of the second run that drew, and whose line never gave a seed of the first run's."""
    if first.version == 1:
        return [clue for clue in second.clues("generator") if clue.facts["seeded_by"] == "nothing"]
    return _unmatched(first, second, "generator")


def files(first: Record, second: Record) -> list[Clue]:
    """Those that the first run wrote, and that it did not itself read as they are now."""
    began, ended = first.run.began, first.run.ended
    return [clue for clue in _unmatched(first, second, "file") if began <= clue.digest <= ended]


def listings(first: Record, second: Record) -> list[Clue]:
    """Those that gave the same names as in the first run, in another order that nobody sorts."""
    orders = collections.defaultdict(set)
    for clue in first.clues("listing"):
        orders[clue.facts["names"]].add(clue.digest)
    return [
        clue
        for clue in second.clues("listing")
        if clue.digest not in orders.get(clue.facts["names"], [clue.digest]) and is_unsorted(clue)
    ]


def is_unsorted(listing: Clue) -> bool:
    """Whether the program goes on with the names as they came. Its source has to show that."""
    lines: list[Line] = [*listing.stack]
    if listing.inner:
        file, _, number = listing.inner.rpartition(":")
        lines.insert(0, (file, int(number)))
    code = CodeFlow(file for file, _ in lines)
    direct = lines[:2]  # a helper may leave the sorting to its caller
    return code.can_read(lines[0]) and not (
        code.is_sorted_later(lines[0]) or any(map(code.sorts_at, direct))
    )


def as_source(clue: Clue) -> Source:
    facts: dict[str, dict[str, Any]] = {
        "generator": {
            "library": clue.subject,
            "seeded_by": clue.facts.get("seeded_by"),
            "in_batch": clue.facts.get("in_batch"),
        },
        "listing": {"folder": clue.subject},
        "file": {"path": clue.subject},
    }
    file, line = clue.stack[0] if clue.stack else ("", 0)
    return Source(clue.kind, file, line, facts[clue.kind])


def _unmatched(first: Record, second: Record, kind: str) -> list[Clue]:
    """One match clears a whole line: only its first few clues are kept, and timing picks them."""
    known = {clue.digest for clue in first.clues(kind)}
    clues = [*second.clues(kind)]
    cleared = {tuple(clue.stack) for clue in clues if clue.digest in known}
    return [
        clue
        for clue in clues
        if tuple(clue.stack) not in cleared or clue.facts.get("seeded_by") == "nothing"
    ]
