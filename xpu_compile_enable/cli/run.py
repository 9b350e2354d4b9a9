"""`run`: start any program so that `import torch` activates the plugin, on torch 2.4 too."""

from __future__ import annotations

import argparse
import os
import signal
import subprocess
import sys
from collections.abc import Mapping

from .._core import settings
from ..hooks import seeding
from ..launch import command, environment
from ..launch.supervisor import Program

USAGE = "xpu-compile-enable {} [OPTIONS] (SCRIPT | -m MODULE | COMMAND) [ARGS ...]"


def add_options(parser: argparse.ArgumentParser) -> None:
    """Add the options that all the commands which start a program share."""
    parser.add_argument(
        "--seed",
        type=_seed,
        metavar="N",
        help="seed Python, NumPy and torch, and turn determinism on; the script's own settings win",
    )
    parser.add_argument("--simulate", action="store_true", help="run it on the simulated XPU")
    parser.add_argument(
        "--portable", action="store_true", help="give the same bits on any device and in any batch"
    )


def main(options: argparse.Namespace, words: list[str]) -> int:
    arguments, env = program(options, words)
    try:
        if sys.platform != "win32":  # there, exec does not wait
            os.execvpe(arguments[0], arguments, env)  # so signals reach the program itself
        signal.signal(signal.SIGINT, lambda *_: None)  # Ctrl-C is for the program to handle
        return subprocess.call(arguments, env=env)
    except OSError as error:
        raise command.LaunchError(f"cannot start {arguments[0]}: {error.strerror}") from None


def program(options: argparse.Namespace, words: list[str]) -> Program:
    if words in ([], ["-m"]):
        raise command.LaunchError(
            f"name a script or a command. usage: {USAGE.format(options.command)}"
        )
    return Program(command.resolve(words), variables(options, options.seed))


def variables(
    options: argparse.Namespace, seed: int | None, given: Mapping[str, str] | None = None
) -> dict[str, str]:
    """The program's environment. `given` are the variables that the user has set for it alone."""
    asked = {settings.PORTABLE: "1"} if options.portable else {}
    return environment.for_program(seed, options.simulate, {**asked, **(given or {})})


def _seed(text: str) -> int:
    if not text.strip().isdecimal() or int(text) not in seeding.SEEDS:
        raise argparse.ArgumentTypeError(
            f"{text!r} is not a whole number from 0 to {seeding.SEEDS[-1]}"
        )
    return int(text)
