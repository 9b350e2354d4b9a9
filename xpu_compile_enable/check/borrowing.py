"""Whether the second run agreed only because it read a choice that the first one wrote."""

from __future__ import annotations

import os

from ..records.record import Record
from ..wording import place, short, some
from . import suspects
from .findings import Comparison
from .runs import Recorded


def new_files_read(first: Recorded, second: Record) -> list[str]:
    """The files that the first run made and the second one read, apart from downloads."""
    created = set(first.created)
    read = (clue.subject for clue in suspects.borrowed_files(first.record, second))
    return [path for path in read if os.path.realpath(path) in created]


def note_on_repeating(files: list[str]) -> str:
    return (
        f"Run 2 read {some(map(short, files))}, which run 1 had made. So it was run again "
        "without the files of run 1, and this verdict is about that run."
    )


def unrepeated_choices(comparison: Comparison) -> list[str]:
    """A sentence, if the second run read the first one's file in place of an unseeded draw."""
    first, second = comparison.first, comparison.second
    known = {clue.subject for clue in second.clues("generator")}
    skipped = [
        clue
        for clue in suspects.unseeded(first)
        if not clue.facts.get("in_import") and clue.subject not in known
    ]
    files = [short(clue.subject) for clue in suspects.borrowed_files(first, second)]
    if not (skipped and files) or comparison.resumed_at:
        return []
    where = f" at {place(*skipped[0].stack[0])}" if skipped[0].stack else ""
    return [
        f"The second run read {some(files)}, which the first one wrote, and only the first drew "
        f"from an unseeded generator of {skipped[0].subject}{where}. So they may agree only "
        "because of that file. Remove it, and check again."
    ]
