"""Reads a run's record: a zip archive of JSON, so that reading one runs no code.

`record.json` holds the format's version, how the run was made, and a summary of each track.
`NAME.jsonl.gz` holds the events of that track, one to a line, `clues.jsonl.gz` the clues, and
`results.jsonl.gz` the results.
"""

from __future__ import annotations

import contextlib
import functools
import gzip
import io
import itertools
import json
import shlex
import stat
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from .._core import masking
from . import upgrading
from .events import WEIGHTS, Clue, Event, Field, Obstacle, Result, Site, StepState, Summary

FORMAT = "xpu-compile-enable record"
HEADER = "record.json"
CLUES = "clues.jsonl.gz"
RESULTS = "results.jsonl.gz"

# Past these limits a record is refused. docs/reference/records.md states them.
LARGEST_HEADER = 8 * 2**20  # bytes, and also for the archive's list of members
LONGEST_LINE = 16 * 2**20
MOST_EVENTS = 50_000_000
MOST_CLUES = 2_000_000
_TIGHTEST_PACKING = 20  # of a member that is compressed already

_EVENT_TYPES = [
    int,
    str,
    list,
    str,
    bool,
    int,
    str,
    str,
    str,
    list,
    list,
    list,
    list,
    int,
    list,
    list,
]
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError)
_BAD_CONTENT = (ValueError, TypeError, KeyError, AttributeError)


class BadRecord(Exception):
    """The file cannot serve as a record. The message says why."""


class Run(NamedTuple):
    """How a run was watched."""

    weights_only: bool = False
    fill: int | None = None  # which of two values filled new memory, or None if zero did
    began: int = 0  # in nanoseconds, as the times of files are
    ended: int = 0


def member_for(track: str) -> str:
    return f"{track}.jsonl.gz"


def summary_from(fields: Mapping[str, Any]) -> Summary:
    summary = Summary(**fields)
    _require_types(summary[:-1], [int, int, bool, dict, list, list, dict, bool])
    texts = [*summary.environment.values(), *summary.packages.values(), *summary.notes]
    _require_all([*texts, summary.crew or ""], str)
    if min(summary.operators, summary.steps) < 0:
        raise ValueError("a count is negative")
    for row in summary.obstacles:
        _require_types(row, [str, str, str, int])
    return summary._replace(obstacles=[Obstacle(*row) for row in summary.obstacles])


