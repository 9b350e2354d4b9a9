"""Keeps each child process in the run, even if it is given an environment of its own."""

from __future__ import annotations

import inspect
import os
import shlex
import subprocess
import sys
from collections.abc import Mapping
from typing import Any

from .._core import settings
from . import callers, seeding
from .wrapping import attach

_POPEN = inspect.signature(subprocess.Popen.__init__)


def keep_in_the_run() -> None:
    attach("subprocess", _popen)
    attach("posix-spawn", _posix_spawn)
    attach("system", _system)


def _popen(start: Any, *args: Any, **kwargs: Any) -> None:
    call = _POPEN.bind(*args, **kwargs)
    call.arguments["env"] = _completed(call.arguments.get("env"))
    start(*call.args, **call.kwargs)


def _posix_spawn(spawn: Any, path: Any, words: Any, environment: Any, /, **options: Any) -> Any:
    if not any(callers.module_of(frame) == "subprocess" for frame in callers.frames()):
        environment = _completed(environment)
    return spawn(path, words, environment, **options)


def _system(run: Any, command: Any) -> Any:
    """Set the variables within the command, since other threads share this process's own."""
    assignments = [
        f'set "{name}={value}" & '
        if sys.platform == "win32"
        else f"export {name}={shlex.quote(value)}; "
        for name, value in _additions(os.environ).items()
    ]
    return run("".join(assignments) + os.fsdecode(command))


def _completed(given: Mapping[Any, Any] | None) -> Mapping[Any, Any] | None:
    """The environment that a child should get, in place of the given one."""
    source = os.environ if given is None else given
    environment = {os.fsdecode(name): os.fsdecode(value) for name, value in source.items()}
    additions = _additions(environment)
    return {**environment, **additions} if additions else given


def _additions(environment: Mapping[str, str]) -> dict[str, str]:
    is_seeded = seeding.VARIABLE in os.environ
    standard = seeding.STANDARD_VARIABLES if is_seeded else ()
    missing = {
        name: value
        for name, value in os.environ.items()
        if name not in environment
        and (name.lstrip("_").startswith(settings.SWITCH) or name in standard)
    }
    return {**missing, **seeding.variables_for_child(environment)} if is_seeded else missing
