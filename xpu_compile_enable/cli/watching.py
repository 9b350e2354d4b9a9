"""What the commands that watch a program share: a supervisor, Ctrl-C, `--steps` and printing."""

from __future__ import annotations

import argparse
import contextlib
import io
import json
import os
import signal
import sys
import textwrap
import traceback
from collections.abc import Iterator
from typing import Any, Callable

from ..launch import guardian, safekeeping
from ..launch.command import LaunchError
from ..launch.mailbox import Limit
from ..launch.supervisor import Supervisor
from ..records.record import BadRecord
from .errors import CannotStart

_MOST_PATHS = 10


class Printer:
    """Prints a report, with what became of the program's files."""

    def __init__(self, supervisor: Supervisor, *, as_json: bool) -> None:
        self._supervisor, self._as_json = supervisor, as_json

    def text(self, text: str) -> None:
        print(text, file=sys.stderr if self._as_json else sys.stdout, flush=True)

    def finish(self, found: dict[str, Any] | None, *, failed: bool = False) -> None:
        aftermaths = self._supervisor.aftermaths
        created = {path for each in aftermaths for path in each.created}
        restored = {path for each in aftermaths for path in each.restored} - created
        sentences = [
            _listed("A run was cut short or undone, so these are back as they were", restored),
            *(problem for each in aftermaths for problem in each.problems),
            _listed("These are new, and from a run that was cut short", created),
        ]
        if any(sentences):
            paragraph = " ".join(filter(None, sentences))
            lines = textwrap.fill(paragraph, 88, break_on_hyphens=False, break_long_words=False)
            print(f"\n{lines}", file=sys.stderr if failed or self._as_json else sys.stdout)
        if self._as_json and found is not None:
            paths = {"created": sorted(created), "restored": sorted(restored)}
            print(json.dumps({**found, **paths}, indent=2))


def guarded(
    work: Callable[[Supervisor, Printer], tuple[int, dict[str, Any]]],
    failure_as_json: Callable[[Exception], dict[str, Any]],
    *,
    as_json: bool,
) -> int:
    """Do the work, which gives an exit status and the JSON report.

    No failure of ours may exit with 1, which is a verdict.
    """
    if isinstance(sys.stdout, io.TextIOWrapper):  # a pipe's encoding may lack a path's letters
        sys.stdout.reconfigure(errors="backslashreplace")
    with _interruptible(), guardian.guarded_folder() as scratch:
        supervisor = Supervisor(scratch)
        printer = Printer(supervisor, as_json=as_json)
        try:
            _point_to_forgotten_vaults()
            status, found = work(supervisor, printer)
        except KeyboardInterrupt:
            print("Interrupted.", file=sys.stderr)
            printer.finish(None, failed=True)
            return 128 + signal.SIGINT
        except Exception as error:
            message = str(error)
            if not isinstance(error, (CannotStart, LaunchError, BadRecord)):
                traceback.print_exc()
                message = f"xpu-compile-enable itself failed, with {error!r}"
            printer.finish({**failure_as_json(error), "error": message}, failed=True)
            raise CannotStart(message) from None
        printer.finish(found)
        return status


def add_steps(parser: argparse.ArgumentParser, default: Limit) -> None:
    parser.add_argument(
        "--steps",
        type=_steps,
        metavar="N",
        help="stop after N optimizer steps, or at the program's end with `all`; by default, once "
        f"one optimizer has taken {default.steps}",
    )


def limit_for(steps: Any, default: Limit | None) -> Limit | None:
    """The limit for a value of `--steps`."""
    return default if steps is None else None if steps == "all" else Limit(steps)


def _steps(text: str) -> int | str:
    word = text.strip().lower()
    if word != "all" and not (word.isdecimal() and int(word)):
        raise argparse.ArgumentTypeError(f"{text!r} is neither a number from 1 up, nor `all`")
    return word if word == "all" else int(word)


def _point_to_forgotten_vaults() -> None:
    """Tell the user of vaults that a power cut or a kill left, which hold the only copies."""
    for vault in safekeeping.forgotten_vaults():
        print(
            f"xpu-compile-enable: {vault} holds files as they were before another run. Unless that "
            "run is still going, it was killed: each entry.json there says where a file belongs.",
            file=sys.stderr,
        )


def _listed(lead: str, paths: set[str]) -> str:
    """Name the paths, but not a folder if something within it is named."""
    innermost = paths - {os.path.dirname(path) for path in paths}
    names = sorted(path.removeprefix(os.getcwd() + os.sep) for path in innermost)
    more = f" and {len(names) - _MOST_PATHS:,} more" if len(names) > _MOST_PATHS else ""
    return f"{lead}: {', '.join(names[:_MOST_PATHS])}{more}." if names else ""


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
