"""Stand-ins for `rm`, `mv` and `cp`, which keep the files that they name and then run the real one.

Shell scripts often clear or rotate their output folder, and no hook of Python's sees that.
"""

from __future__ import annotations

import os
import shlex
import shutil
import sys
from collections.abc import Mapping
from pathlib import Path

from .safekeeping import Keeper, tree

_PACKAGE_HOME = str(Path(__file__).parents[2])


def path_with_stand_ins(folder: Path, vault: Path, environment: Mapping[str, str]) -> str:
    """Write the stand-ins into the run's folder, and give the PATH on which they come first."""
    path, stand_ins = environment.get("PATH", os.defpath), folder / "bin"
    stand_ins.mkdir()
    code = f"import sys; sys.path.append({_PACKAGE_HOME!r}); import {__name__} as m; m.main()"
    for name in ("rm", "mv", "cp"):
        if real := shutil.which(name, path=path):
            keep = shlex.join([sys.executable, "-ISc", code, str(folder), str(vault), name])
            script = f'#!/bin/sh\n{keep} "$@" && exec {shlex.quote(real)} "$@"\n'
            (stand_ins / name).write_bytes(os.fsencode(script))
            (stand_ins / name).chmod(0o700)
    return f"{stand_ins}{os.pathsep}{path}"


def main() -> None:
    folder, vault, command, *words = sys.argv[1:]
    keeper = Keeper(Path(folder), Path(vault))
    operands = [os.path.abspath(word) for word in _operands(words)]
    if command == "rm":
        for path in (path for operand in operands for path in tree(operand)):
            keeper.before_removing(path)
        return
    for source, target in _transfers(words):
        if command == "mv":
            keeper.before_moving(source, target)
            continue
        for path in tree(os.path.realpath(source)):
            copy = os.path.join(target, os.path.relpath(path, os.path.realpath(source)))
            keeper.before_writing(copy)


def _operands(words: list[str]) -> list[str]:
    end = words.index("--") if "--" in words else len(words)
    return [word for word in words[:end] if not word.startswith("-")] + words[end + 1 :]


def _transfers(words: list[str]) -> list[tuple[str, str]]:
    """Each source of `mv` or `cp`, with the path that it ends up at."""
    sources = _operands(words)
    named = [word.partition("=")[2] for word in words if word.startswith("--target-directory=")]
    if "-t" in words[:-1]:
        named.append(words[words.index("-t") + 1])
        sources.remove(named[0])
    if not sources:
        return []
    target = named[0] if named else sources.pop()
    is_the_name = any(word == "--no-target-directory" or _has_flag(word, "T") for word in words)
    into = os.path.isdir(target) and not is_the_name
    targets = (
        os.path.join(target, os.path.basename(source.rstrip("/"))) if into else target
        for source in sources
    )
    return [*zip(map(os.path.abspath, sources), map(os.path.abspath, targets))]


def _has_flag(word: str, letter: str) -> bool:
    return word.startswith("-") and not word.startswith("--") and letter in word
