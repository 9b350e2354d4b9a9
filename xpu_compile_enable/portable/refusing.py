"""What happens at an operator that has no portable form."""

from __future__ import annotations

import os
import sysconfig
import traceback
from typing import Callable

_NOT_THE_USERS = (os.path.dirname(os.path.dirname(__file__)), sysconfig.get_path("stdlib"), "<")

# `check` adds one. It is told the operator, which then runs as stock, so that one run finds all.
listeners: list[Callable[[str], None]] = []


class NoPortableForm(NotImplementedError):
    """A formula raises this with only the condition, such as "in float64"."""

    def __init__(self, condition: str, message: str = "") -> None:
        super().__init__(message or f"there is no portable form {condition}")
        self.condition = condition


def refuse(operator: str, condition: str = "") -> None:
    """Raise the error, unless something listens."""
    subject = f"{operator} {condition}".strip()
    for listener in listeners:
        listener(subject)
    if not listeners:
        raise NoPortableForm(
            condition,
            f"{subject} has no portable form, so its bits could depend on the device.{_place()} "
            "`xpu-compile-enable check --portable` lists all such operators of a program.",
        ) from None


def _place() -> str:
    for frame in reversed(traceback.extract_stack()):
        if not (frame.filename.startswith(_NOT_THE_USERS) or "-packages" in frame.filename):
            return f" It was reached from {frame.filename}, line {frame.lineno}."
    return ""  # autograd's own thread; the traceback then shows the call of backward()
