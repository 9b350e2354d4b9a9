"""`check`: run a script twice, and report the first operator at which the runs differ."""

from __future__ import annotations

import argparse
import collections
import contextlib
import io
import json
import os
import shutil
import signal
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Callable

from ..check import report
from ..check.compare import compare
from ..launch import processes, seeding
from ..launch.progress import Request
from ..records import record
from ..records.events import Summary
from ..records.record import BadRecord, Record
from . import run
from .errors import CannotStart

WARNING = (
    "The script really runs twice, so its side effects happen twice: it writes its checkpoints "
    "and its logs, and uploads what it uploads. The exit status is 0 if the runs agree, 1 if they "
    "differ, and 2 if they cannot be compared."
)
_DEFAULT_STEPS = 10
_SHOWN_LINES = 100  # of a failed script's output; torchrun prints a lot after the error itself


class _RunFailed(CannotStart):
    def __init__(self, message: str, summaries: list[Summary]) -> None:
        super().__init__(message)
        self.summaries = summaries


def add_options(parser: argparse.ArgumentParser) -> None:
    run.add_options(parser)
    parser.add_argument(
        "--steps",
        type=_steps,
        metavar="N",
        help=f"stop each run after N optimizer steps ({_DEFAULT_STEPS} by default), or at its end "
        "with `all`",
    )
    parser.add_argument("--save", type=Path, metavar="FILE", help="run once, and keep the record")
    parser.add_argument(
        "--against", type=Path, metavar="FILE", help="run once, and compare with a saved record"
    )
    parser.add_argument("--json", action="store_true", help="print the report as JSON")


def main(options: argparse.Namespace, script: list[str]) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):  # a pipe's encoding may lack a path's letters
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with _interruptible(), tempfile.TemporaryDirectory(prefix="xpu-check-") as scratch:
            return _check(options, script, Path(scratch))
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return 128 + signal.SIGINT
    except (CannotStart, BadRecord) as error:
        if options.json:
            found = report.as_json(None, getattr(error, "summaries", []))
            print(json.dumps({**found, "error": str(error)}, indent=2))
        raise CannotStart(error) from None


def _check(options: argparse.Namespace, script: list[str], scratch: Path) -> int:
    saved = Record(options.against) if options.against else None
    if saved:
        saved.read_through()
    if options.save:
        _require_writable(options.save, saved)
    steps = _steps_against(saved, options.steps) if saved else options.steps or _DEFAULT_STEPS

    def record_run(title: str) -> Record:
        limit = None if steps == "all" else int(steps)
        return _record_run(title, options, script, limit, Path(tempfile.mkdtemp(dir=scratch)))

    wording = report.AGAINST_SAVED if saved else report.TWO_RUNS
    if saved or options.save:
        first, last = saved, record_run("the run")
    else:
        first, last = record_run("run 1 of 2"), record_run("run 2 of 2")
    comparison = compare(first, last) if first else None
    text = report.text(comparison, wording) if comparison else report.saved_text(last, options.save)
    if options.save:
        _save(last, options.save)
        text += f"\n\nThis run was saved to {options.save}." if comparison else ""

    print(text, file=sys.stderr if options.json else sys.stdout)
    if options.json:
        print(json.dumps(report.as_json(comparison, last.processes.values(), wording), indent=2))
    return 1 if comparison and comparison.difference else 0


def _steps_against(saved: Record, asked: int | str | None) -> int | str:
    if not saved.stopped:
        return asked or "all"
    if asked == "all" or int(asked or 0) > saved.steps:
        raise CannotStart(
            f"{saved.path} ends after {saved.steps} optimizer steps, so later ones cannot be "
            f"compared. Save it again with `--steps {asked}`."
        )
    return asked or saved.steps


