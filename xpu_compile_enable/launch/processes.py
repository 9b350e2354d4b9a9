"""Finds every process of the program that this process started, and ends them."""

from __future__ import annotations

import contextlib
import ctypes
import os
import signal
import subprocess
import sys
import time
from collections.abc import Collection, Iterable
from typing import Callable

import psutil

from .._core import masking

_PR_SET_CHILD_SUBREAPER = 36
_GRACE = 5  # seconds that a process has for cleaning up, once it is asked to end
_CLOCK_DRIFT = 2  # seconds by which two processes may disagree on when a third one started


class ProcessTree:
    """The program's first process, and all that came from it."""

    def __init__(
        self, command: list[str], on_member: Callable[[int, float], None], **options: object
    ) -> None:
        """`on_member` gets the id and the starting time of each process that is found."""
        self._on_member = on_member
        if sys.platform == "linux":  # orphans then become our children, and stay in view
            ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
        self._strangers = set(psutil.Process().children(recursive=True))
        self._members: set[psutil.Process] = set()
        self.first = subprocess.Popen(command, start_new_session=True, **options)  # type: ignore[call-overload]
        self.alive()

    def alive(self) -> list[psutil.Process]:
        self.first.poll()
        found = set(psutil.Process().children(recursive=True)) - self._strangers
        for orphan in self._members - found:  # only on Linux does it stay our descendant
            with contextlib.suppress(psutil.Error):
                found.update(orphan.children(recursive=True))
        for new in found - self._members:
            with contextlib.suppress(psutil.Error):
                self._on_member(new.pid, new.create_time())
            self._members.add(new)
        self._members = {member for member in self._members if self._is_alive(member)}
        return list(self._members)

    def adopt(self, pid: int, started: float) -> None:
        """Add a process that says it is the program's. Its parent may have ended unseen."""
        if process := _process(pid, started):
            self._members.add(process)

    def end(self, pythons: Collection[int], done: Collection[int]) -> None:
        """Ask each process to end, and then make it. Those that are `done` only wait for this.

        Python cleans up after an interrupt. A shell would go on to its next command.
        """
        try:
            members = self.alive()
            interrupt = signal.SIGTERM if sys.platform == "win32" else signal.SIGINT
            _send(signal.SIGTERM, (each for each in members if each.pid not in pythons))
            _send(interrupt, (m for m in members if m.pid in pythons and m.pid not in done))
            _send(signal.SIGTERM, (each for each in members if each.pid in done))
            deadline = time.monotonic() + _GRACE
            while self.alive() and time.monotonic() < deadline:
                time.sleep(0.02)
        finally:
            self._kill_all()

    def _kill_all(self) -> None:
        deadline = time.monotonic() + _GRACE  # another user's process cannot be killed
        while (members := self.alive()) and time.monotonic() < deadline:
            for member in members:
                with contextlib.suppress(psutil.Error):
                    member.kill()
            time.sleep(0.02)

    def _is_alive(self, member: psutil.Process) -> bool:
        if _is_running(member):
            return True
        if member.pid != self.first.pid:
            with contextlib.suppress(psutil.Error):
                member.wait(0)  # an orphan has only us to collect it
        return False


def kill_with_descendants(known: Iterable[tuple[int, float]]) -> None:
    """Kill the processes with these ids and starting times, and wait until they are gone."""
    waiting, doomed = [*filter(None, (_process(*each) for each in known))], set()
    while waiting:
        doomed.add(process := waiting.pop())
        with contextlib.suppress(psutil.Error):
            process.suspend()  # so that it starts no further child
            waiting += process.children()
    for process in doomed:
        with contextlib.suppress(psutil.Error):
            process.kill()
    deadline = time.monotonic() + _GRACE
    while any(map(_is_running, doomed)) and time.monotonic() < deadline:
        time.sleep(0.02)


def _process(pid: int, started: float) -> psutil.Process | None:
    """The process, or None if it has ended, even if another one has its id by now."""
    with contextlib.suppress(psutil.Error):
        if abs((process := psutil.Process(pid)).create_time() - started) < _CLOCK_DRIFT:
            return process
    return None


def _is_running(process: psutil.Process) -> bool:
    with contextlib.suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def processor_seconds(processes: Iterable[psutil.Process]) -> float:
    total = 0.0
    for process in processes:
        with contextlib.suppress(psutil.Error):
            total += sum(process.cpu_times()[:2])
    return total


def short_command(process: psutil.Process) -> str | None:
    """The first two words of its command, such as "python eval.py"."""
    with contextlib.suppress(psutil.Error):
        return " ".join(os.path.basename(word.partition("=")[0]) for word in process.cmdline()[:2])
    return None


def command_if_it_has_torch(process: psutil.Process) -> str | None:
    """Its command, if it has loaded torch. Only Linux and Windows can tell."""
    with contextlib.suppress(psutil.Error, AttributeError):
        if any("torch_python" in part.path for part in process.memory_maps()):
            return masking.masked_command(process.cmdline())
    return None


def _send(number: int, processes: Iterable[psutil.Process]) -> None:
    for process in processes:
        with contextlib.suppress(psutil.Error):
            process.send_signal(number)
