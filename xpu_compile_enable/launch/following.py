"""Follows a running program's processes, and decides when the run is over."""

from __future__ import annotations

import collections
import sys
import threading
import time

import psutil
from tqdm import tqdm

from . import mailbox, processes, roster
from .mailbox import Limit, Mailbox, TrackStatus

# In seconds.
_POLL = 0.1
_QUIET = 1  # with no work done for so long, the remaining processes are only waiting
_QUIET_IF_TRAINING = 10
_LONGEST_WAIT = 60  # for the remaining processes, while they take no step
_CLEANING_UP = 15  # for a process that has taken its last step
_TO_START_PYTHON = 2

_BUSY = 0.1  # the share of a core that counts as work. Polling takes less
_MOST_FAILURES = 5


class Follower:
    def __init__(self, tree: processes.ProcessTree, box: Mailbox, line: tqdm) -> None:
        self._tree, self._box, self._line = tree, box, line
        self._alive: list[psutil.Process] = []
        self._tracks: dict[str, TrackStatus] = {}
        self._pythons: dict[str, mailbox.ProcessStatus] = {}
        self._sightings: collections.Counter[tuple[int, str]] = collections.Counter()
        # What had outlived the program's first process when the wait for it ended.
        self._abandoned_tracks: set[str] = set()
        self._abandoned_commands: list[str] = []

    def follow(self) -> None:
        self._look()
        while self._tree.first.poll() is None and not self.is_stopped():
            time.sleep(_POLL)
            self._look()
        if self.is_stopped() or not self._tree.first.returncode:
            self._wait_for_the_others()
            if not self.is_stopped():
                self._note_the_abandoned()
        self._box.close()
        deadline = time.monotonic() + _CLEANING_UP
        while self._is_cleaning_up() and time.monotonic() < deadline:
            time.sleep(_POLL / 2)
            self._look()

    def end(self) -> None:
        self._box.close()
        pythons = self._box.processes().values()
        self._tree.end(
            pythons={each.pid for each in pythons},
            done={each.pid for each in pythons if each.has_ended},
        )
        self._look()

    def tracks(self) -> dict[str, roster.Track]:
        return roster.name_tracks(self._pythons, self._tracks)

    def unseen(self) -> list[str]:
        """Sentences about work that could not be watched."""
        unseen = self._box.unseen() + self._failures(fatal=True)
        for name, track in self.tracks().items():
            is_expendable = not track.status.steps and (self.is_stopped() or track.status.is_helper)
            if is_expendable:
                continue
            if track.key in self._abandoned_tracks:
                unseen.append(
                    f"The process '{name}' was still at work when the program ended, so it was "
                    "ended too. Have the program wait for it."
                )
            elif track.status.state == "running":
                unseen.append(f"The process '{name}' ended before its record was whole.")
        watched = {each.pid for each in self._pythons.values()}
        return unseen + [
            f"A process used torch without the plugin, so it was not watched: {command[:200]}"
            for (pid, command), times in self._sightings.items()
            if times > 1 and pid not in watched  # any child has torch between fork and exec
        ]

    def notes(self) -> list[str]:
        """Sentences about processes that failed or were ended, and may have had more to compute."""
        notes = self._failures(fatal=False)
        if self._abandoned_commands:
            commands = ", ".join(f"`{each}`" for each in sorted(set(self._abandoned_commands)))
            notes.append(
                f"The program left {commands} running. That was ended, so what it would have "
                "computed later was not seen. If it matters, have the program wait for it."
            )
        if self.is_stopped():
            notes += [
                f"When the run was stopped, '{name}' had only reached its step {each.status.steps}."
                for name, each in self.tracks().items()
                if each.status.steps and each.status.is_cut_short
            ]
        return notes

    def _failures(self, *, fatal: bool) -> list[str]:
        """Sentences about the processes and threads that failed.

        A pipe or a parent may hide a failure, but a program may also expect one and train on.
        """
        failures = self._box.failures()
        has_trained = any(track.steps for key, track in self._tracks.items() if key not in failures)
        sentences = (
            sentence
            for key, sentence in failures.items()
            if fatal == (key in self._tracks and not has_trained)
        )
        return list(dict.fromkeys(sentences))[:_MOST_FAILURES]

    def _note_the_abandoned(self) -> None:
        others = self._unfinished(anyone=True)
        pids = {process.pid for process in others}
        self._abandoned_commands = [*filter(None, map(processes.short_command, others))]
        self._abandoned_tracks = {
            key
            for key, track in self._tracks.items()
            if track.state == "running" and self._pythons[track.process].pid in pids
        }

    def _look(self) -> None:
        for key, python in self._box.processes().items():
            if key not in self._pythons:
                self._tree.adopt(python.pid, python.started)
        self._alive = self._tree.alive()
        self._tracks, self._pythons = self._box.tracks(), self._box.processes()
        watched = {each.pid for each in self._pythons.values()}
        for process in self._alive:
            if process.pid not in watched and (name := processes.command_if_it_has_torch(process)):
                self._sightings[process.pid, name] += 1
        steps = max((track.steps for track in self._tracks.values()), default=0)
        words = (track.progress for track in self._tracks.values() if track.progress)
        self._line.set_postfix_str(max(words, key=len, default=""), refresh=False)
        self._line.update(steps - self._line.n)

    def is_stopped(self) -> bool:
        return any(track.state == "stopped" for track in self._tracks.values())

    def has_abandoned_work(self) -> bool:
        return bool(self._abandoned_tracks)

    def _is_cleaning_up(self) -> bool:
        alive = {process.pid for process in self._alive}
        stopped = (self._pythons[t.process] for t in self._tracks.values() if t.state == "stopped")
        return any(
            each.pid in alive and (not each.has_ended or each.pid == self._tree.first.pid)
            for each in stopped
            if self._stopped_in_main_thread(each.pid)
        )

    def _stopped_in_main_thread(self, pid: int) -> bool:
        """Whether a main thread reached the limit. Only then does stopping end its process."""
        return any(
            track.state == "stopped" and not track.thread
            for track in self._tracks.values()
            if self._pythons[track.process].pid == pid
        )

    def _wait_for_the_others(self) -> None:
        """Let other ranks, threads and background jobs go on for as long as they get work done."""
        began = last_work = last_step = time.monotonic()
        seconds, steps = 0.0, 0
        while others := self._unfinished(anyone=time.monotonic() < began + _TO_START_PYTHON):
            now = time.monotonic()
            running = [track for track in self._tracks.values() if track.state == "running"]
            new_seconds = processes.processor_seconds(others)
            new_steps = sum(track.steps for track in self._tracks.values())
            if abs(new_seconds - seconds) > max(_QUIET, now - last_work) * _BUSY:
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


def progress_line(title: str, limit: Limit | None) -> tqdm:
    """Show the run's progress: often on a terminal, and now and then in a log."""
    tqdm.set_lock(threading.RLock())  # its own would start a process on some systems
    is_log = not sys.stderr.isatty()
    of_limit = f" of {limit.steps}" if limit else ""
    return tqdm(
        desc=title.capitalize(),
        bar_format="{desc}: step {n}" + of_limit + "{postfix}" + "\n" * is_log,
        mininterval=30 if is_log else 0.1,
        miniters=0,
    )
