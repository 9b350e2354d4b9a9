"""Writes a run's record: first as files of rows while it runs, then as one archive."""

from __future__ import annotations

import contextlib
import gzip
import json
import os
import shutil
import tempfile
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from . import record, upgrading
from .events import Clue, Result, Summary
from .record import BadRecord, Record

_encode = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


class TrackFile(NamedTuple):
    """One track of a run."""

    summary: Summary
    events: Path
    size: int  # of that file when the summary was made. A process may have been killed beyond it


def append_rows(path: Path, rows: Iterable[Any]) -> None:
    """Append and close, so that a forked worker inherits no half-written buffer."""
    with path.open("ab") as file:
        file.write(_compressed(rows))


def pack(
    folder: Path,
    parts: Mapping[str, TrackFile],
    clues: list[Clue],
    results: list[Result],
    made: Mapping[str, Any],
) -> Record:
    """Gather a run into one file in `folder`. `made` is the header's account of the run."""
    header = {
        "format": record.FORMAT,
        "version": upgrading.VERSION,
        **made,
        "clues": len(clues),
        "results": len(results),
        "processes": {name: part.summary._asdict() for name, part in parts.items()},
    }
    path = folder / "record.zip"
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr(record.HEADER, json.dumps(header, indent=1))
        archive.writestr(record.CLUES, _compressed(clues))
        archive.writestr(record.RESULTS, _compressed(results))
        for name, part in parts.items():
            part.events.touch()
            os.truncate(part.events, part.size)
            archive.write(part.events, record.member_for(name))
            part.events.unlink()
    return Record(path)


def require_writable(path: Path, first_member: str, noun: str) -> None:
    """Raise unless the path is free, or holds an earlier archive of this kind.

    Call it before the run, which may be long.
    """
    if path.is_dir() or not path.parent.is_dir() or not os.access(path.parent, os.W_OK):
        raise BadRecord(f"cannot save to {path}: name a file in a folder that you can write to")
    if not path.exists() or (path.is_file() and not path.stat().st_size):
        return
    if not (path.is_file() and starts_with_member(path, first_member)):
        raise BadRecord(f"saving would overwrite {path}, which is no {noun}: name another file")


def save(run: Record, path: Path) -> None:
    with replacing(path) as draft:
        shutil.copy(run.path, draft)


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Gives a file to write, which then takes the place of `path`. That stays whole until then."""
    try:
        with tempfile.TemporaryDirectory(dir=path.parent) as beside:
            draft = Path(beside, "draft")
            yield draft
            os.replace(draft, path)
    except OSError as error:
        raise BadRecord(f"cannot save to {path}: {error.strerror}") from None


def _compressed(rows: Iterable[Any]) -> bytes:
    lines = "".join([f"{_encode(row)}\n" for row in rows])
    return gzip.compress(lines.encode(), compresslevel=1, mtime=0)


def starts_with_member(path: Path, name: str) -> bool:
    """Whether this is such an archive, even if damaged: a zip names its first member at byte 30."""
    with path.open("rb") as file:
        return file.read(30 + len(name))[30:] == name.encode()