def _record_run(
    title: str, options: argparse.Namespace, script: list[str], steps: int | None, folder: Path
) -> Record:
    request = Request(str(folder), steps, options.simulate, seeding.rank_variables())
    environment = run.environment(options)
    with _progress_line(title, steps) as show_steps:
        outcome = processes.run([sys.executable, *script], environment, request, show_steps)
    if outcome.trains_unrecorded:
        raise CannotStart(
            "the script trains in a further process, which `check` cannot follow. Check each "
            "stage's own script, or start the ranks with `-m torch.distributed.run`."
        )
    summaries = {name: each.summary for name, each in outcome.processes.items() if each.summary}
    recorded = {name: summary for name, summary in summaries.items() if summary.operators}
    # A launcher that had to be ended has no summary, and has lost nothing.
    cut_short = [
        name
        for name, each in outcome.processes.items()
        if not each.summary and (each.steps or name != "main" or not recorded)
    ]
    if outcome.failure:
        problem = f"the script failed in {title}, with {_status(outcome.failure)}."
    elif cut_short:
        problem = f"the process '{cut_short[0]}' ended before its record was whole."
    elif not recorded:
        problem = (
            "the script ran no operator of torch, so there is nothing to compare. `check` follows "
            "the thread that imports torch, in the script's own process and in torchrun's ranks."
        )
    else:
        given = {"--seed": options.seed, "--simulate": "given" if options.simulate else None}
        return record.pack(folder, recorded, {k: str(v) for k, v in given.items() if v is not None})
    parts = [problem, _last_lines(outcome.output), report.obstacles_text(summaries.values())]
    raise _RunFailed("\n\n".join(filter(None, parts)), list(summaries.values()))


def _status(code: int) -> str:
    return f"exit status {code}" if code > 0 else f"signal {-code} ({signal.strsignal(-code)})"


def _last_lines(output: Path) -> str:
    with output.open(errors="replace") as file:
        lines = "".join(collections.deque(file, maxlen=_SHOWN_LINES)).rstrip()
    return lines and f"The end of its output:\n{lines}"


@contextlib.contextmanager
def _progress_line(title: str, limit: int | None) -> Iterator[Callable[[int], None]]:
    """On a terminal it is one line that changes. A log gets a new line now and then."""
    on_terminal = sys.stderr.isatty()
    shown, latest, due = None, 0, 0.0

    def show(steps: int) -> None:
        nonlocal shown, latest, due
        latest = steps
        if steps != shown and (on_terminal or time.monotonic() >= due):
            shown, due = steps, time.monotonic() + 10
            state = f"step {steps}{f' of {limit}' if limit else ''}" if steps else "starting"
            line = f"{title.capitalize()}: {state}"
            print(
                f"\r{line:40}" if on_terminal else f"{line}\n", end="", file=sys.stderr, flush=True
            )

    show(0)
    try:
        yield show
    finally:
        due = 0.0
        show(latest)
        if on_terminal:
            print(file=sys.stderr)


@contextlib.contextmanager
def _interruptible() -> Iterator[None]:
    """Clean up as after Ctrl-C when CI cancels the job, or the terminal closes."""
    with contextlib.ExitStack() as stack:
        for name in ("SIGTERM", "SIGHUP"):
            number = getattr(signal, name, None)
            if number and signal.getsignal(number) == signal.SIG_DFL:  # nohup ignores SIGHUP
                signal.signal(number, signal.default_int_handler)
                stack.callback(signal.signal, number, signal.SIG_DFL)
        yield


def _require_writable(path: Path, baseline: Record | None) -> None:
    """Before the run, which may be long."""
    if path.is_dir() or not path.parent.is_dir() or not os.access(path.parent, os.W_OK):
        raise CannotStart(f"cannot save to {path}: name a file in a folder that you can write to")
    if not (path.exists() and path.stat().st_size):
        return
    if not record.starts_like_one(path):
        raise CannotStart(f"--save would overwrite {path}, which is no record: name another file")
    if baseline and path.samefile(baseline.path):
        raise CannotStart(
            f"--save would overwrite {path}, which --against reads: name another file"
        )


def _save(run: Record, path: Path) -> None:
    """An earlier record of that name stays whole until this one is."""
    try:
        with tempfile.TemporaryDirectory(dir=path.parent) as beside:
            os.replace(shutil.copy(run.path, beside), path)
    except OSError as error:
        raise CannotStart(f"cannot save to {path}: {error.strerror}") from None


def _steps(text: str) -> int | str:
    word = text.strip().lower()
    if word != "all" and not (word.isdecimal() and int(word)):
        raise argparse.ArgumentTypeError(f"{text!r} is neither a number from 1 up, nor `all`")
    return word if word == "all" else int(word)
