"""Small pieces of the report's text."""

from __future__ import annotations

import os
import re
import textwrap
from typing import NamedTuple

from ..launch import notebook
from .code_flow import source_of

_WIDTH = 88
_LONGEST_VALUE = 200


class Wording(NamedTuple):
    """What the two things that were compared are called, and how to seed them."""

    both: str
    first: str
    second: str
    seeding: str

    def run(self, number: int) -> str:
        return {"saved": "the saved run", "now": "this run"}.get(self[1 + number], self[1 + number])


_BY_OPTION = "Add `--seed 0` to `check` and to `run`, or at the top of the script call"
TWO_RUNS = Wording("The two runs", "run 1", "run 2", _BY_OPTION)
AGAINST_SAVED = Wording("The saved run and this one", "saved", "now", _BY_OPTION)
TWO_CALLS = Wording("The two calls", "call 1", "call 2", "At the top of the function, call")


def table(rows: list[tuple[str, str]]) -> str:
    width = max(len(name) for name, _ in rows)
    return "\n".join(f"  {name:{width}}  {value}" for name, value in rows)


def place(file: str, line: int) -> str:
    if not file:
        return "unknown"
    is_cell = notebook.split_name(file)[1] is not None
    return f"{short(file)}, line {line}" if is_cell else f"{short(file)}:{line}"


def code_at(file: str, line: int) -> str:
    return clipped("".join(source_of(file).split("\n")[line - 1 : line]).strip())


def short(path: str) -> str:
    return path.removeprefix(os.getcwd() + os.sep).rpartition(f"site-packages{os.sep}")[2]


def clipped(value: str) -> str:
    return value if len(value) <= _LONGEST_VALUE else f"{value[:_LONGEST_VALUE]} ..."


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def filled(paragraph: str) -> str:
    """Text in backquotes stays on one line, so that a command can be copied."""
    glued = re.sub(r"`[^`]*`", lambda quoted: quoted[0].replace(" ", "\0"), paragraph)
    lines = textwrap.fill(glued, _WIDTH, break_on_hyphens=False, break_long_words=False)
    return lines.replace("\0", " ")
