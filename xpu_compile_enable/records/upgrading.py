"""Converts what an earlier release stored to today's form. No other module knows of versions."""

from __future__ import annotations

from typing import Any, NamedTuple

from . import events
from .events import Event

VERSION = 3
VERSIONS = (1, 2, 3)


class Scope(NamedTuple):
    """What a record can vouch for. The defaults are today's."""

    # Without this, it holds only the operators and steps of each rank's main thread, and does not
    # say which event wrote an input.
    has_whole_program: bool = True
    has_results: bool = True

    @property
    def caveat(self) -> str:
        if not self.has_whole_program:
            return (
                "The saved record is of version 1, so threads, further processes, saved files and "
                "the parameters at exit were not compared. Save it again to include them."
            )
        if not self.has_results:
            return (
                "The saved record is of version 2, so saved labels and what NumPy saves were not "
                "compared, nor under --weights any buffer, further model or saved file. Save it "
                "again to include them."
            )
        return ""


def scope_of(version: int) -> Scope:
    return Scope(has_whole_program=version >= 2, has_results=version >= 3)


def event_row(row: Any, version: int) -> Any:
    """The stored fields of an event, with those that came later."""
    return [*row, [], [], 0, [], []] if version == 1 else row


def event(found: Event, version: int) -> Event:
    if version == 1 and found.operator == events.WEIGHTS:  # it ended in a checksum of no numbers
        return found._replace(inputs=[], outputs=found.outputs[:-1])
    return found
