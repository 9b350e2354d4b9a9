"""Records each save for `check`. This loads no torch."""

from __future__ import annotations

from typing import Any

from ..records import events
from . import observer, saving
from .clues import log


def watch() -> None:
    saving.listen(_record)


def _record(save: saving.Save) -> None:
    if not log.is_open() or (where := log.place()) is None:
        return
    from ..results.fields import fields_of

    log.deliver(save.kind, where, save.path, fields_of(save.saved, save.bookkeeping, _fingerprint))
    if save.kind != events.SAVED_NUMPY and (current := observer.current()):
        current.add_saved(save.kind, save.saved, with_numbers=not save.bookkeeping.by_a_library)


def _fingerprint(tensors: list[Any]) -> list[int]:
    from .training import fingerprints_now

    return fingerprints_now(tensors)
