"""Turns what the user typed after `run`, `check` or `audit` into a command line."""

from __future__ import annotations

import os
import re
import shlex
import shutil
import sys
import sysconfig
import zipfile
from pathlib import Path

from .._core import masking

_SHELL_SUFFIXES = (".sh", ".bash")
_SETTING = re.compile(r"([A-Za-z_]\w*)=(.*)", re.DOTALL)
_OF_A_SHELL = re.compile(r"\|\|?|&&?|;|<|\d?>>?(&\d)?")
_SPECIAL_TO_CMD = re.compile(r'["%&<>^|\r\n]')


class LaunchError(Exception):
    """The program cannot start, or did not run to its end. The message says why."""


def split(text: str) -> tuple[dict[str, str], list[str]]:
    """A quoted command as the variables with which it begins, and its other words."""
    words, variables = words_of(text), {}
    while words and (setting := _SETTING.fullmatch(words[0])):
        variables[setting[1]] = setting[2]
        del words[0]
    if words in ([], ["-m"]):
        raise LaunchError(f"{masking.masked_text(text)!r} names no script and no command.")
    if operator := next((word for word in words if _OF_A_SHELL.fullmatch(word)), None):
        raise LaunchError(f"only a shell knows `{operator}`. Put that command into a script.")
    return variables, words


def words_of(text: str) -> list[str]:
    """Split as a shell does. On Windows, a backslash is a part of a path."""
    lexer = shlex.shlex(text, posix=True)
    lexer.whitespace_split, lexer.commenters = True, ""
    lexer.escape = "" if sys.platform == "win32" else lexer.escape
    try:
        return [*lexer]
    except ValueError as error:
        shown = masking.masked_text(text, masking.secrets_in(text.split()))
        raise LaunchError(f"the command {shown!r} is badly quoted: {str(error).lower()}.") from None


def resolve(words: list[str]) -> list[str]:
    """The command line that starts the program.

    Python's own options, scripts and notebooks run on this Python. The rest run as they are.
    """
    program, *arguments = command = _resolved(words)
    # Windows hands a batch file's line to cmd.exe, and no quoting protects these from it.
    word = next(filter(_SPECIAL_TO_CMD.search, arguments), None)
    if word and program.lower().endswith((".bat", ".cmd")):
        shown = masking.masked_text(word, masking.secrets_in(words))
        raise LaunchError(
            f"cmd.exe would take a part of {shown!r} for a command or a variable. Put that "
            f"argument into {Path(program).name} itself."
        )
    return command


def _resolved(words: list[str]) -> list[str]:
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
    name = masking.masked_text(name)
    raise LaunchError(f"{name} was not found: it is no file here, and no command on PATH.{hint}")


def _on_the_path(name: str) -> str | None:
    """Find a command, and this environment's own even if it has not been activated."""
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
