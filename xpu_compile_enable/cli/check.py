"""`check`: run a program twice, and report where and why the runs differ."""

from __future__ import annotations

import argparse
import json
import sys
from pathlib import Path
from typing import Any

from ..check import json_report, notes, report, runs, wording
from ..check.compare import compare, compare_weights
from ..launch.mailbox import Limit
from ..records import writing
from ..records.record import Record
from . import run, watching
from .errors import CannotStart

WARNING = (
    "The script really runs twice, so its side effects happen twice: it writes its checkpoints "
    "and its logs, and uploads what it uploads. The exit status is 0 if the runs agree, 1 if they "
    "differ, and 2 if they cannot be compared."
)
_DEFAULT_LIMIT = Limit(10, of_one_optimizer=True)


def add_options(parser: argparse.ArgumentParser) -> None:
    run.add_options(parser)
    parser.add_argument(
        "--steps",
        type=watching.steps,
        metavar="N",
        help="stop each run after N optimizer steps, or at its end with `all`; by default, once "
        f"one optimizer has taken {_DEFAULT_LIMIT.steps}",
    )
    parser.add_argument(
        "--weights",
        action="store_true",
        help="compare only the weights at each optimizer step: at full speed, and to the run's end",
    )
    parser.add_argument("--save", type=Path, metavar="FILE", help="run once, and keep the record")
    parser.add_argument(
        "--against", type=Path, metavar="FILE", help="run once, and compare with a saved record"
    )
    parser.add_argument("--json", action="store_true", help="print the report as JSON")


def main(options: argparse.Namespace, words: list[str]) -> int:
    def failure(error: Exception) -> dict[str, Any]:
        return json_report.without_verdict(getattr(error, "summaries", []))

    return watching.guarded(
        lambda scratch: _check(options, words, scratch), failure if options.json else None
    )


def _check(options: argparse.Namespace, words: list[str], scratch: Path) -> int:
    program = run.program(options, words)
    saved = _open(options.against, options.weights) if options.against else None
    if options.save:
        writing.require_writable(options.save, saved)
    given = {"--seed": options.seed, "--simulate": "given" if options.simulate else None}
    runner = runs.Runner(
        program,
        {name: str(value) for name, value in given.items() if value is not None},
        runs.origin_of(words),
        _limit(options, saved),
        options.weights,
        scratch,
    )

    first = saved
    unseen: list[str] = []
    if not (saved or options.save):
        first, unseen = runner.record("run 1 of 2", None)
    last, more = runner.record("the run" if saved or options.save else "run 2 of 2", first)
    unseen += more + (notes.unseen_by(saved, last) if saved else [])

    differs = False
    if first is None:
        text, found = report.saved_text(last, options.save), json_report.of_saved(last)
    else:
        words_for = wording.AGAINST_SAVED if saved else wording.TWO_RUNS
        if options.weights:
            comparison = compare_weights(first, last, may_resume=bool(saved))
        else:
            comparison = compare(first, last)
        if comparison.resumed_at and comparison.resumed_at >= first.steps:
            raise CannotStart(
                f"this run starts from the weights with which {options.against} ends, so there is "
                "no step to compare. Resume from an earlier checkpoint, or save a longer run."
            )
        differs = comparison.difference is not None
        text = report.text(comparison, words_for)
        found = json_report.of_comparison(comparison, words_for)
    if unseen and not differs:
        message = " ".join(["not all of the program was seen.", *dict.fromkeys(unseen)])
        raise runs.RunFailed(message, [*last.processes.values()])
    if options.save:
        writing.save(last, options.save)
        text += f"\n\nThis run was saved to {options.save}." if first else ""

    print(text, file=sys.stderr if options.json else sys.stdout)
    if options.json:
        print(json.dumps(found, indent=2))
    return int(differs)


def _open(path: Path, weights_only: bool) -> Record:
    saved = Record(path)
    saved.read_through()
    if saved.run.weights_only and not weights_only:
        raise CannotStart(f"{path} holds only the weights of each step. Add --weights.")
    if weights_only and not saved.steps:
        raise CannotStart(f"{path} has no optimizer step, so --weights has nothing to compare.")
    return saved


def _limit(options: argparse.Namespace, saved: Record | None) -> Limit | None:
    asked = options.steps
    if saved and saved.stopped:
        if asked == "all" or (asked or 0) > saved.steps:
            raise CannotStart(
                f"{saved.path} ends after {saved.steps} optimizer steps, so later ones cannot be "
                f"compared. Save it again with `--steps {asked}`."
            )
        return Limit(asked or saved.steps)
    if asked is None:
        return None if saved or options.weights else _DEFAULT_LIMIT
    return None if asked == "all" else Limit(asked)
