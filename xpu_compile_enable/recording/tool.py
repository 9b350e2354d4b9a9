"""Sets a process up for `check`. This loads no torch."""

from __future__ import annotations

import functools
from pathlib import Path
from typing import Any

from ..hooks.wrapping import after_import
from ..launch.mailbox import Request
from ..portable import refusing
from ..records.events import NOT_PORTABLE
from . import saves
from .clues import draws, files, generators, log
from .observer import Observer
from .watch import ObserverFactory


def start_check(request: Request) -> ObserverFactory:
    options = request.options
    log.start(Path(request.folder))
    generators.watch()
    draws.watch()
    saves.watch()
    refusing.listeners.append(_note_refusal)
    files.watch(written_since=options["files_since"])
    after_import("torch", lambda torch: _on_torch(options))
    return functools.partial(_observer, options)


def _note_refusal(operator: str) -> None:
    where = log.place(in_imports=True) or log.Place()
    if log.is_wanted(f"{NOT_PORTABLE} {operator}", where, most=1):
        log.note(NOT_PORTABLE, where, operator)


def _on_torch(options: dict[str, Any]) -> None:
    from . import endings, handovers
    from .clues import loaders

    endings.watch_exit()
    loaders.watch(batches=not options["weights_only"])
    if not options["weights_only"]:
        handovers.watch()


def _observer(options: dict[str, Any], path: Path) -> Observer:
    from .journal import Journal
    from .recorder import Recorder

    if options["weights_only"]:
        return Journal(path)
    return Recorder(path, fill=options["fill"], find_obstacles=options["find_obstacles"])
