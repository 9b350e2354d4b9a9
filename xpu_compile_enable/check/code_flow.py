"""Which lines of the user's code can affect a given line, judged by the names that they share.

Values that travel through Python leave no trace in a record. This reading of the source is
generous, and only serves to rule a suspect out: one that no name connects to a difference.
"""

from __future__ import annotations

import ast
import linecache
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from ..launch import notebook
from .findings import Line

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_SORT = {"sorted", "sort", "natsorted"}
_MAKE_ORDER_MOOT = {*_SORT, "len", "set", "unique"}


class _Statement(NamedTuple):
    file: str
    lines: range  # for a compound statement, its header's
    scope: int  # the line of the function that it is in, or 0
    defines: set[str]
    uses: set[str]
    calls: set[str]


class CodeFlow:
    def __init__(self, files: Iterable[str]) -> None:
        self._statements: list[_Statement] = []
        self._parameters: dict[str, set[str]] = {}
        for file in set(files):
            tree = _tree_of(file)
            self._statements += _statements_of(file, tree)
            for name, parameters in _signatures_in(tree):
                self._parameters.setdefault(name, set()).update(parameters)

    def can_read(self, line: Line) -> bool:
        return bool(self._at([line]))

    def lines_that_call(self, name: str) -> set[Line]:
        return {(each.file, each.lines.start) for each in self._statements if name in each.calls}

    def upstream_of(self, lines: Iterable[Line]) -> set[Line]:
        """These lines, and all that feed them."""
        found = self._closure(self._at(lines), self._statements)
        return {(each.file, number) for each in found for number in each.lines}

    def downstream_of(self, line: Line) -> set[Line]:
        """The lines that use what this one assigns."""
        names = set().union(*(each.defines for each in self._at([line])))
        return {(each.file, each.lines.start) for each in self._statements if each.uses & names}

    def sorts_at(self, line: Line) -> bool:
        """Whether this line sorts what it gets, or has no use for its order."""
        return any(statement.calls & _MAKE_ORDER_MOOT for statement in self._at([line]))

    def is_sorted_later(self, line: Line) -> bool:
        """Whether the function of this line goes on to sort what the line gives."""
        for statement in self._at([line]):
            scope = [s for s in self._statements if (s.file, s.scope) == (line[0], statement.scope)]
            later = [s for s in scope if s.lines.start >= statement.lines.start]
            if statement in self._closure([s for s in later if s.calls & _SORT], later):
                return True
        return False

    def _at(self, lines: Iterable[Line]) -> list[_Statement]:
        wanted = set(lines)
        return [s for s in self._statements if any((s.file, n) in wanted for n in s.lines)]

    def _closure(self, found: list[_Statement], among: list[_Statement]) -> list[_Statement]:
        # A call hands its arguments to the function's parameters.
        waiting = [
            (each, each.defines.union(*(self._parameters.get(call, ()) for call in each.calls)))
            for each in among
        ]
        names = set().union(*(each.uses for each in found))
        while more := [each for each, defines in waiting if defines & names]:
            waiting = [(each, defines) for each, defines in waiting if not defines & names]
            names.update(*(each.uses for each in more))
            found = found + more
        return found


def source_of(file: str) -> str:
    """Also of a notebook's cell. It is empty if the file cannot be read."""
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


def _tree_of(file: str) -> ast.Module:
    without_magics = re.sub(r"(?m)^(\s*)[%!].*", r"\1pass", source_of(file))
    for text in (source_of(file), without_magics):
        try:
            return ast.parse(text)
        except (SyntaxError, ValueError):
            continue
    return ast.parse("")


def _signatures_in(tree: ast.Module) -> Iterator[tuple[str, set[str]]]:
    """The parameters of each function. Those of `__init__` go by the class's name."""
    for owner in ast.walk(tree):
        for node in ast.iter_child_nodes(owner):
            if isinstance(node, _FUNCTIONS):
                name = getattr(owner, "name", "") if node.name == "__init__" else node.name
                yield name, {each.arg for each in ast.walk(node.args) if isinstance(each, ast.arg)}


def _statements_of(file: str, tree: ast.Module) -> Iterator[_Statement]:
    modules = {
        (alias.asname or alias.name).partition(".")[0]
        for node in ast.walk(tree)
        if isinstance(node, ast.Import)
        for alias in node.names
    }

    def visit(
        block: list[ast.AST], owners: set[str], scope: int, control: set[str]
    ) -> Iterator[_Statement]:
        """`owners` name the function and class around the block, and `control` what guards it."""
        for node in block:
            children = [*ast.iter_child_nodes(node)]
            body = [c for c in children if isinstance(c, ast.stmt) or _is_clause(c)]
            header = [part for child in children if child not in body for part in ast.walk(child)]
            start = getattr(node, "lineno", 0)
            end = max((getattr(part, "end_lineno", start) for part in header), default=start)
            uses, defines = _loaded(header) - modules, _stored(node, header) - modules
            inner_owners, inner_scope = owners, scope
            if isinstance(node, (*_FUNCTIONS, ast.ClassDef)):
                inner_owners, inner_scope = owners | {node.name}, start
                uses = uses | {node.name} if isinstance(node, _FUNCTIONS) else uses
            elif isinstance(node, ast.Return) or any(_is_yield(part) for part in header):
                defines |= owners
            calls = {_last_name(part.func) for part in header if isinstance(part, ast.Call)}
            yield _Statement(file, range(start, end + 1), scope, defines, uses | control, calls)
            is_guard = isinstance(node, (ast.If, ast.While, ast.For))
            yield from visit(
                body, inner_owners, inner_scope, control | uses if is_guard else control
            )

    return visit([*tree.body], set(), 0, set())


def _is_clause(node: ast.AST) -> bool:
    return type(node).__name__ in ("ExceptHandler", "match_case")


def _is_yield(node: ast.AST) -> bool:
    return isinstance(node, (ast.Yield, ast.YieldFrom))


def _loaded(header: list[ast.AST]) -> set[str]:
    names = (part for part in header if isinstance(part, (ast.Name, ast.Attribute)))
    return {_last_name(part) for part in names} - {"self"}


def _stored(statement: ast.AST, header: list[ast.AST]) -> set[str]:
    """What it assigns to, and what a bare call such as `items.append(x)` may change."""
    changed: list[ast.AST] = [
        part for part in header if isinstance(getattr(part, "ctx", None), ast.Store)
    ]
    if isinstance(statement, ast.Expr) and isinstance(call := statement.value, ast.Call):
        changed += [call.func.value] if isinstance(call.func, ast.Attribute) else []
        changed += call.args if "shuffle" in _last_name(call.func) else []
    return {name for target in changed for name in _names_along(target)} - {"self"}


def _names_along(node: ast.AST) -> Iterator[str]:
    """`model` and `weight`, for `model.weight[0]`."""
    if isinstance(node, (ast.Name, ast.Attribute)):
        yield _last_name(node)
    if isinstance(node, (ast.Attribute, ast.Subscript, ast.Starred)):
        yield from _names_along(node.value)
    elif isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
        yield from _names_along(node.func.value)


def _last_name(node: ast.AST) -> str:
    return getattr(node, "id", "") or getattr(node, "attr", "")
