"""Writes a run's record: first as files of rows while it runs, then as one archive."""

from __future__ import annotations

import gzip
import json
import os
import shutil
import tempfile
import zipfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from . import record
from .events import Clue, Summary
from .record import BadRecord, Record

_encode = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


class Part(NamedTuple):
    """One track of a run."""

    summary: Summary
    events: Path
    size: int  # of that file when the summary was made. A process may have been killed beyond it


def append_rows(path: Path, rows: Iterable[Any]) -> None:
    """The file is open only meanwhile, so a forked worker inherits no half-written buffer."""
    with path.open("ab") as file:
        file.write(_compressed(rows))


def pack(
    folder: Path, parts: Mapping[str, Part], clues: Iterable[Clue], made: Mapping[str, Any]
) -> Record:
    """Gather a run into one file in `folder`. `made` is the header's account of the run."""
    kept = [*clues]
    header = {
        "format": record.FORMAT,
        "version": record.VERSION,
        **made,
        "clues": len(kept),
        "processes": {name: part.summary._asdict() for name, part in parts.items()},
    }
    path = folder / "record.zip"
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr(record.HEADER, json.dumps(header, indent=1))
        archive.writestr(record.CLUES, _compressed(kept))
        for name, part in parts.items():
            part.events.touch()
            os.truncate(part.events, part.size)
            archive.write(part.events, record.member_for(name))
            part.events.unlink()
    return Record(path)


def require_writable(path: Path, baseline: Record | None) -> None:
    """Call it before the run, which may be long."""
    if path.is_dir() or not path.parent.is_dir() or not os.access(path.parent, os.W_OK):
        raise BadRecord(f"cannot save to {path}: name a file in a folder that you can write to")
    if not path.exists() or (path.is_file() and not path.stat().st_size):
        return
    if not (path.is_file() and _starts_like_a_record(path)):
        raise BadRecord(f"--save would overwrite {path}, which is no record: name another file")
    if baseline and path.samefile(baseline.path):
        raise BadRecord(f"--save would overwrite {path}, which --against reads: name another file")


def save(run: Record, path: Path) -> None:
    """An earlier record of that name stays whole until this one is."""
    try:
        with tempfile.TemporaryDirectory(dir=path.parent) as beside:
            os.replace(shutil.copy(run.path, beside), path)
    except OSError as error:
        raise BadRecord(f"cannot save to {path}: {error.strerror}") from None


def _compressed(rows: Iterable[Any]) -> bytes:
    lines = "".join([f"{_encode(row)}\n" for row in rows])
    return gzip.compress(lines.encode(), compresslevel=1, mtime=0)


def _starts_like_a_record(path: Path) -> bool:
    """True for a damaged record too: a zip archive names its first member at byte 30."""
    with path.open("rb") as file:
        return file.read(30 + len(record.HEADER))[30:] == record.HEADER.encode()
