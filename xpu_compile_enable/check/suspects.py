"""The generators, listings and files that differ between two runs. Each may be a source."""

from __future__ import annotations

import collections
from typing import Any

from ..records.events import Clue
from ..records.record import Record
from .findings import Source


def generators(first: Record, second: Record) -> list[Clue]:
    """Those of the second run that drew, and whose line never gave a seed of the first run's."""
    if not first.scope.has_whole_program:
        return unseeded(second)
    return _unmatched(first, second, "generator")


def unseeded(run: Record) -> list[Clue]:
    """The generators that drew, though nothing had seeded them."""
    return [clue for clue in run.clues("generator") if clue.facts["seeded_by"] == "nothing"]


def borrowed_files(first: Record, second: Record) -> list[Clue]:
    """Those that the first run wrote, and the second one read."""
    began, ended = first.run.began, first.run.ended
    return [clue for clue in second.clues("file") if began <= clue.digest <= ended]


def files(first: Record, second: Record) -> list[Clue]:
    """Those of `borrowed_files` that the first run did not itself read as they are now."""
    unmatched = {(clue.subject, clue.digest) for clue in _unmatched(first, second, "file")}
    return [c for c in borrowed_files(first, second) if (c.subject, c.digest) in unmatched]


def listings(first: Record, second: Record) -> list[Clue]:
    """Those that gave the same names as in the first run, in another order."""
    orders = collections.defaultdict(set)
    for clue in first.clues("listing"):
        orders[clue.facts["names"]].add(clue.digest)
    return [
        clue
        for clue in second.clues("listing")
        if clue.digest not in orders.get(clue.facts["names"], [clue.digest])
    ]


def unsorted_listings(first: Record, second: Record) -> list[Clue]:
    """Those of `listings` whose order the program was seen to keep."""
    kept = {clue.digest for clue in second.clues("kept-order")}
    return [clue for clue in listings(first, second) if clue.digest in kept]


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
    """The second run's clues, apart from each line that gave one of the first run's.

    One match clears a whole line, as only its first few clues are kept, and timing picks them.
    """
    known = {clue.digest for clue in first.clues(kind)}
    clues = [*second.clues(kind)]
    cleared = {tuple(clue.stack) for clue in clues if clue.digest in known}
    return [
        clue
        for clue in clues
        if tuple(clue.stack) not in cleared or clue.facts.get("seeded_by") == "nothing"
    ]
