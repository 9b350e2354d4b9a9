"""The variables through which every Python process of a program finds the plugin."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path

from .._core import settings
from .._engine import ledger
from . import seeding
from .command import LaunchError

SIMULATE = "_XPU_COMPILE_ENABLE_SIMULATE"
# Read by xpu_compile_enable_startup.pth, for the processes whose PYTHONPATH a wrapper replaced.
_STARTUP = "_XPU_COMPILE_ENABLE_STARTUP"
_STARTUP_FOLDER = str(Path(__file__).resolve().parents[1] / "startup" / "path")


def for_program(seed: int | None, simulate: bool) -> dict[str, str]:
    try:
        settings.read(patch_names=ledger.PATCH_NAMES)
    except ValueError as error:  # the program would only warn, and then train without the plugin
        raise LaunchError(error) from None

    search_path = filter(None, [_STARTUP_FOLDER, os.environ.get("PYTHONPATH")])
    variables = {
        **os.environ,
        settings.SWITCH: "1",
        "PYTHONPATH": os.pathsep.join(search_path),
        _STARTUP: _STARTUP_FOLDER,
    }
    if seed is not None:
        variables.update(seeding.variables(seed))
    if simulate:
        variables[SIMULATE] = "1"
    return variables


def handed_down(variables: Mapping[str, str]) -> dict[str, str]:
    """Those of the variables that a child needs, even if it is given an environment of its own."""
    for_seeds = seeding.STANDARD_VARIABLES if seeding.VARIABLE in variables else ()
    return {
        name: value
        for name, value in variables.items()
        if name.lstrip("_").startswith(settings.SWITCH) or name in for_seeds
    }
