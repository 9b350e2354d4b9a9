"""`compare`: run two commands, and say whether they differ by more than rounding."""

from __future__ import annotations

import argparse
import functools
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .._core import masking
from ..launch import command
from ..launch.mailbox import Limit
from ..launch.supervisor import Program, Supervisor
from ..wording import count, filled
from . import run, watching
from .errors import CannotStart

if TYPE_CHECKING:
    from ..compare.subjects import Subject
    from ..records.baseline import Baseline

USAGE = "xpu-compile-enable compare [OPTIONS] 'COMMAND' ['COMMAND']"
EPILOG = (
    "The exit status is 0 if the runs are identical or differ by rounding, 1 if the difference is "
    "real, and 2 if there is no verdict."
)
_DEFAULT_LIMIT = Limit(10, of_one_optimizer=True)


def add_options(parser: argparse.ArgumentParser) -> None:
    run.add_options(parser)
    watching.add_steps(parser, _DEFAULT_LIMIT)
    files = parser.add_mutually_exclusive_group()
    files.add_argument("--save", type=Path, metavar="FILE", help="keep a baseline of one command")
    files.add_argument(
        "--against", type=Path, metavar="FILE", help="compare one command with a baseline"
    )
    parser.add_argument("--json", action="store_true", help="print the report as JSON")
    parser.add_argument(
        "commands",
        nargs="*",
        metavar="'COMMAND'",
        help="anything that `run` takes, in quotes; it may begin with NAME=value",
    )


def main(options: argparse.Namespace) -> int:
    from ..compare import report  # only here: `status` has to start without NumPy

    as_json = report.without_verdict()  # what is known before a failure is printed with it
    work = functools.partial(_compare, options, as_json)
    return watching.guarded(work, lambda error: as_json, as_json=options.json)


def _compare(
    options: argparse.Namespace,
    as_json: dict[str, Any],
    supervisor: Supervisor,
    printer: watching.Printer,
) -> tuple[int, dict[str, Any]]:
    from ..compare import procedure, programs, report
    from ..compare.subjects import Subject
    from ..records import baseline, writing

    _require_commands(options)
    saved = baseline.read(options.against) if options.against else None
    if options.save:
        writing.require_writable(options.save, baseline.HEADER, "baseline")
    seed = _seed(options, saved)
    commands = [_program(text, seed, options) for text in options.commands]
    runner = programs.Runner(supervisor, _limit(options, saved))
    names = ["the first command", "the second command"] if len(commands) == 2 else ["the command"]
    subjects = [*map(runner.subject, commands, names)]
    if options.save:
        return 0, {**as_json, **_save(subjects[0], options, seed, printer)}

    comparison = procedure.compare(Subject.saved(saved) if saved else subjects[0], subjects[-1])
    as_json.update(report.as_json(comparison))
    if text := report.text(comparison):
        printer.text(text)
    if comparison.verdict is None:
        raise CannotStart(f"there is no verdict: {comparison.problem}")
    return int(comparison.verdict == "different"), as_json


def _require_commands(options: argparse.Namespace) -> None:
    has_a_file = options.save or options.against
    if len(options.commands) != (1 if has_a_file else 2):
        wanted = "one command beside --save or --against" if has_a_file else "two commands"
        raise CannotStart(
            f"give {wanted}, each in quotes, and not {len(options.commands)}. For example: "
            'xpu-compile-enable compare "train.py" "train.py --accumulate 4"'
        )


def _program(text: str, seed: int, options: argparse.Namespace) -> Program:
    settings, words = command.split(text)
    return Program(command.resolve(words), run.variables(options, seed, settings))


def _seed(options: argparse.Namespace, saved: Baseline | None) -> int:
    if saved and options.seed not in (None, saved.seed):
        raise CannotStart(f"{options.against} was saved with the seed {saved.seed}. Omit --seed.")
    return saved.seed if saved else options.seed or 0


def _limit(options: argparse.Namespace, saved: Baseline | None) -> Limit | None:
    if not saved:
        return watching.limit_for(options.steps, _DEFAULT_LIMIT)
    saved_run, _ = next(iter(saved.runs.values()))
    if options.steps not in (None, saved_run.steps if saved_run.stopped else "all"):
        steps = count(saved_run.steps, "optimizer step")
        raise CannotStart(f"{options.against} holds {steps}. Omit --steps, or save it again.")
    return Limit(saved_run.steps) if saved_run.stopped else None


def _save(
    subject: Subject, options: argparse.Namespace, seed: int, printer: watching.Printer
) -> dict[str, Any]:
    from ..compare.subjects import Unavailable, Variant
    from ..records import baseline

    try:
        runs, notes = subject.as_baseline()
    except Unavailable as error:
        raise CannotStart(f"no baseline was saved: {error}") from None
    own = subject.measurement(Variant())
    typed = masking.masked_command(command.words_of(options.commands[0]))
    baseline.write(baseline.Baseline(runs, seed, typed), options.save)
    steps = count(own.steps, "optimizer step")
    saved = f"Saved a baseline of {steps} to {options.save}. Compare a run with `--against`."
    printer.text("\n\n".join(map(filled, [saved, *own.notes, *notes])))
    return {"steps": own.steps, "stopped": own.stopped, "notes": [*own.notes, *notes]}
