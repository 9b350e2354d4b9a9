"""The first argument of every function that serves an operator."""

from __future__ import annotations

from typing import NamedTuple

from .._core.undo import Function


class Call(NamedTuple):
    route: str  # from the settings
    stock: Function  # the device's own kernel for the overload that the catalog names
    in_place: bool = False  # the result then goes to the first input
    shares_memory: bool = False  # in an in-place call: the first input may overlap another input

    @property
    def may_write_input(self) -> bool:
        """Whether the function may build its result in the first input, and return that input."""
        return self.in_place and not self.shares_memory
