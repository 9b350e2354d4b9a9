"""Runs a watched program to its end, or to the limit on steps."""

from __future__ import annotations

import collections
import json
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import psutil
from tqdm import tqdm

from . import mailbox, processes, roster, seeding
from .command import LaunchError
from .mailbox import Limit, Mailbox, Request, TrackStatus

# In seconds.
_POLL = 0.1
_QUIET = 1  # with no work done for so long, the remaining processes are only waiting
_QUIET_IF_TRAINING = 10
_LONGEST_WAIT = 60  # for the remaining processes, while they take no step
_CLEANING_UP = 15  # for a process that has taken its last step
_TO_START_PYTHON = 2

_SHOWN_LINES = 100  # of a failed program's output; torchrun prints a lot after the error itself
_SHOWN_BYTES = 16_000


class Program(NamedTuple):
    command: list[str]
    environment: Mapping[str, str]


class Outcome(NamedTuple):
    tracks: dict[str, roster.Track]  # by name
    stopped: bool  # by the limit on steps
    failure: str  # how the program failed, or "" if it got as far as it was asked to
    unseen: list[str]  # sentences about work that could not be watched
    output: str  # the end of what it printed


def supervise(
    program: Program,
    tool: str,
    options: dict[str, Any],
    *,
    limit: Limit | None,
    folder: Path,
    title: str,
) -> Outcome:
    """Run the program with `tool` watching each of its threads. The tool's files go to `folder`."""
    request = Request(tool, options, str(folder), limit, os.getpid(), seeding.rank_variables())
    variables = {mailbox.VARIABLE: json.dumps(request), "PYTHONUNBUFFERED": "1"}
    output = folder / "output"
    with output.open("wb") as log, _progress_line(title, limit) as line:
        try:
            family = processes.Family(
                program.command,
                env={**program.environment, **variables},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=subprocess.STDOUT,
            )
        except OSError as error:
            raise LaunchError(f"cannot start {program.command[0]}: {error.strerror}") from None
        run = _Run(family, Mailbox(folder), line)
        try:
            run.follow()
        finally:
            run.end()
    return run.outcome(_tail(output))


