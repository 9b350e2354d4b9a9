"""Starts a recorded script, follows it to its end, and leaves none of its processes behind."""

from __future__ import annotations

import contextlib
import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Callable, NamedTuple

from . import progress
from .progress import Progress, Request

# Seconds that a script has for cleaning up: after its last step, and after an interrupt.
_GRACE_AFTER_STOP = 15
_GRACE_AFTER_INTERRUPT = 3


class Outcome(NamedTuple):
    failure: int  # the exit status, or 0 if the script got as far as it was asked to
    processes: dict[str, Progress]
    output: Path
    trains_unrecorded: bool


def run(
    command: list[str],
    environment: Mapping[str, str],
    request: Request,
    show_steps: Callable[[int], None],
) -> Outcome:
    folder = Path(request.folder)
    output = folder / "output.txt"
    with output.open("wb") as log:
        script = subprocess.Popen(
            command,
            env={**environment, progress.VARIABLE: json.dumps(request), "PYTHONUNBUFFERED": "1"},
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
    stopped, unrecorded_step = False, progress.unrecorded_step(folder)
    try:
        while not (stopped or unrecorded_step.exists() or _ends_within(script, 0.1)):
            processes = progress.read(folder)
            show_steps(max((each.steps for each in processes.values()), default=0))
            stopped = _was_stopped(processes)
        trains_unrecorded = not stopped and unrecorded_step.exists()
        if not trains_unrecorded:
            _ends_within(script, _GRACE_AFTER_STOP)
    finally:
        _end(script, folder)
    processes = progress.read(folder)
    show_steps(max((each.steps for each in processes.values()), default=0))
    failure = 0 if _was_stopped(processes) else script.returncode
    return Outcome(failure, processes, output, trains_unrecorded)


def _was_stopped(processes: dict[str, Progress]) -> bool:
    stopped = any(each.summary and each.summary.stopped for each in processes.values())
    return stopped and progress.all_have_finished(processes)


def _ends_within(script: subprocess.Popen[bytes], seconds: float) -> bool:
    with contextlib.suppress(subprocess.TimeoutExpired):
        script.wait(seconds)
    return script.returncode is not None


def _end(script: subprocess.Popen[bytes], folder: Path) -> None:
    if sys.platform == "win32":
        subprocess.run(["taskkill", "/F", "/T", "/PID", str(script.pid)], capture_output=True)
        script.wait()
        return

    def send(number: int) -> bool:
        """To the script's group and to each rank's. False if all of them are gone."""
        reached = False
        for group in {script.pid, *(each.group for each in progress.read(folder).values())}:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(group, number)
                reached = True
        return reached

    try:
        if script.poll() is None:
            send(signal.SIGINT)
            _ends_within(script, _GRACE_AFTER_INTERRUPT)
        elif send(signal.SIGTERM):  # multiprocessing's tracker outlives this, to free its files
            time.sleep(0.2)
    finally:
        send(signal.SIGKILL)
        script.wait()
