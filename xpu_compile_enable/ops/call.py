"""The first argument of every function that serves an operator."""

from __future__ import annotations

from typing import NamedTuple

from .._core.undo import Function


class Call(NamedTuple):
    route: str  # from the settings
    stock: Function  # the device's own kernel for the overload that the catalog names
    in_place: bool = False  # the function may then change its first input, and return that
