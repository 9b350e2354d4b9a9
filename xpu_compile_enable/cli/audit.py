"""`audit`: run a program once, and report the calls that its device or the compiler gets wrong."""

from __future__ import annotations

import argparse
import itertools
import os
import re
import shutil
from pathlib import Path
from typing import Any

from ..audit import findings, report
from ..audit.findings import Finding, Tally
from ..audit.tool import WITHOUT_GRAPH_CACHES
from ..launch import supervisor
from ..launch.mailbox import Limit
from . import run, watching
from .errors import CannotStart

EXIT_STATUS = (
    "The exit status is 0 with no finding, 1 with any, and 2 if the program fails, or if a "
    "compiled graph or most of its work could not be judged."
)
_DEFAULT_LIMIT = Limit(2, of_one_optimizer=True)
_NOTHING_JUDGED = (
    "nothing was judged. `audit` judges operators on a GPU, and graphs that Inductor compiled. The "
    "CPU's own operators are its reference, so check that the program uses the GPU."
)


def add_options(parser: argparse.ArgumentParser) -> None:
    run.add_options(parser)
    watching.add_steps(parser, _DEFAULT_LIMIT)
    parser.add_argument(
        "--reproduce",
        type=Path,
        metavar="DIR",
        help="for each finding, write its inputs and a script to a new folder in DIR",
    )
    parser.add_argument("--json", action="store_true", help="print the report as JSON")


def main(options: argparse.Namespace, words: list[str]) -> int:
    # What is found before a failure is printed with it.
    as_json = report.as_json(Tally(), 0, [], stopped=False)
    return watching.guarded(
        lambda runs, printer: (_audit(options, words, runs, printer, as_json), as_json),
        lambda error: as_json,
        as_json=options.json,
    )


def _audit(
    options: argparse.Namespace,
    words: list[str],
    runs: supervisor.Supervisor,
    printer: watching.Printer,
    as_json: dict[str, Any],
) -> int:
    command, variables = run.program(options, words)
    if options.reproduce:
        _require_writable(options.reproduce)
    outcome = runs.run(
        supervisor.Program(command, {**variables, **WITHOUT_GRAPH_CACHES}),
        "audit",
        {"reproduce": bool(options.reproduce)},
        limit=watching.limit_for(options.steps, _DEFAULT_LIMIT),
        title="the audit",
    )
    statuses = [track.status for track in outcome.tracks.values()]
    summary = findings.merge(Tally.from_json(each.report) for each in statuses if each.report)
    steps = max((each.steps for each in statuses), default=0)
    for finding in summary.findings:
        if finding.reproduce:
            finding.reproduce = str(_hand_over(finding, options.reproduce))
    notes = outcome.unseen + outcome.notes
    as_json.update(report.as_json(summary, steps, notes, stopped=outcome.stopped))

    problem = _problem_with(outcome, summary)
    text = report.text(summary, steps, notes, stopped=outcome.stopped, is_whole=not problem)
    if text:
        printer.text(text)
    if problem:
        raise CannotStart(problem)
    return int(bool(summary.findings))


def _problem_with(outcome: supervisor.Outcome, summary: Tally) -> str:
    if outcome.failure:
        output = outcome.output and f"\n\nThe end of its output:\n{outcome.output}"
        return f"the program failed, with {outcome.failure}.{output}"
    if summary.findings:
        return ""
    if outcome.unseen:
        return "not all of the program was seen."
    gaps = summary.gaps()
    if reasons := [reason for operator, reason in gaps if operator == findings.COMPILED]:
        return f"a compiled graph could not be judged in full: {reasons[0]}."
    if sum(gaps.values()) > summary.judged:
        (operator, reason), _ = gaps.most_common(1)[0]
        return f"most of the program's work could not be judged. Of {operator}, for one: {reason}."
    if summary.judged:
        return ""
    if summary.unchecked:
        return f"nothing was judged. For each call, {next(iter(summary.unchecked))[1]}."
    return _NOTHING_JUDGED


def _require_writable(folder: Path) -> None:
    """Fail before the run if the folder cannot be written. It is made only for a finding."""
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
