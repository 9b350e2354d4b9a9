"""Probes a function by reading its bytecode, since calling the function could start a device."""

from __future__ import annotations

import inspect
from typing import Any, Callable

from .patch import Unsupported


def mentions(function: Callable[..., Any], word: str) -> bool:
    """Whether the function's bytecode holds this name or string."""
    code = getattr(inspect.unwrap(function), "__code__", None)
    if code is None:
        raise Unsupported(f"someone put {function!r} in the place of upstream's function")
    groups = [value for value in code.co_consts if isinstance(value, (tuple, frozenset))]
    return any(word in words for words in (code.co_names, code.co_consts, *groups))
