"""Records each optimizer step of one thread, and writes the events out in batches."""

from __future__ import annotations

import contextlib
import threading
import weakref
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ..records import events, writing
from ..records.events import Event, Site, Summary
from . import _torch_private, arguments, endings, environment, hooks, memory, training
from .clues import generators
from .fingerprint import fetch
from .observer import Observer
from .sites import IN_AN_IMPORT, Sites

_BATCH = 8192  # events and fingerprints that gather before one wait for the device fetches them


class Journal(Observer):
    """All that `--weights` records. `Recorder` adds the operators."""

    sees_operators = False

    def __init__(self, path: Path) -> None:
        self.path = path
        self.steps = self.count = 0
        self.sites, self.origins = Sites(endings.remember_model), memory.Origins()
        self._batch: list[Event] = []
        self._unfetched = 0
        self._lock = threading.RLock()  # another thread reports for this one at the program's end
        self._devices: set[str] = set()
        # What each optimizer's coming step started from, or None between two steps.
        self._states: weakref.WeakKeyDictionary[Any, list[Any] | None] = weakref.WeakKeyDictionary()

    def begin_step(self, optimizer: Any, loss_scale: Tensor | None) -> None:
        if self._states.get(optimizer) is None:  # a skipped step has changed the scale since
            is_first = optimizer not in self._states
            with unobserved():
                state = training.state_before_step(optimizer, loss_scale, is_first=is_first)
            self._states[optimizer] = state
            if is_first:
                endings.remember(training.weights_of(optimizer))

    def end_step(self, optimizer: Any) -> None:
        generators.note_those_used()
        state, self._states[optimizer] = self._states.get(optimizer) or [], None
        with unobserved():
            self._add_weights(events.WEIGHTS, training.weights_of(optimizer), state)
        self.steps += 1

    def end_program(self) -> None:
        with unobserved():
            if weights := endings.weights_at_exit(of_optimizers_only=not self.sees_operators):
                self._add_weights(events.AT_EXIT, weights, [])

    def report(self) -> dict[str, Any]:
        with unobserved(), self._lock:
            self._flush()
            size = self.path.stat().st_size if self.count else 0
            return {"summary": self._summary()._asdict(), "size": size}

    def add(self, name: str, site: Site, *details: Any, **more: Any) -> None:
        """Add an event. `details` and `more` are its fields from `random_state` on."""
        if site is IN_AN_IMPORT:
            return
        event = Event(self.steps, name, site, *environment.determinism(), *details, **more)
        with self._lock:
            self._batch.append(event)
            self.count += 1
            self.has_seen_work = True
            self._unfetched += 1 + len(event.outputs)
            if self._unfetched >= _BATCH:
                self._flush()

    def _add_weights(self, name: str, weights: list[Tensor], state: list[Any]) -> None:
        site, prints = self.sites.here(), training.fingerprints_of_weights(weights)
        if not self.sees_operators:
            devices = "".join(sorted({f" on {each.device.type}" for each in weights}))
            shapes = f"{len(weights)} tensors{devices}" if name == events.WEIGHTS else ""
            self.add(
                name, site, 0, "", shapes, shapes, [], prints, flags=events.DIGESTED, state=state
            )
            return
        shapes = arguments.shapes(weights) if name == events.WEIGHTS else ""
        writers = [*map(self.origins.writer, weights)]
        self.add(name, site, 0, "", shapes, shapes, [], prints, writers, state=state)

    def _summary(self) -> Summary:
        circumstances = {**environment.describe(), "computed on": ", ".join(sorted(self._devices))}
        notes = [*hooks.notes] if self.sees_operators else []
        notes += environment.notes()
        return Summary(
            self.count, self.steps, False, circumstances, [], notes, environment.packages()
        )

    def _flush(self) -> None:
        batch, self._batch, self._unfetched = self._batch, [], 0
        if not batch:
            return
        fetch(prints for event in batch for prints in (event.inputs, event.outputs, event.state))
        for event in batch:
            if event.flags & events.DIGESTED:
                event.outputs[:] = [events.digest(event.outputs)]
        shapes = "".join({event.output_shapes for event in batch})
        self._devices.update(name for name in ("cpu", "cuda", "xpu") if f" on {name}" in shapes)
        writing.append_rows(self.path, batch)


@contextlib.contextmanager
def unobserved() -> Iterator[None]:
    """For an observer's own operators, where it is not inside the dispatch mode's call already."""
    with _torch_private.no_dispatch_modes(), _torch_private.no_torch_function(), torch.no_grad():
        yield
