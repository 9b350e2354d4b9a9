"""Runs a watched program to its end, or to the limit on steps."""

from __future__ import annotations

import json
import os
import signal
import subprocess
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Callable, NamedTuple

from .._core import masking
from ..hooks import ranks, seeding
from . import mailbox, roster, safekeeping, shell_commands
from .command import LaunchError
from .mailbox import Limit, Mailbox, Request
from .safekeeping import Aftermath, Keeper

_SHOWN_LINES = 100  # of a failed program's output; torchrun prints a lot after the error itself
_SHOWN_BYTES = 16_000


class Program(NamedTuple):
    command: list[str]
    environment: Mapping[str, str]


class Outcome(NamedTuple):
    folder: Path  # with the tool's files
    tracks: dict[str, roster.Track]  # by name
    stopped: bool  # by the limit on steps
    failure: str  # how the program failed, or "" if it got as far as it was asked to
    unseen: list[str]  # sentences about work that could not be watched
    notes: list[str]  # sentences about processes that failed or were ended early
    output: str  # the end of what it printed
    created: list[str]  # the paths that it made, apart from downloads and caches


class Supervisor:
    """Runs the programs of one command, each with a folder of its own within `scratch`."""

    def __init__(self, scratch: Path) -> None:
        self._scratch = scratch
        self.aftermaths: list[Aftermath] = []  # of the runs that were cut short

    def run(
        self,
        program: Program,
        tool: str,
        options: dict[str, Any],
        *,
        limit: Limit | None,
        title: str,
        without: Sequence[str] = (),
        is_a_trial: bool = False,
    ) -> Outcome:
        """Run the program with `tool` watching each of its threads.

        Unless it reaches its own end, the files that it changed are put back.
        The paths in `without` are away for the length of the run, which is then undone in any case.
        So is a trial, whose results are not the program's. It leaves no new file either.
        """
        folder = Path(tempfile.mkdtemp(dir=self._scratch))
        box, keeper = Mailbox(folder), Keeper(folder, safekeeping.vault_for(folder))
        request = Request(
            tool=tool,
            options=options,
            folder=str(folder),
            vault=str(keeper.vault),
            limit=limit,
            supervisor=os.getpid(),
            rank_variables=ranks.variables(),
        )
        # A run with no limit may be a real training, whose checkpoints must not be lost either.
        if limit is None and not (without or is_a_trial):
            box.mark_unlimited()
        is_whole = False
        try:
            _remove(without, keeper.before_removing)
            outcome, is_whole = _follow(program, request, box, title)
            return outcome._replace(created=keeper.created("program"))
        finally:
            if is_whole and not (without or is_a_trial):
                keeper.discard()
            else:
                aftermath = keeper.restore(set_aside=box.is_unlimited())
                restored = [path for path in aftermath.restored if path not in without]
                if is_a_trial and not aftermath.problems:
                    _remove({*keeper.created("program")} - {*without}, lambda path: None)
                elif restored or aftermath.problems or not is_whole:
                    self.aftermaths.append(aftermath._replace(restored=restored))
            box.settle()


def _follow(program: Program, request: Request, box: Mailbox, title: str) -> tuple[Outcome, bool]:
    """Run the program and follow it. Also gives whether it reached its own end."""
    from . import following, processes  # only here: `status` has to start without psutil and tqdm

    variables = {
        **program.environment,
        mailbox.VARIABLE: json.dumps(request),
        seeding.LEDGER: str(box.folder / "commands"),
        "PYTHONUNBUFFERED": "1",
    }
    if os.name == "posix":
        vault = Path(request.vault)
        variables["PATH"] = shell_commands.path_with_stand_ins(box.folder, vault, variables)
    output = box.folder / "output"
    with output.open("wb") as log, following.progress_line(title, request.limit) as line:
        try:
            tree = processes.ProcessTree(
                program.command,
                on_member=box.post_member,
                env=variables,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=subprocess.STDOUT,
            )
        except OSError as error:
            raise LaunchError(f"cannot start {program.command[0]}: {error.strerror}") from None
        run = following.Follower(tree, box, line)
        try:
            run.follow()
        finally:
            run.end()
    stopped, code = run.is_stopped(), tree.first.returncode
    own = (f"{name}={value}" for name, value in program.environment.items() - os.environ.items())
    secrets = masking.secrets_in([*program.command, *own])
    outcome = Outcome(
        folder=box.folder,
        tracks=run.tracks(),
        stopped=stopped,
        failure="" if stopped or not code else _status(code),
        unseen=[masking.masked_text(sentence, secrets) for sentence in run.unseen()],
        notes=[masking.masked_text(sentence, secrets) for sentence in run.notes()],
        output=masking.masked_text(_tail(output), secrets),
        created=[],
    )
    # A failure may be our doing, as when the recorder runs out of memory.
    return outcome, not (stopped or code or run.has_abandoned_work())


def _remove(paths: Iterable[str], before: Callable[[str], None]) -> None:
    """Remove these files, and those of these folders that are then empty."""
    for path in sorted(filter(os.path.lexists, paths), reverse=True):
        before(path)
        if os.path.islink(path) or not os.path.isdir(path):
            os.remove(path)
        elif not os.listdir(path):
            os.rmdir(path)


def _status(code: int) -> str:
    return f"exit status {code}" if code > 0 else f"signal {-code} ({signal.strsignal(-code)})"


def _tail(output: Path) -> str:
    with output.open("rb") as file:
        file.seek(max(0, output.stat().st_size - _SHOWN_BYTES))
        lines = file.read(_SHOWN_BYTES).decode(errors="replace").splitlines()
    return "\n".join(lines[-_SHOWN_LINES:]).rstrip()
