"""Reading a function's code, where running it would start a device."""

from __future__ import annotations

import inspect
from typing import Any, Callable


def mentions(function: Callable[..., Any], word: str) -> bool:
    """Whether the function's bytecode holds this name or string."""
    code = inspect.unwrap(function).__code__
    groups = [value for value in code.co_consts if isinstance(value, (tuple, frozenset))]
    return any(word in words for words in (code.co_names, code.co_consts, *groups))
