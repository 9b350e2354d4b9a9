"""The `xpu-compile-enable` command. It starts without torch, so that it can say what is missing."""

from __future__ import annotations

import argparse
import importlib.metadata
import sys
from collections.abc import Sequence
from typing import Any

from .._core import masking
from ..launch.command import LaunchError
from . import audit, check, compare, run, status, verify
from .errors import CannotStart

_PROGRAM = "xpu-compile-enable"
_WITH_A_PROGRAM = {"run": run.main, "check": check.main, "audit": audit.main}
_WITH_A_VALUE = ("--seed", "--steps", "--save", "--against", "--reproduce")


def main(arguments: Sequence[str] | None = None) -> int:
    ours, script = _split(list(sys.argv[1:] if arguments is None else arguments))
    options = _parser().parse_args(ours)
    try:
        if options.command == "status":
            return status.main(as_json=options.json)
        if options.command == "verify":
            return verify.main(options.device, as_json=options.json, verbose=options.verbose)
        if options.command == "compare":
            return compare.main(options)
        return _WITH_A_PROGRAM[options.command](options, script)
    except (CannotStart, LaunchError) as error:
        print(f"{_PROGRAM}: error: {error}", file=sys.stderr)
        return 2


def _split(arguments: list[str]) -> tuple[list[str], list[str]]:
    """Our options, and the program with its own, which argparse would read as ours."""
    if not arguments or arguments[0] not in _WITH_A_PROGRAM:
        return arguments, []
    end = 1
    while end < len(arguments) and arguments[end].startswith("-") and arguments[end] != "-m":
        if arguments[end] == "--":
            return arguments[:end], arguments[end + 1 :]
        end += 2 if arguments[end] in _WITH_A_VALUE else 1
    return arguments[:end], arguments[end:]


class _ShowVersion(argparse.Action):
    """argparse's own needs the version at every start, even where the package is not installed."""

    def __call__(self, parser: argparse.ArgumentParser, *_: Any, **__: Any) -> None:
        print(_PROGRAM, importlib.metadata.version(_PROGRAM))
        parser.exit()


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog=_PROGRAM, description="Deterministic vision training on Intel GPUs."
    )
    parser.add_argument("--version", action=_ShowVersion, nargs=0, help="show the version and exit")
    commands = parser.add_subparsers(dest="command", required=True, parser_class=_Command)

    def add(name: str, summary: str, **more: Any) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=summary, description=summary, **more)

    def add_for_script(name: str, summary: str, **more: Any) -> argparse.ArgumentParser:
        return add(name, summary, usage=run.USAGE.format(name), allow_abbrev=False, **more)

    status_parser = add("status", "show the versions, the devices and each patch's state")
    verify_parser = add("verify", "check the operators against the CPU, and train Mask R-CNN twice")
    run.add_options(
        add_for_script("run", "run a program with the plugin on, in its child processes too")
    )
    check.add_options(
        add_for_script(
            "check",
            "run a program twice, and say where and why the runs differ",
            epilog=check.EPILOG,
        )
    )
    compare.add_options(
        add(
            "compare",
            "run two commands, and say whether they differ by more than rounding",
            usage=compare.USAGE,
            epilog=compare.EPILOG,
            allow_abbrev=False,
        )
    )
    audit.add_options(
        add_for_script(
            "audit",
            "run a program once, and judge its operators and compiled graphs against the CPU",
            epilog=audit.EXIT_STATUS,
        )
    )
    verify_parser.add_argument(
        "--device",
        help="xpu (simulated if there is none), xpu:1, cuda or cpu; by default xpu, or the CPU "
        "where the simulator cannot run",
    )
    verify_parser.add_argument("--verbose", action="store_true", help="show a row for each check")
    for reporting in (status_parser, verify_parser):
        reporting.add_argument("--json", action="store_true", help="print the report as JSON")
    return parser


class _Command(argparse.ArgumentParser):
    """Answers an unknown option with the command's own usage, not with the program's."""

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        options, unknown = super().parse_known_args(args, namespace)
        if unknown:
            self.error(f"unrecognized arguments: {masking.masked_command(unknown)}")
        return options, unknown
