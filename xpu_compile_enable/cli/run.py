"""`run`: start Python so that `import torch` activates the plugin, on torch 2.4 too."""

from __future__ import annotations

import os
import subprocess
import sys
from pathlib import Path

from .._core import settings
from .._engine import ledger
from .errors import CannotStart

USAGE = "xpu-compile-enable run (SCRIPT | -m MODULE) [ARGS ...]"
_STARTUP = Path(__file__).resolve().parent / "startup"


def main(arguments: list[str]) -> int:
    if arguments in ([], ["-m"]) or (arguments[0].startswith("-") and arguments[0] != "-m"):
        raise CannotStart(f"usage: {USAGE}")
    try:
        settings.read(patch_names=ledger.PATCH_NAMES)
    except ValueError as error:  # the script would only warn, and then train without the plugin
        raise CannotStart(error) from None

    # The environment is all that spawned workers and other child processes inherit.
    search_path = filter(None, [str(_STARTUP), os.environ.get("PYTHONPATH")])
    environment = {**os.environ, settings.SWITCH: "1", "PYTHONPATH": os.pathsep.join(search_path)}
    command = [sys.executable, *arguments]
    if sys.platform != "win32":  # there, exec does not wait
        os.execve(sys.executable, command, environment)  # so signals reach the script itself
    return subprocess.call(command, env=environment)
