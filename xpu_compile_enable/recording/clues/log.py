"""Writes each clue and each result at once, since a loader's worker may be killed at any time."""

from __future__ import annotations

import collections
import contextlib
import heapq
import json
import os
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from ...hooks import callers
from ...hooks.callers import Owner
from ...records.events import Clue, Field, Result
from .. import observer

_PER_LINE = 8  # clues of one kind, in one process. A line that runs for each sample says no more
_DEEPEST = 12

_folder: Path | None = None
_counts: collections.Counter[Any] = collections.Counter()


class Place(NamedTuple):
    stack: tuple[tuple[str, int], ...] = ()
    inner: str = ""
    library: str = ""  # the package of `inner`
    is_in_an_import: bool = False


@contextlib.contextmanager
def writing_to(folder: Path) -> Iterator[None]:
    earlier = start(folder)
    try:
        yield
    finally:
        start(earlier)


def start(folder: Path | None) -> Path | None:
    """Write to this folder from now on. Gives the one that was in use."""
    global _folder
    earlier, _folder = _folder, folder
    return earlier


def is_open() -> bool:
    return _folder is not None


def is_ours(path: str) -> bool:
    """Whether this is in the run's scratch folder, which only the recorder looks into."""
    return f"{path}{os.sep}".startswith(f"{_folder}{os.sep}")


def place(*, in_imports: bool = False) -> Place | None:
    """Where the program is. None while a library is compiling or, by default, being imported."""
    stack, inner, library, is_in_an_import = [], "", "", False
    for frame in callers.frames():
        owner = callers.owner_of(frame)
        if owner is Owner.USER:
            stack.append((frame.f_code.co_filename, frame.f_lineno or 0))
        elif stack:
            continue
        elif in_imports and owner is Owner.IMPORTER:
            is_in_an_import = True
        elif callers.is_compiling(frame):
            return None
        elif owner is Owner.LIBRARY and not inner and callers.package_of(frame) != "numpy":
            inner = f"{frame.f_code.co_filename}:{frame.f_lineno}"
            library = callers.package_of(frame)
    return Place(tuple(stack[:_DEEPEST]), inner, library, is_in_an_import)


def is_wanted(kind: str, where: Place, most: int = _PER_LINE) -> bool:
    """Counts a clue of this kind at this place, and says whether it is still among the first."""
    _counts[kind, where] += 1
    return _counts[kind, where] <= most


def note(kind: str, where: Place, subject: str = "", digest: int = 0, **facts: Any) -> None:
    _append("clues", Clue(kind, *_position(), [*where.stack], where.inner, subject, digest, facts))


def deliver(kind: str, where: Place, path: str, fields: list[Field]) -> None:
    file, line = where.stack[0] if where.stack else ("", 0)
    _append("results", Result(kind, *_position(), file, line, path, fields))


def clues_in(folder: Path) -> Iterator[Clue]:
    return (Clue(*row) for row in _rows(folder, "clues"))


def results_in(folder: Path) -> Iterator[Result]:
    return (Result(*row) for row in _rows(folder, "results"))


def _position() -> tuple[str, int, int]:
    return (observer.current() or observer.Observer()).position()


def _append(suffix: str, row: Any) -> None:
    """Each thread has a file of its own, since two appends can overwrite each other on Windows."""
    if _folder and _folder.exists():
        with open(_folder / f"{os.getpid()}-{threading.get_ident()}.{suffix}", "a") as file:
            file.write(f"{json.dumps([time.time_ns(), row])}\n")


def _rows(folder: Path, suffix: str) -> Iterator[Any]:
    """Those of all the threads, in the order of time."""
    files = (path.read_text().split("\n")[:-1] for path in sorted(folder.glob(f"*.{suffix}")))
    timed = heapq.merge(*(map(json.loads, lines) for lines in files), key=lambda each: each[0])
    return (row for _, row in timed)
