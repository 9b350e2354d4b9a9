"""`check`: run a program twice, and report where and why the runs differ."""

from __future__ import annotations

import argparse
import functools
from pathlib import Path
from typing import Any

from ..check import borrowing, json_report, notes, report, runs, wording
from ..check.compare import compare, compare_weights
from ..check.findings import Comparison
from ..launch.mailbox import Limit
from ..launch.supervisor import Supervisor
from ..records import record, writing
from ..records.record import Record
from . import run, watching
from .errors import CannotStart

EPILOG = (
    "The exit status is 0 if the runs agree, 1 if they differ, and 2 if they cannot be compared."
)
_DEFAULT_LIMIT = Limit(10, of_one_optimizer=True)


def add_options(parser: argparse.ArgumentParser) -> None:
    run.add_options(parser)
    watching.add_steps(parser, _DEFAULT_LIMIT)
    parser.add_argument(
        "--weights",
        action="store_true",
        help="compare only the weights and what is saved: at full speed, and to the run's end",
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
        functools.partial(_check, options, words), failure, as_json=options.json
    )


def _check(
    options: argparse.Namespace, words: list[str], supervisor: Supervisor, printer: watching.Printer
) -> tuple[int, dict[str, Any]]:
    program = run.program(options, words)
    saved = _open(options.against, options.weights) if options.against else None
    if options.save:
        writing.require_writable(options.save, record.HEADER, "record")
        if saved and options.save.exists() and options.save.samefile(saved.path):
            raise CannotStart(
                f"--save would overwrite {options.save}, which --against reads: name another file"
            )
    flags = {"--simulate": options.simulate, "--portable": options.portable}
    given = {"--seed": options.seed, **{name: "given" for name in flags if flags[name]}}
    runner = runs.Runner(
        program=program,
        options={name: str(value) for name, value in given.items() if value is not None},
        origin=runs.origin_of(words),
        limit=_limit(options, saved),
        weights_only=options.weights,
        supervisor=supervisor,
    )
    if saved or options.save:
        last, unseen, _ = runner.record("the run", saved)
        comparison = saved and _against(saved, last, options)
        unseen += notes.unseen_by(saved, last) if saved else []
    else:
        comparison, unseen = _twice(runner)
        last = comparison.second
    differs = bool(comparison and comparison.difference)
    if comparison and not differs:
        unseen += borrowing.unrepeated_choices(comparison)
    if unseen and not differs:
        message = " ".join(["not all of the program was seen.", *dict.fromkeys(unseen)])
        raise runs.RunFailed(message, [*last.processes.values()])
    if options.save:
        writing.save(last, options.save)

    if not comparison:
        printer.text(report.saved_text(last, options.save))
        return 0, json_report.of_saved(last)
    words_for = wording.AGAINST_SAVED if saved else wording.TWO_RUNS
    also_saved = f"\n\nThis run was saved to {options.save}." if options.save else ""
    printer.text(report.text(comparison, words_for) + also_saved)
    return int(differs), json_report.of_comparison(comparison, words_for)


def _twice(runner: runs.Runner) -> tuple[Comparison, list[str]]:
    """Compare two runs. Also gives sentences about what went unseen."""
    judge = (
        functools.partial(compare_weights, against_saved=False) if runner.weights_only else compare
    )
    first = runner.record("run 1 of 2", None)
    second = runner.record("run 2 of 2", first.record)
    comparison, unseen = judge(first.record, second.record), first.unseen + second.unseen
    borrowed = borrowing.new_files_read(first, second.record)
    if comparison.difference or unseen or not borrowed:
        return comparison, unseen
    without = [*first.created, *second.created]
    again = runner.record("run 2 again, without the files of run 1", first.record, without)
    note = borrowing.note_on_repeating(borrowed)
    return judge(first.record, again.record)._replace(notes=[note]), again.unseen


def _against(saved: Record, run: Record, options: argparse.Namespace) -> Comparison:
    if not options.weights:
        return compare(saved, run)
    comparison = compare_weights(saved, run, against_saved=True)
    if comparison.resumed_at and comparison.resumed_at >= saved.steps:
        raise CannotStart(
            f"this run starts from the weights with which {options.against} ends, so there is "
            "no step to compare. Resume from an earlier checkpoint, or save a longer run."
        )
    return comparison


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
    return watching.limit_for(asked, None if saved or options.weights else _DEFAULT_LIMIT)
