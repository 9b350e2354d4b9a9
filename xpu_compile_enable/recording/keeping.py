"""Hands each file that this process is about to change to the run's keeper. Loads no torch."""

from __future__ import annotations

from ..hooks import callers
from ..hooks.files import FileListener
from ..launch.safekeeping import Keeper, Purpose

_Stack = tuple[tuple[str, int], ...]


class KeepingListener(FileListener):
    def __init__(self, keeper: Keeper) -> None:
        self._keeper = keeper
        self._downloading: set[_Stack | None] = set()

    def connecting(self) -> None:
        self._downloading.add(_users_stack())

    def writing(self, path: str) -> None:
        self._keeper.before_writing(path, self._purpose())

    def creating(self, path: str) -> None:
        self._keeper.before_creating(path, self._purpose())

    def removing(self, path: str) -> None:
        self._keeper.before_removing(path)

    def moving(self, source: str, target: str) -> None:
        self._keeper.before_moving(source, target, self._purpose())

    def _purpose(self) -> Purpose:
        stack = _users_stack()
        return "cache" if stack is None else "download" if stack in self._downloading else "program"


def _users_stack() -> _Stack | None:
    """The user's lines that are running. None if a compiler or an import is at work within them."""
    stack: list[tuple[str, int]] = []
    for frame in callers.frames():
        if callers.owner_of(frame) is callers.Owner.USER:
            stack.append((frame.f_code.co_filename, frame.f_lineno))
        elif not stack and callers.is_compiling(frame):
            return None
    return tuple(stack)
