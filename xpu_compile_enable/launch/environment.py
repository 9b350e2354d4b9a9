"""The variables through which every Python process of a program finds the plugin."""

from __future__ import annotations

import os
import tempfile
import uuid
from collections.abc import Mapping
from pathlib import Path
from types import MappingProxyType

from .._core import settings
from .._engine import ledger
from ..hooks import seeding
from .command import LaunchError

SIMULATE = "_XPU_COMPILE_ENABLE_SIMULATE"
# Read by xpu_compile_enable_startup.pth, for the processes whose PYTHONPATH a wrapper replaced.
_STARTUP = "_XPU_COMPILE_ENABLE_STARTUP"
_STARTUP_FOLDER = str(Path(__file__).resolve().parents[1] / "startup" / "path")


def for_program(
    seed: int | None, simulate: bool, given: Mapping[str, str] = MappingProxyType({})
) -> dict[str, str]:
    """`given` are the variables that the user has set for this program alone."""
    from unittest import mock  # only here: every process of a program imports this module

    try:
        with mock.patch.dict(os.environ, given):
            settings.read(patch_names=ledger.PATCH_NAMES)
    except ValueError as error:  # the program would only warn, and then train without the plugin
        raise LaunchError(error) from None

    search_path = filter(None, [_STARTUP_FOLDER, {**os.environ, **given}.get("PYTHONPATH")])
    variables = {
        **os.environ,
        settings.SWITCH: "1",
        "PYTHONPATH": os.pathsep.join(search_path),
        _STARTUP: _STARTUP_FOLDER,
    }
    if seed is not None:
        repeats = Path(tempfile.gettempdir(), f"xpu-seeds-{uuid.uuid4().hex}")
        variables.update(seeding.variables(seed, ledger=repeats))
    if simulate:
        variables[SIMULATE] = "1"
    return {**variables, **given, "PYTHONPATH": variables["PYTHONPATH"]}