class _Run:
    def __init__(self, family: processes.Family, box: Mailbox, line: tqdm) -> None:
        self._family, self._box, self._line = family, box, line
        self._alive: list[psutil.Process] = []
        self._tracks: dict[str, TrackStatus] = {}
        self._pythons: dict[str, mailbox.ProcessStatus] = {}
        self._sightings: collections.Counter[tuple[int, str]] = collections.Counter()

    def follow(self) -> None:
        self._look()
        while self._family.first.poll() is None and not self._is_stopped():
            time.sleep(_POLL)
            self._look()
        if self._is_stopped() or not self._family.first.returncode:
            self._wait_for_the_others()
        self._box.close()
        deadline = time.monotonic() + _CLEANING_UP
        while self._is_cleaning_up() and time.monotonic() < deadline:
            time.sleep(_POLL / 2)
            self._look()

    def end(self) -> None:
        self._box.close()
        pythons = self._box.processes().values()
        self._family.end(
            pythons={each.pid for each in pythons},
            done={each.pid for each in pythons if each.has_ended},
        )
        self._look()

    def outcome(self, output: str) -> Outcome:
        stopped, code = self._is_stopped(), self._family.first.returncode
        tracks = roster.name_tracks(self._pythons, self._tracks)
        unseen = self._box.unseen()
        for name, track in tracks.items():
            is_expendable = not track.status.steps and (stopped or track.status.is_helper)
            if track.status.state == "running" and not is_expendable:
                unseen.append(f"The process '{name}' ended before its record was whole.")
        watched = {each.pid for each in self._pythons.values()}
        unseen += [
            f"A process used torch without the plugin, so it was not watched: {command[:200]}"
            for (pid, command), times in self._sightings.items()
            if times > 1 and pid not in watched  # any child has torch between fork and exec
        ]
        return Outcome(
            tracks, stopped, "" if stopped or not code else _status(code), unseen, output
        )

    def _look(self) -> None:
        self._alive = self._family.alive()
        self._tracks, self._pythons = self._box.tracks(), self._box.processes()
        watched = {each.pid for each in self._pythons.values()}
        for process in self._alive:
            if process.pid not in watched and (name := processes.command_if_it_has_torch(process)):
                self._sightings[process.pid, name] += 1
        steps = max((track.steps for track in self._tracks.values()), default=0)
        words = (track.progress for track in self._tracks.values() if track.progress)
        self._line.set_postfix_str(max(words, key=len, default=""), refresh=False)
        self._line.update(steps - self._line.n)

    def _is_stopped(self) -> bool:
        return any(track.state == "stopped" for track in self._tracks.values())

    def _is_cleaning_up(self) -> bool:
        alive = {process.pid for process in self._alive}
        stopped = (self._pythons[t.process] for t in self._tracks.values() if t.state == "stopped")
        return any(
            each.pid in alive and (not each.has_ended or each.pid == self._family.first.pid)
            for each in stopped
            if self._stopped_in_main_thread(each.pid)
        )

    def _stopped_in_main_thread(self, pid: int) -> bool:
        """Only then does stopping end the process."""
        return any(
            track.state == "stopped" and not track.thread
            for track in self._tracks.values()
            if self._pythons[track.process].pid == pid
        )

    def _wait_for_the_others(self) -> None:
        """Other ranks, threads and background jobs go on for as long as they get work done."""
        began = last_work = last_step = time.monotonic()
        seconds, steps = 0.0, 0
        while others := self._unfinished(anyone=time.monotonic() < began + _TO_START_PYTHON):
            now = time.monotonic()
            running = [track for track in self._tracks.values() if track.state == "running"]
            new_seconds = processes.processor_seconds(others)
            new_steps = sum(track.steps for track in self._tracks.values())
            if abs(new_seconds - seconds) > _QUIET / 10:
                seconds, last_work = new_seconds, now
            if new_steps != steps:
                steps, last_work, last_step = new_steps, now, now
            quiet = _QUIET_IF_TRAINING if any(track.steps for track in running) else _QUIET
            if now > last_work + quiet or now > last_step + _LONGEST_WAIT:
                return
            time.sleep(_POLL)
            self._look()

    def _unfinished(self, *, anyone: bool) -> list[psutil.Process]:
        """The processes that may still compute something which counts."""
        states = collections.defaultdict(set)
        for track in self._tracks.values():
            states[track.process].add(track.state)
        may_compute = {
            each.pid: not (each.has_ended or each.is_loader_worker)
            and ("stopped" not in states[key] or "running" in states[key])
            for key, each in sorted(self._pythons.items(), key=lambda item: item[1].started)
        }
        return [process for process in self._alive if may_compute.get(process.pid, anyone)]


def _progress_line(title: str, limit: Limit | None) -> tqdm:
    """On a terminal it changes often. A log gets an update now and then."""
    tqdm.set_lock(threading.RLock())  # its own would start a process on some systems
    is_log = not sys.stderr.isatty()
    of_limit = f" of {limit.steps}" if limit else ""
    return tqdm(
        desc=title.capitalize(),
        bar_format="{desc}: step {n}" + of_limit + "{postfix}" + "\n" * is_log,
        mininterval=30 if is_log else 0.1,
        miniters=0,
    )


def _status(code: int) -> str:
    return f"exit status {code}" if code > 0 else f"signal {-code} ({signal.strsignal(-code)})"


def _tail(output: Path) -> str:
    with output.open("rb") as file:
        file.seek(max(0, output.stat().st_size - _SHOWN_BYTES))
        lines = file.read(_SHOWN_BYTES).decode(errors="replace").splitlines()
    return "\n".join(lines[-_SHOWN_LINES:]).rstrip()
