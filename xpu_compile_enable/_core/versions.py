"""Parses version strings, and defines ranges of versions."""

from __future__ import annotations

import functools
import sys

Minor = tuple[int, int]

OLDEST_SUPPORTED: Minor = (2, 4)
OLDEST_PORTABLE = (2, 9)  # the first that the portable mode supports
NEWEST_TESTED: Minor = (2, 16)


@functools.cache
def minor_of(version: str) -> Minor:
    """(2, 5) for "2.5.1+xpu", and also for a pre-release such as "2.5.0a0+git1234"."""
    from packaging.version import Version  # imported late, so that `status` runs without it

    try:
        parsed = Version(version.partition("+")[0])  # vendors put anything after the plus
    except ValueError:
        raise ValueError(f"cannot read the version {version!r}") from None
    return parsed.major, parsed.minor


def torch_minor() -> Minor:
    return minor_of(sys.modules["torch"].__version__)


def dotted(minor: Minor) -> str:
    return f"{minor[0]}.{minor[1]}"


class Span:
    """The versions from `since` up to `before`, which is not included."""

    def __init__(self, since: Minor = OLDEST_SUPPORTED, before: Minor | None = None) -> None:
        self.since, self.before = since, before

    def __contains__(self, minor: Minor) -> bool:
        return self.since <= minor and (self.before is None or minor < self.before)


ALWAYS = Span()
NEVER = Span(before=OLDEST_SUPPORTED)
