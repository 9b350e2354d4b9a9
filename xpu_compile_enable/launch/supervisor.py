"""Runs a watched program to its end, or to the limit on steps."""

from __future__ import annotations

import json
import os
import signal
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from . import mailbox, roster, seeding
from .command import LaunchError
from .mailbox import Limit, Mailbox, Request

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
    notes: list[str]  # sentences about processes that failed or were ended early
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
    from . import following, processes  # only here: `status` has to start without psutil and tqdm

    request = Request(tool, options, str(folder), limit, os.getpid(), seeding.rank_variables())
    variables = {mailbox.VARIABLE: json.dumps(request), "PYTHONUNBUFFERED": "1"}
    output = folder / "output"
    with output.open("wb") as log, following.progress_line(title, limit) as line:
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
        run = following.Follower(family, Mailbox(folder), line)
        try:
            run.follow()
        finally:
            run.end()
    stopped, code = run.is_stopped(), family.first.returncode
    failure = "" if stopped or not code else _status(code)
    return Outcome(run.tracks(), stopped, failure, run.unseen(), run.notes(), _tail(output))


def _status(code: int) -> str:
    return f"exit status {code}" if code > 0 else f"signal {-code} ({signal.strsignal(-code)})"


def _tail(output: Path) -> str:
    with output.open("rb") as file:
        file.seek(max(0, output.stat().st_size - _SHOWN_BYTES))
        lines = file.read(_SHOWN_BYTES).decode(errors="replace").splitlines()
    return "\n".join(lines[-_SHOWN_LINES:]).rstrip()
