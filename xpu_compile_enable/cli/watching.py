"""What `check` and `audit` share: a scratch folder, Ctrl-C, `--steps`, and how they fail."""

from __future__ import annotations

import argparse
import contextlib
import io
import json
import signal
import sys
import tempfile
import traceback
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Callable

from ..launch.command import LaunchError
from ..records.record import BadRecord
from .errors import CannotStart


def guarded(
    work: Callable[[Path], int], failure_as_json: Callable[[Exception], dict[str, Any]] | None
) -> int:
    """Call `work` with a scratch folder. No failure of ours may exit with 1, which is a verdict."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # a pipe's encoding may lack a path's letters
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with _interruptible(), tempfile.TemporaryDirectory(prefix="xpu-check-") as scratch:
            return work(Path(scratch))
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return 128 + signal.SIGINT
    except Exception as error:
        message = str(error)
        if not isinstance(error, (CannotStart, LaunchError, BadRecord)):
            traceback.print_exc()
            message = f"xpu-compile-enable itself failed, with {error!r}"
        if failure_as_json:
            print(json.dumps({**failure_as_json(error), "error": message}, indent=2))
        raise CannotStart(message) from None


def steps(text: str) -> int | str:
    """The value of `--steps`."""
    word = text.strip().lower()
    if word != "all" and not (word.isdecimal() and int(word)):
        raise argparse.ArgumentTypeError(f"{text!r} is neither a number from 1 up, nor `all`")
    return word if word == "all" else int(word)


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
