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

import psutil

_PR_SET_CHILD_SUBREAPER = 36
_GRACE = 5  # seconds that a process has for cleaning up, once it is asked to end


class Family:
    """The program's first process, and all that came from it."""

    def __init__(self, command: list[str], **options: object) -> None:
        if sys.platform == "linux":  # orphans then become our children, and stay in view
            ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
        self._strangers = set(psutil.Process().children(recursive=True))
        self._members: set[psutil.Process] = set()
        self.first = subprocess.Popen(command, start_new_session=True, **options)  # type: ignore[call-overload]

    def alive(self) -> list[psutil.Process]:
        self.first.poll()
        self._members |= set(psutil.Process().children(recursive=True)) - self._strangers
        self._members = {member for member in self._members if self._is_alive(member)}
        return list(self._members)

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
        with contextlib.suppress(psutil.Error):
            if member.is_running() and member.status() != psutil.STATUS_ZOMBIE:
                return True
            if member.pid != self.first.pid:
                member.wait(0)  # an orphan has only us to collect it
        return False


def processor_seconds(processes: Iterable[psutil.Process]) -> float:
    total = 0.0
    for process in processes:
        with contextlib.suppress(psutil.Error):
            total += sum(process.cpu_times()[:2])
    return total


def short_command(process: psutil.Process) -> str | None:
    """Such as "python eval.py". Later arguments may hold a token, and this goes into a record."""
    with contextlib.suppress(psutil.Error):
        return " ".join(os.path.basename(word.partition("=")[0]) for word in process.cmdline()[:2])
    return None


def command_if_it_has_torch(process: psutil.Process) -> str | None:
    """Only Linux and Windows say which libraries a process has loaded."""
    with contextlib.suppress(psutil.Error, AttributeError):
        if any("torch_python" in part.path for part in process.memory_maps()):
            return " ".join(process.cmdline())
    return None


def _send(number: int, processes: Iterable[psutil.Process]) -> None:
    for process in processes:
        with contextlib.suppress(psutil.Error):
            process.send_signal(number)
