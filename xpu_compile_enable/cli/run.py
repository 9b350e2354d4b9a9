"""`run`: start Python so that `import torch` activates the plugin, on torch 2.4 too."""

from __future__ import annotations

import argparse
import os
import subprocess
import sys
from pathlib import Path

from .._core import settings
from .._engine import ledger
from ..launch import seeding
from .errors import CannotStart

USAGE = "xpu-compile-enable {} [OPTIONS] (SCRIPT | -m MODULE) [ARGS ...]"
_STARTUP = Path(__file__).resolve().parent / "startup"
_SIMULATE = "_XPU_COMPILE_ENABLE_SIMULATE"  # read by startup/sitecustomize.py


def add_options(parser: argparse.ArgumentParser) -> None:
    """Those that `check` has too."""
    parser.add_argument(
        "--seed",
        type=_seed,
        metavar="N",
        help="seed Python, NumPy and torch, and turn determinism on; the script's own settings win",
    )
    parser.add_argument("--simulate", action="store_true", help="run it on the simulated XPU")


def main(options: argparse.Namespace, script: list[str]) -> int:
    command, variables = [sys.executable, *script], environment(options)
    if sys.platform != "win32":  # there, exec does not wait
        os.execve(sys.executable, command, variables)  # so signals reach the script itself
    return subprocess.call(command, env=variables)


def environment(options: argparse.Namespace) -> dict[str, str]:
    """The script's. It is all that spawned workers and other child processes inherit."""
    try:
        settings.read(patch_names=ledger.PATCH_NAMES)
    except ValueError as error:  # the script would only warn, and then train without the plugin
        raise CannotStart(error) from None

    search_path = filter(None, [str(_STARTUP), os.environ.get("PYTHONPATH")])
    variables = {**os.environ, settings.SWITCH: "1", "PYTHONPATH": os.pathsep.join(search_path)}
    if options.seed is not None:
        variables.update(seeding.variables(options.seed))
    if options.simulate:
        variables[_SIMULATE] = "1"
    return variables


def _seed(text: str) -> int:
    if not text.strip().isdecimal() or int(text) not in seeding.SEEDS:
        raise argparse.ArgumentTypeError(
            f"{text!r} is not a whole number from 0 to {seeding.SEEDS[-1]}"
        )
    return int(text)
