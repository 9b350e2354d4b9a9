"""`audit`: run a program once, and report the calls that its device or the compiler gets wrong."""

from __future__ import annotations

import argparse
import itertools
import json
import os
import re
import shutil
import sys
from pathlib import Path
from typing import Any

from ..audit import findings, report
from ..audit.findings import Finding, Summary
from ..audit.tool import WITHOUT_GRAPH_CACHES
from ..launch import supervisor
from ..launch.mailbox import Limit
from . import run, watching
from .errors import CannotStart

EXIT_STATUS = (
    "The exit status is 0 with no finding, 1 with any, and 2 if the program fails or nothing was "
    "judged."
)
_DEFAULT_LIMIT = Limit(2, of_one_optimizer=True)
_NOTHING_JUDGED = (
    "nothing was judged. `audit` judges operators on a GPU, and graphs that Inductor compiled. The "
    "CPU's own operators are its reference, so check that the program uses the GPU."
)


def add_options(parser: argparse.ArgumentParser) -> None:
    run.add_options(parser)
    parser.add_argument(
        "--steps",
        type=watching.steps,
        metavar="N",
        help="stop after N optimizer steps, or at the program's end with `all`; by default, once "
        f"one optimizer has taken {_DEFAULT_LIMIT.steps}",
    )
    parser.add_argument(
        "--reproduce",
        type=Path,
        metavar="DIR",
        help="for each finding, write its inputs and a script to a new folder in DIR",
    )
    parser.add_argument("--json", action="store_true", help="print the report as JSON")


def main(options: argparse.Namespace, words: list[str]) -> int:
    # What is found before a failure is printed with it.
    as_json = report.as_json(Summary(), 0, [], stopped=False)
    return watching.guarded(
        lambda scratch: _audit(options, words, scratch, as_json),
        (lambda error: as_json) if options.json else None,
    )


def _audit(
    options: argparse.Namespace, words: list[str], scratch: Path, as_json: dict[str, Any]
) -> int:
    command, variables = run.program(options, words)
    if options.reproduce:
        _require_writable(options.reproduce)
    asked = options.steps
    outcome = supervisor.supervise(
        supervisor.Program(command, {**variables, **WITHOUT_GRAPH_CACHES}),
        "audit",
        {"reproduce": bool(options.reproduce)},
        limit=_DEFAULT_LIMIT if asked is None else None if asked == "all" else Limit(asked),
        folder=scratch,
        title="the audit",
    )
    statuses = [track.status for track in outcome.tracks.values()]
    summary = findings.merge(Summary.from_json(each.report) for each in statuses if each.report)
    steps = max((each.steps for each in statuses), default=0)
    for finding in summary.findings:
        if finding.reproduce:
            finding.reproduce = str(_hand_over(finding, options.reproduce))
    notes = outcome.unseen + outcome.notes
    as_json.update(report.as_json(summary, steps, notes, stopped=outcome.stopped))

    problem = _problem_with(outcome, summary)
    text = report.text(summary, steps, notes, stopped=outcome.stopped, is_whole=not problem)
    if text:
        print(text, file=sys.stderr if options.json else sys.stdout, flush=True)
    if problem:
        raise CannotStart(problem)
    if options.json:
        print(json.dumps(as_json, indent=2))
    return int(bool(summary.findings))


def _problem_with(outcome: supervisor.Outcome, summary: Summary) -> str:
    if outcome.failure:
        output = outcome.output and f"\n\nThe end of its output:\n{outcome.output}"
        return f"the program failed, with {outcome.failure}.{output}"
    if summary.findings:
        return ""
    if outcome.unseen:
        return "not all of the program was seen."
    return "" if summary.judged else _NOTHING_JUDGED


def _require_writable(folder: Path) -> None:
    """Before the run, which may be long. The folder is made only if there is a finding."""
    nearest = next(each for each in (folder, *folder.absolute().parents) if os.path.lexists(each))
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        raise CannotStart(f"cannot write to {folder}: name a folder that you can write to")


def _hand_over(finding: Finding, parent: Path) -> Path:
    """Move the finding's files to a folder whose name was free."""
    operator = re.sub(r"[^A-Za-z0-9_]+", "-", finding.node or finding.operator)[:60]
    parent.mkdir(parents=True, exist_ok=True)
    for number in itertools.count(1):
        folder = parent / f"{finding.kind}-{operator}-{number}"
        try:
            folder.mkdir()
            break
        except FileExistsError:
            continue
    for file in Path(finding.reproduce).iterdir():
        shutil.move(file, folder)
    return folder
