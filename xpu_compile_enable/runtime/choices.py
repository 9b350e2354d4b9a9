"""The routes that have been settled. `status` reads this, so it imports no torch."""

from __future__ import annotations

from collections.abc import Hashable
from typing import NamedTuple


class Choice(NamedTuple):
    route: str  # "triton" or "torch"
    reason: str


settled: dict[Hashable, Choice] = {}  # by primitive, device and variant. An entry never changes
fallbacks: dict[str, None] = {}  # the warning for each place where Triton was due and cannot serve
taken: set[Choice] = set()  # `verify` clears this, to see what served an operator


def describe_fallbacks() -> str:
    return "; ".join(fallbacks)
