"""Turns what the user typed after `run`, `check` or `audit` into a command line."""

from __future__ import annotations

import os
import shutil
import sys
import sysconfig
import zipfile
from pathlib import Path

_SHELL_SUFFIXES = (".sh", ".bash")


class LaunchError(Exception):
    """The program cannot start, or did not run to its end. The message says why."""


def resolve(words: list[str]) -> list[str]:
    """Python's own options, scripts and notebooks run on this Python. The rest run as they are."""
    name, *arguments = words
    path = Path(name)
    if name.startswith("-") or (path / "__main__.py").is_file():
        return [sys.executable, *words]
    if path.is_file():
        return [*_starter_of(path), *arguments]
    if program := _on_the_path(name):
        return [program, *arguments]
    if path.is_dir():
        raise LaunchError(f"{name} is a folder with no __main__.py. Name a script or a command.")
    hint = " Leave out the quotes around the whole command." if " " in name.strip() else ""
    raise LaunchError(f"{name} was not found: it is no file here, and no command on PATH.{hint}")


def _on_the_path(name: str) -> str | None:
    """This environment's own commands are found even if it has not been activated."""
    folders = [*os.get_exec_path(), sysconfig.get_path("scripts")]
    return shutil.which(name, path=os.pathsep.join(folders))


def _starter_of(file: Path) -> list[str]:
    suffix = file.suffix.lower()
    if suffix == ".ipynb":
        return [sys.executable, "-m", f"{__package__}.notebook", str(file)]
    as_python = [sys.executable, str(file)]
    if suffix in (".py", ".pyw", ".pyc", ".pyz"):
        return as_python
    if suffix in (".exe", ".bat", ".cmd"):
        return [str(file.absolute())]
    try:
        with file.open("rb") as opened:
            start = opened.read(256)
    except OSError as error:
        raise LaunchError(f"cannot read {file}: {error.strerror}") from None

    first_line = start.decode("utf-8-sig", "replace").partition("\n")[0]
    if first_line.startswith("#!") and (interpreter := first_line[2:].split()):
        # Named here, so that a script needs no permission to execute.
        return as_python if "python" in first_line else [*interpreter, str(file)]
    if suffix in _SHELL_SUFFIXES:
        return ["bash", str(file)]
    is_binary = b"\0" in start and not zipfile.is_zipfile(file)
    return [str(file.absolute())] if is_binary else as_python