class Record:
    """An opened record. Its events and clues stay on disk."""

    def __init__(self, path: Path) -> None:
        self.path = path
        header = self._read_header()
        self._version: int = header["version"]
        self.scope = upgrading.scope_of(self._version)
        with self._reading():
            self.options: dict[str, str] = {**header["options"]}
            self.origin: dict[str, str] = {**header.get("origin", {})}  # the command and commit
            _require_all([*self.options.values(), *self.origin.values()], str)
            self.run = Run(**header.get("run", {}))
            self._counts = {CLUES: header.get("clues", 0), RESULTS: header.get("results", 0)}
            _require_all([*self._counts.values(), self.run.began, self.run.ended], int)
            self.processes = {name: summary_from(row) for name, row in header["processes"].items()}
            self._mask_secrets()
            self.steps = max(summary.steps for summary in self.processes.values())
            self.stopped = any(summary.stopped for summary in self.processes.values())
        self.operators = sum(summary.operators for summary in self.processes.values())
        self._require_at_most(self.operators, MOST_EVENTS, "events")
        self._require_at_most(max(self._counts.values()), MOST_CLUES, "clues or results")

    def _mask_secrets(self) -> None:
        """Mask the header's secrets, which releases before 0.3.2 stored as they were typed."""
        words = shlex.split(self.origin.get("command", ""))
        if words:
            self.origin["command"] = masking.masked_command(words)
        secrets = masking.secrets_in(words)
        for summary in self.processes.values():
            summary.notes[:] = [masking.masked_text(note, secrets) for note in summary.notes]

    @functools.cached_property
    def devices(self) -> set[str]:
        """The kinds of device that the run computed on, such as "xpu"."""
        if self.scope.has_whole_program:
            lists = (each.environment.get("computed on", "") for each in self.processes.values())
            return {name for names in lists for name in names.split(", ") if name}
        shapes = "".join({e.output_shapes for track in self.processes for e in self.events(track)})
        return {name for name in ("cpu", "cuda", "xpu") if f" on {name}" in shapes}

    def ends_early(self, track: str) -> bool:
        """Whether the track was stopped or cut, and so says nothing of what would have followed."""
        summary = self.processes.get(track)
        return bool(summary and (summary.stopped or summary.cut))

    def events(self, track: str) -> Iterator[Event]:
        if track not in self.processes:
            return
        with self._reading():
            for stored in self._rows(member_for(track)):
                row = upgrading.event_row(stored, self._version)
                _require_types(row, _EVENT_TYPES)
                _require_types(row[2], [str, int, str, str, str])
                row[2] = Site._make(row[2])
                event = Event(*row)
                _require_all([*event.inputs, *event.outputs, *event.writers, *event.keeps], int)
                _require_all(event.state, int)
                if event.state and event.operator == WEIGHTS:
                    StepState(*event.state)
                if event.allocation:
                    _require_types(event.allocation, [str, int])
                yield upgrading.event(event, self._version)

    def clues(self, *kinds: str) -> Iterator[Clue]:
        with self._reading():
            for row in self._rows(CLUES) if self._counts[CLUES] else ():
                _require_types(row, [str, str, int, int, list, str, str, int, dict])
                for frame in row[4]:
                    _require_types(frame, [str, int])
                if row[0] in kinds:
                    yield Clue(*row)._replace(stack=[*map(tuple, row[4])])

    def results(self) -> Iterator[Result]:
        with self._reading():
            for row in self._rows(RESULTS) if self._counts[RESULTS] else ():
                _require_types(row, [str, str, int, int, str, int, str, list])
                for field in row[-1]:
                    _require_types(field, [str, int, int, int])
                yield Result(*row)._replace(fields=[*map(Field._make, row[-1])])

    def read_through(self) -> None:
        """Raise now for damage anywhere, which a comparison might take for a difference."""
        counts = {member_for(name): each.operators for name, each in self.processes.items()}
        counts.update({member: count for member, count in self._counts.items() if count})
        with self._reading():
            for member, count in counts.items():  # first, because it takes far less time
                self._require_lines(member, count)
        for _ in itertools.chain(self.clues(), self.results()):
            pass
        for name in self.processes:
            for _ in self.events(name):
                pass

    def _require_lines(self, member: str, expected: int) -> None:
        found = unfinished = 0
        with self._open(member) as file:
            while found <= expected and (block := file.read(2**20)):
                found += block.count(b"\n")
                last_line = block.rpartition(b"\n")[2]
                unfinished = len(last_line) + (0 if b"\n" in block else unfinished)
                self._require_at_most(unfinished, LONGEST_LINE, "bytes in a line")
        if found != expected:
            raise ValueError("events are missing" if found < expected else "it has too many events")

    def _rows(self, member: str) -> Iterator[Any]:
        with self._open(member) as file:
            while line := file.readline(LONGEST_LINE + 1):
                self._require_at_most(len(line), LONGEST_LINE, "bytes in a line")
                yield json.loads(line)

    @contextlib.contextmanager
    def _open(self, member: str) -> Iterator[gzip.GzipFile]:
        with _SmallReads(self.path) as file, zipfile.ZipFile(file) as archive:
            sizes = archive.getinfo(member)
            if sizes.file_size > 2**20 + _TIGHTEST_PACKING * sizes.compress_size:
                raise ValueError("it unpacks to far more than any record of its size")
            yield gzip.GzipFile(fileobj=_open_member(archive, member))

    def _read_header(self) -> dict[str, Any]:
        try:
            if not stat.S_ISREG(self.path.stat().st_mode):
                raise BadRecord(f"cannot read {self.path}: it is not a regular file")
            with _SmallReads(self.path) as file, zipfile.ZipFile(file) as archive:
                size = archive.getinfo(HEADER).file_size
                self._require_at_most(size, LARGEST_HEADER, "bytes in its header")
                header = json.loads(_open_member(archive, HEADER).read(size + 1))
            version = {FORMAT: header["version"]}[header["format"]]
            is_known = version in upgrading.VERSIONS
        except (FileNotFoundError, NotADirectoryError, PermissionError) as error:
            raise BadRecord(f"cannot read {self.path}: {error.strerror}") from None
        except (*_DAMAGE, *_BAD_CONTENT):
            raise BadRecord(
                f"{self.path} is damaged, or is not a record that `check --save` wrote"
            ) from None
        if not is_known:
            raise BadRecord(
                f"{self.path} has format version {version!r}, and this release reads versions 1 "
                f"to {upgrading.VERSION}. Use the release that saved it, or save it again."
            )
        return header

    def _require_at_most(self, count: int, limit: int, things: str) -> None:
        if count > limit:
            raise BadRecord(
                f"{self.path} is too large for a record: it has more than {limit:,} {things}"
            )

    @contextlib.contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (*_DAMAGE, *_BAD_CONTENT) as error:
            raise BadRecord(f"{self.path} is damaged ({error}). Save it again.") from None


class _SmallReads(io.FileIO):
    """`zipfile` reads an archive's list of members in one piece, however long it claims to be."""

    def read(self, size: int | None = -1, /) -> bytes:
        if (size or 0) > LARGEST_HEADER + 1:
            raise ValueError("it lists too many members")
        return super().read(size)


def _open_member(archive: zipfile.ZipFile, member: str) -> Any:
    """Open a member of the archive, if it is packed in a way that is safe to read.

    `zipfile` sets no bound on what the other methods unpack in one go.
    """
    if archive.getinfo(member).compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise ValueError("it is compressed by an unknown method")
    return archive.open(member)


def _require_types(values: Iterable[Any], types: list[Any]) -> None:
    if list(map(type, values)) != types:
        raise ValueError("an entry has the wrong fields")


def _require_all(values: Iterable[Any], kind: type) -> None:
    if not {kind}.issuperset(map(type, values)):
        raise ValueError("an entry has the wrong fields")
