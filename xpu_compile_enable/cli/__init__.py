"""The `xpu-compile-enable` command. It starts without torch, so that it can say what is missing."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Sequence

from . import run, status, verify
from .errors import CannotStart


def main(arguments: Sequence[str] | None = None) -> int:
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    parser = _parser()
    try:
        # Kept from argparse, which would read the script's options as ours.
        if arguments[:1] == ["run"] and arguments[1:] not in (["-h"], ["--help"]):
            return run.main(arguments[1:])
        options = parser.parse_args(arguments)
        if options.command == "status":
            return status.main(as_json=options.json)
        return verify.main(options.device, as_json=options.json)
    except CannotStart as error:
        print(f"{parser.prog}: error: {error}", file=sys.stderr)
        return 2


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="xpu-compile-enable", description="Deterministic vision training on Intel GPUs."
    )
    commands = parser.add_subparsers(dest="command", required=True)

    def add(name: str, summary: str, usage: str | None = None) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=summary, description=summary, usage=usage)

    status_parser = add("status", "show the versions, the devices and each patch's state")
    verify_parser = add("verify", "check the operators against the CPU, and train Mask R-CNN twice")
    add("run", "run a script with the plugin on, in its child processes too", usage=run.USAGE)
    verify_parser.add_argument(
        "--device",
        default="xpu",
        help="xpu (the default; simulated if there is none), cuda or cpu; xpu:1 picks a second GPU",
    )
    for reporting in (status_parser, verify_parser):
        reporting.add_argument("--json", action="store_true", help="print the report as JSON")
    return parser
