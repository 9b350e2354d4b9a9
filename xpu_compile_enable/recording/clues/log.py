"""Writes each clue at once, since a loader's worker may be killed at any time."""

from __future__ import annotations

import collections
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from ...launch import callers
from ...launch.callers import Owner
from ...records.events import Clue
from .. import observer

_PER_LINE = 8  # clues of one kind, in one process. A line that runs for each sample says no more
_DEEPEST = 12
_COMPILERS = (
    "torch._dynamo.output_graph",
    "torch._dynamo.convert_frame",
    "torch._dynamo.backends.registry",
    "torch._inductor",
)

_folder: Path | None = None
_counts: collections.Counter[Any] = collections.Counter()


class Place(NamedTuple):
    stack: tuple[tuple[str, int], ...] = ()
    inner: str = ""
    library: str = ""  # the package of `inner`


def start(folder: Path) -> None:
    global _folder
    _folder = folder


def is_ours(folder: Any) -> bool:
    """Whether this is the run's scratch folder, which only the recorder looks into."""
    return folder is not None and os.fsdecode(folder).rstrip(os.sep) == str(_folder)


def place() -> Place | None:
    """Where the program is. None while a library is being imported, which is no work of its own."""
    stack, inner, library = [], "", ""
    for frame in callers.frames():
        owner = callers.owner_of(frame)
        if owner is Owner.USER:
            stack.append((frame.f_code.co_filename, frame.f_lineno or 0))
        elif stack:
            continue
        elif owner is Owner.IMPORTER or callers.module_of(frame).startswith(_COMPILERS):
            return None
        elif owner is Owner.LIBRARY and not inner and callers.package_of(frame) != "numpy":
            inner, library = (
                f"{frame.f_code.co_filename}:{frame.f_lineno}",
                callers.package_of(frame),
            )
    return Place(tuple(stack[:_DEEPEST]), inner, library)


def is_wanted(kind: str, where: Place, most: int = _PER_LINE) -> bool:
    """Counts a clue of this kind at this place, and says whether it is still among the first."""
    _counts[kind, where] += 1
    return _counts[kind, where] <= most


def position() -> tuple[str, int, int]:
    """The track, step and position of a clue that is noted now."""
    journal: Any = observer.current()
    return (
        (journal.path.name, journal.steps, journal.count)
        if hasattr(journal, "path")
        else ("", 0, 0)
    )


def note(kind: str, where: Place, subject: str = "", digest: int = 0, **facts: Any) -> None:
    clue = Clue(kind, *position(), [*where.stack], where.inner, subject, digest, facts)
    if _folder and _folder.exists():
        # Not `open`, which is being watched.
        file = os.open(_folder / "clues", os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
        try:
            os.write(file, f"{json.dumps(clue)}\n".encode())
        finally:
            os.close(file)


def read(folder: Path) -> Iterator[Clue]:
    """Those of all the processes, in the order of time."""
    if (folder / "clues").exists():
        with (folder / "clues").open() as file:
            yield from (Clue(*json.loads(line)) for line in file if line.endswith("\n"))
