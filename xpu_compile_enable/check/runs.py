"""Runs the program under the recorder, and gives the record of that run."""

from __future__ import annotations

import shutil
import subprocess
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from .._core import masking
from ..launch.command import LaunchError
from ..launch.mailbox import Limit
from ..launch.supervisor import Outcome, Program, Supervisor
from ..recording import gathering
from ..records.events import Summary
from ..records.record import Record, Run
from . import report

_CLOCK_LAG = 20_000_000  # nanoseconds by which a file's time may be behind the clock
_NOT_PORTABLE = "the program is not portable, and `run --portable` would stop it."


class RunFailed(LaunchError):
    def __init__(self, message: str, summaries: list[Summary]) -> None:
        super().__init__(message)
        self.summaries = summaries


class Recorded(NamedTuple):
    record: Record
    unseen: list[str]  # sentences about what it lacks
    created: Sequence[str] = ()  # the paths that the run made, apart from downloads and caches


class Runner(NamedTuple):
    program: Program
    options: dict[str, str]  # `--seed`, `--simulate` and `--portable`, as a record stores them
    origin: dict[str, str]
    limit: Limit | None
    weights_only: bool
    supervisor: Supervisor

    def record(self, title: str, earlier: Record | None, without: Sequence[str] = ()) -> Recorded:
        """Record a run to compare with `earlier`. The paths in `without` are away meanwhile."""
        began = time.time_ns() - _CLOCK_LAG
        fill = 1 if earlier and earlier.run.fill != 1 else 0
        request = {
            "weights_only": self.weights_only,
            "fill": fill,
            "find_obstacles": "--simulate" in self.options,
            "files_since": earlier.run.began if earlier and earlier.run.began else began,
        }
        outcome = self.supervisor.run(
            self.program, "check", request, limit=self.limit, title=title, without=without
        )
        refused = gathering.refusals_in(outcome.folder)
        problem = self._problem_with(outcome, title)
        if problem or refused:
            summaries = [*map(gathering.summary_of, outcome.tracks.values())]
            summaries.append(Summary(0, 0, False, {}, refused, []))
            output = problem and outcome.output and f"The end of its output:\n{outcome.output}"
            parts = filter(
                None, [problem or _NOT_PORTABLE, output, report.obstacles_text(summaries)]
            )
            raise RunFailed("\n\n".join(parts), summaries)
        run = Run(self.weights_only, fill, began, time.time_ns())
        record = gathering.gather(
            outcome.folder, outcome.tracks, run, self.options, self.origin, outcome.notes
        )
        return Recorded(record, outcome.unseen, outcome.created)

    def _problem_with(self, outcome: Outcome, title: str) -> str:
        if outcome.failure:
            return f"the script failed in {title}, with {outcome.failure}."
        if any(track.status.report for track in outcome.tracks.values()):
            return ""
        if outcome.unseen:
            return " ".join(["nothing could be recorded.", *outcome.unseen])
        if self.weights_only:
            return "the script took no optimizer step, so --weights has nothing to compare."
        return "the script ran no operator of torch, so there is nothing to compare."


def origin_of(words: list[str]) -> dict[str, str]:
    """The command, and the commit of the repository that holds its script or this folder."""
    origin = {"command": masking.masked_command(words)}
    scripts = (Path(word) for word in words if word.endswith((".py", ".sh", ".ipynb")))
    folder = next((script.parent for script in scripts if script.is_file()), Path())
    if commit := _git(folder, "rev-parse", "--verify", "HEAD"):
        changed = _git(folder, "status", "--porcelain", "--untracked-files=no")
        origin.update({"git commit": commit, "git tree": "changed" if changed else "clean"})
    return origin


def _git(folder: Path, *arguments: str) -> str:
    if not shutil.which("git"):
        return ""
    command = ["git", "--no-optional-locks", "-C", str(folder), *arguments]
    result = subprocess.run(command, capture_output=True, text=True, errors="replace")
    return "" if result.returncode else result.stdout.strip()
