"""The folder through which the processes of a watched program and their supervisor talk."""

from __future__ import annotations

import json
import os
from pathlib import Path
from typing import Any, Literal, NamedTuple

VARIABLE = "_XPU_COMPILE_ENABLE_REQUEST"


class Limit(NamedTuple):
    """After how many optimizer steps a run is stopped."""

    steps: int
    of_one_optimizer: bool = False  # or else, of all the optimizers of one thread together


class Request(NamedTuple):
    """What the supervisor asks of every process. It travels in the environment, as JSON."""

    tool: str  # "check" or "audit"
    options: dict[str, Any]  # the tool's own
    folder: str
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
        self._settled: dict[str, TrackStatus] = {}  # these cannot change, so they are read once

    def post(self, key: str, status: ProcessStatus | TrackStatus) -> None:
        self._write(key, "process" if isinstance(status, ProcessStatus) else "track", status)

    def processes(self) -> dict[str, ProcessStatus]:
        paths = self.folder.glob("*.process")
        return {path.stem: ProcessStatus(*json.loads(path.read_text())) for path in paths}

    def tracks(self) -> dict[str, TrackStatus]:
        found = dict(self._settled)
        for path in self.folder.glob("*.track"):
            if path.stem not in found:
                status = found[path.stem] = TrackStatus(*json.loads(path.read_text()))
                if status.state in ("finished", "stopped", "cut"):
                    self._settled[path.stem] = status
        return found

    def post_unseen(self, sentence: str) -> None:
        """Say that something which matters could not be watched."""
        with (self.folder / "unseen").open("a", encoding="utf-8") as file:
            file.write(f"{sentence}\n")

    def unseen(self) -> list[str]:
        path = self.folder / "unseen"
        lines = path.read_text(encoding="utf-8").splitlines() if path.exists() else []
        return list(dict.fromkeys(lines))

    def post_failure(self, key: str, sentence: str) -> None:
        """Say that a thread ended with an error. If it has a track, `key` is that of the track."""
        self._write(key, "failure", sentence)

    def failures(self) -> dict[str, str]:
        paths = sorted(self.folder.glob("*.failure"))
        return {path.stem: json.loads(path.read_text()) for path in paths}

    def close(self) -> None:
        """End the run. What the program computes from now on does not count."""
        (self.folder / "closed").touch()

    def is_closed(self) -> bool:
        return (self.folder / "closed").exists() or not self.folder.exists()

    def _write(self, key: str, kind: str, content: Any) -> None:
        draft = self.folder / f"{key}.{kind}-draft"
        draft.write_text(json.dumps(content))
        os.replace(draft, self.folder / f"{key}.{kind}")
