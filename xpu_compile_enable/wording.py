"""Small pieces of text that the reports share."""

from __future__ import annotations

import linecache
import os
import re
import textwrap
from collections.abc import Iterable
from pathlib import Path

from ._core import masking
from .launch import notebook

_WIDTH = 88
_LONGEST_VALUE = 200
_MOST_LISTED = 5


def table(rows: list[tuple[str, str]]) -> str:
    width = max(len(name) for name, _ in rows)
    return "\n".join(f"  {name:{width}}  {value}" for name, value in rows)


def place(file: str, line: int) -> str:
    if not file:
        return "unknown"
    is_cell = notebook.split_name(file)[1] is not None
    return f"{short(file)}, line {line}" if is_cell else f"{short(file)}:{line}"


def code_at(file: str, line: int) -> str:
    code = "".join(_source_of(file).split("\n")[line - 1 : line]).strip()
    return clipped(masking.masked_code(code))


def _source_of(file: str) -> str:
    """The text of a file or of a notebook's cell. It is empty if that cannot be read."""
    path, cell = notebook.split_name(file)
    if not os.path.isfile(path):  # a record may name anything, such as a device
        return ""
    if cell is None:
        linecache.checkcache(path)
        return "".join(linecache.getlines(path)) if os.path.getsize(path) < 2**24 else ""
    try:
        return notebook.code_cells(Path(path)).get(cell, "")
    except ValueError:
        return ""


def short(path: str) -> str:
    return path.removeprefix(os.getcwd() + os.sep).rpartition(f"site-packages{os.sep}")[2]


def clipped(value: str) -> str:
    return value if len(value) <= _LONGEST_VALUE else f"{value[:_LONGEST_VALUE]} ..."


def some(names: Iterable[str]) -> str:
    """The first few of the distinct names, as a list in words."""
    distinct = list(dict.fromkeys(names))
    if len(distinct) > _MOST_LISTED:
        distinct[_MOST_LISTED:] = [f"{len(distinct) - _MOST_LISTED} more"]
    return " and ".join(filter(None, [", ".join(distinct[:-1]), *distinct[-1:]]))


def count(number: int, one: str, many: str = "") -> str:
    return f"{number:,} {one if number == 1 else many or one + 's'}"


def filled(paragraph: str) -> str:
    """Wrap a paragraph. Text in backquotes stays on one line, so that a command can be copied."""
    glued = re.sub(r"`[^`]*`", lambda quoted: quoted[0].replace(" ", "\0"), paragraph)
    lines = textwrap.fill(glued, _WIDTH, break_on_hyphens=False, break_long_words=False)
    return lines.replace("\0", " ")
