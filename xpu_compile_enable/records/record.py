"""A run's record on disk: a zip archive of JSON, so that reading one runs no code.

`record.json` holds the format's version, the run's options and a summary of each process.
`NAME.jsonl.gz` holds the events of that process, one to a line.
"""

from __future__ import annotations

import contextlib
import gzip
import json
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from .events import Event, Obstacle, Site, Summary

FORMAT = "xpu-compile-enable record"
VERSION = 1
_HEADER = "record.json"
_EVENT_TYPES = [int, str, list, str, bool, int, str, str, str, list, list]
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError)
_BAD_CONTENT = (ValueError, TypeError, KeyError, AttributeError)


class BadRecord(Exception):
    """The file cannot serve as a record. The message says why."""


def events_file(folder: Path, process: str) -> Path:
    return folder / f"{process}.jsonl.gz"


def append_events(path: Path, events: Iterable[Event]) -> None:
    """The file is open only meanwhile, so a forked worker inherits no half-written buffer."""
    lines = "".join(json.dumps(event, separators=(",", ":")) + "\n" for event in events)
    with path.open("ab") as file:
        file.write(gzip.compress(lines.encode(), compresslevel=1, mtime=0))


def summary_from(fields: Mapping[str, Any]) -> Summary:
    summary = Summary(**fields)
    _require_types(summary, [int, int, bool, dict, list, list])
    return summary._replace(obstacles=[Obstacle(*row) for row in summary.obstacles])


def pack(folder: Path, summaries: Mapping[str, Summary], options: Mapping[str, str]) -> Record:
    """Gather the events that these processes left in `folder` into one file there."""
    processes = {name: summary._asdict() for name, summary in summaries.items()}
    header = {"format": FORMAT, "version": VERSION, "options": options, "processes": processes}
    path = folder / "record.zip"
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr(_HEADER, json.dumps(header, indent=1))
        for name in summaries:
            events = events_file(folder, name)
            archive.write(events, events.name)
            events.unlink()
    return Record(path)


def starts_like_one(path: Path) -> bool:
    """True for a damaged record too: a zip archive names its first member at byte 30."""
    with contextlib.suppress(OSError), path.open("rb") as file:
        return file.read(30 + len(_HEADER))[30:] == _HEADER.encode()
    return False


class Record:
    """An opened record. Its events stay on disk."""

    def __init__(self, path: Path) -> None:
        self.path = path
        header = self._read_header()
        with self._reading():
            self.options: dict[str, str] = {**header["options"]}
            self.processes = {name: summary_from(row) for name, row in header["processes"].items()}
            self.steps = max(summary.steps for summary in self.processes.values())
            self.stopped = any(summary.stopped for summary in self.processes.values())

    def events(self, process: str) -> Iterator[Event]:
        if process not in self.processes:
            return
        name = events_file(Path(), process).name
        with self._reading(), zipfile.ZipFile(self.path) as archive:
            for line in gzip.GzipFile(fileobj=archive.open(name)):
                row = json.loads(line)
                _require_types(row, _EVENT_TYPES)
                _require_types(row[2], [str, int, str, str, str])
                _require_types(row[-2] + row[-1], [int] * (len(row[-2]) + len(row[-1])))
                yield Event._make([*row[:2], Site(*row[2]), *row[3:]])

    def read_through(self) -> None:
        """Raise now for damage anywhere, which a comparison might take for a difference."""
        for name, summary in self.processes.items():
            if sum(1 for _ in self.events(name)) != summary.operators:
                raise BadRecord(f"{self.path} is damaged: events are missing. Save it again.")

    def _read_header(self) -> dict[str, Any]:
        try:
            with zipfile.ZipFile(self.path) as archive:
                header = json.loads(archive.read(_HEADER))
            version = {FORMAT: header["version"]}[header["format"]]
        except (FileNotFoundError, IsADirectoryError, PermissionError) as error:
            raise BadRecord(f"cannot read {self.path}: {error.strerror}") from None
        except (*_DAMAGE, *_BAD_CONTENT):
            raise BadRecord(
                f"{self.path} is damaged, or is not a record that `check --save` wrote"
            ) from None
        if version != VERSION:
            raise BadRecord(
                f"{self.path} has format version {version!r}, and this release reads version "
                f"{VERSION}. Use the release that saved it, or save it again."
            )
        return header

    @contextlib.contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (*_DAMAGE, *_BAD_CONTENT) as error:
            raise BadRecord(f"{self.path} is damaged ({error}). Save it again.") from None


def _require_types(values: Iterable[Any], types: list[Any]) -> None:
    if list(map(type, values)) != types:
        raise ValueError("an entry has the wrong fields")
