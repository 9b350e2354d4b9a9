"""The routes that have been settled. `status` reads this, so it imports no torch."""

from __future__ import annotations

from collections.abc import Hashable
from typing import NamedTuple


class Choice(NamedTuple):
    route: str  # "triton" or "torch"
    reason: str


settled: dict[Hashable, Choice] = {}  # by primitive, device and variant; never overwritten
fallbacks: dict[str, None] = {}  # an ordered set of the warnings that Triton cannot serve
taken: set[Choice] = set()  # `verify` clears this, to see what served an operator


def describe_fallbacks() -> str:
    return "; ".join(fallbacks)
