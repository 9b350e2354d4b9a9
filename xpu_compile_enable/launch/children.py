"""Keeps a subprocess in the run, even if it is given an environment of its own."""

from __future__ import annotations

import inspect
import os
import subprocess
from typing import Any

import wrapt

from . import callers, environment, lineage


def keep_in_the_run() -> None:
    wrapt.wrap_function_wrapper(subprocess.Popen, "__init__", _start)


def _start(start: Any, _process: Any, args: Any, kwargs: Any) -> None:
    call = inspect.signature(start).bind(*args, **kwargs)
    given = call.arguments.get("env")
    added = {}
    if given is not None:
        present = set(map(os.fsdecode, given))
        ours = environment.handed_down(os.environ)
        added = {name: value for name, value in ours.items() if name not in present}
    if not callers.calling_library():  # a launcher's children differ by their ranks
        added[lineage.VARIABLE] = lineage.next_name("process")
    if added:
        call.arguments["env"] = {**(os.environ if given is None else given), **added}
    start(*call.args, **call.kwargs)
