"""The folder through which the processes of a watched program and their supervisor talk.

Each file has one process that appends to it, and its last whole line counts. Windows can neither
replace a file that another process has open, nor let two processes append to one.
"""

from __future__ import annotations

import json
import os
import zlib
from pathlib import Path
from typing import Any, Literal, NamedTuple

VARIABLE = "_XPU_COMPILE_ENABLE_REQUEST"


class Limit(NamedTuple):
    """After how many optimizer steps a run is stopped."""

    steps: int
    of_one_optimizer: bool = False  # or else, of all the optimizers of one thread together


class Request(NamedTuple):
    """What the supervisor asks of every process. It travels in the environment, as JSON."""

    tool: str  # "check", "compare" or "audit"
    options: dict[str, Any]  # the tool's own
    folder: str
    vault: str  # see `safekeeping`
    limit: Limit | None
    supervisor: int  # its process id
    rank_variables: list[str]  # the supervisor's: under Slurm, even a launcher inherits a rank

    @classmethod
    def from_environment(cls) -> Request:
        request = cls(*json.loads(os.environ[VARIABLE]))
        return request._replace(limit=request.limit and Limit(*request.limit))


class ProcessStatus(NamedTuple):
    """Every Python process of the program posts one as it starts."""

    pid: int
    parent: str  # the key of the nearest Python process above it, or ""
    started: float
    rank: int | None = None
    is_loader_worker: bool = False
    has_ended: bool = False  # it has run its exit handlers


class TrackStatus(NamedTuple):
    """A track is one watched thread. It posts a status once it has computed something."""

    process: str
    thread: list[int]  # who started it, as places among each starter's threads; [] for the main one
    steps: int = 0
    # running     it may have computed things that `report` lacks
    # delivered   `report` holds all that it had computed when it last sent a result
    # finished    it ran to its end
    # stopped     it reached the limit on steps
    # cut         its process ended, or the run was stopped, while it was still at work
    state: Literal["running", "delivered", "finished", "stopped", "cut"] = "running"
    is_helper: bool = False  # it works for another process, which may end it at any time
    report: dict[str, Any] | None = None  # the tool's own
    progress: str = ""  # the tool's own too

    @property
    def is_cut_short(self) -> bool:
        """Once the run is over: whether it reached neither its own end nor the limit on steps."""
        return self.state not in ("finished", "stopped")


class Mailbox:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._read: dict[Path, tuple[int, Any]] = {}  # of each file: how far, and its last line

    def post(self, key: str, status: ProcessStatus | TrackStatus) -> None:
        self._write(key, "process" if isinstance(status, ProcessStatus) else "track", status)

    def processes(self) -> dict[str, ProcessStatus]:
        return {key: ProcessStatus(*fields) for key, fields in self._latest("process").items()}

    def tracks(self) -> dict[str, TrackStatus]:
        return {key: TrackStatus(*fields) for key, fields in self._latest("track").items()}

    def post_unseen(self, sentence: str) -> None:
        """Say that something which matters could not be watched."""
        self._write(f"{os.getpid()}-{zlib.crc32(ascii(sentence).encode())}", "unseen", sentence)

    def unseen(self) -> list[str]:
        return list(dict.fromkeys(self._latest("unseen").values()))

    def post_failure(self, key: str, sentence: str) -> None:
        """Say that a thread ended with an error. If it has a track, `key` is that of the track."""
        self._write(key, "failure", sentence)

    def failures(self) -> dict[str, str]:
        return self._latest("failure")

    def post_member(self, pid: int, started: float) -> None:
        """Note any process of the program, Python or not, for the guardian."""
        (self.folder / f"{pid}_{started}.member").touch()

    def members(self) -> set[tuple[int, float]]:
        """The id and the starting time of each process that the program is known to have had."""
        names = (path.stem.split("_") for path in self.folder.glob("*.member"))
        seen = {(int(pid), float(started)) for pid, started in names}
        return seen | {(each.pid, each.started) for each in self.processes().values()}

    def mark_unlimited(self) -> None:
        (self.folder / "unlimited").touch()

    def is_unlimited(self) -> bool:
        return (self.folder / "unlimited").exists()

    def settle(self) -> None:
        """Say that the run's processes are gone, and that its files have been seen to."""
        (self.folder / "settled").touch()

    def is_settled(self) -> bool:
        return (self.folder / "settled").exists()

    def close(self) -> None:
        """End the run. What the program computes from now on does not count."""
        (self.folder / "closed").touch()

    def is_closed(self) -> bool:
        return (self.folder / "closed").exists() or not self.folder.exists()

    def _write(self, key: str, kind: str, content: Any) -> None:
        with (self.folder / f"{key}.{kind}").open("ab", buffering=0) as file:
            file.write(f"{json.dumps(content)}\n".encode())

    def _latest(self, kind: str) -> dict[str, Any]:
        """What was last posted under each key."""
        found = {}
        for path in sorted(self.folder.glob(f"*.{kind}")):
            offset, _ = self._read.get(path, (0, None))
            if path.stat().st_size > offset:
                with path.open("rb") as file:
                    file.seek(offset)
                    lines, is_whole, _ = file.read().rpartition(b"\n")
                if is_whole:
                    last = json.loads(lines.rpartition(b"\n")[2])
                    self._read[path] = offset + len(lines) + 1, last
            if path in self._read:
                found[path.stem] = self._read[path][1]
        return found
