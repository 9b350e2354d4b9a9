"""Records each optimizer step of one thread, and writes the events out in batches."""

from __future__ import annotations

import threading
import weakref
from pathlib import Path
from typing import Any

from torch import Tensor

from ..records import events, writing
from ..records.events import Event, Site, Summary
from . import arguments, dispatch, endings, environment, memory, training
from .clues import generators, log
from .fingerprint import fetch, unobserved
from .observer import Observer
from .sites import IN_AN_IMPORT, Sites

_BATCH = 8192  # events and fingerprints that gather before one wait for the device fetches them
_ALL_NAN = "These weights are all NaN, so their agreement says little: {}{}."


class Journal(Observer):
    """All that `--weights` records. `Recorder` adds the operators."""

    sees_operators = False

    def __init__(self, path: Path) -> None:
        self.path = path
        self.steps = self.count = 0
        self.sites, self.origins = Sites(endings.remember_model), memory.Origins(path.parent)
        self._batch: list[Event] = []
        self._unfetched = 0
        self._lock = threading.RLock()  # another thread reports for this one at the program's end
        self._devices: set[str] = set()
        self._notes: dict[str, None] = {}  # a set that keeps its order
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
                if endings.models:
                    endings.models.hold()

    def end_step(self, optimizer: Any) -> None:
        generators.note_those_used()
        state, self._states[optimizer] = self._states.get(optimizer) or [], None
        with unobserved():
            self._add_weights(events.WEIGHTS, training.weights_of(optimizer), state)
        self.steps += 1

    def position(self) -> tuple[str, int, int]:
        return self.path.name, self.steps, self.count

    def stop(self) -> None:
        generators.note_those_never_seeded()
        self._deliver_models()

    def end_program(self) -> None:
        self._deliver_models()
        with unobserved():
            if weights := endings.weights_at_exit(of_optimizers_only=not self.sees_operators):
                self._add_weights(events.AT_EXIT, weights, [])

    def report(self) -> dict[str, Any]:
        with unobserved(), self._lock:
            self._flush()
            size = self.path.stat().st_size if self.count else 0
            return {"summary": self._summary()._asdict(), "size": size}

    def add(
        self, name: str, site: Site, *, random_state: int = 0, numbers: str = "", **fields: Any
    ) -> None:
        """Add an event with these fields."""
        if site is IN_AN_IMPORT:
            return
        event = Event(
            self.steps, name, site, *environment.determinism(), random_state, numbers, **fields
        )
        with self._lock:
            self._batch.append(event)
            self.count += 1
            self.has_seen_work = True
            self._unfetched += 1 + len(event.outputs)
            if self._unfetched >= _BATCH:
                self._flush()

    def _add_weights(self, name: str, weights: list[Tensor], state: list[Any]) -> None:
        site, prints = self.sites.here(), training.fingerprints_of_weights(weights)
        more: dict[str, Any] = {"flags": events.DIGESTED}
        shapes = f"{len(weights)} tensors" + "".join(
            sorted({f" on {w.device.type}" for w in weights})
        )
        if self.sees_operators:
            more, shapes = (
                {"writers": [*map(self.origins.writer, weights)]},
                arguments.shapes(weights),
            )
        shapes = shapes if name == events.WEIGHTS else ""
        self.add(
            name,
            site,
            input_shapes=shapes,
            output_shapes=shapes,
            inputs=[],
            outputs=prints,
            state=state,
            **more,
        )

    def _deliver_models(self) -> None:
        if endings.models:
            with unobserved():
                fields, all_nan = endings.models.snapshot()
            log.deliver(events.MODELS, log.Place(), "", fields)
            if all_nan:
                self._notes[
                    _ALL_NAN.format(", ".join(all_nan[:3]), ", ..." * (len(all_nan) > 3))
                ] = None

    def _summary(self) -> Summary:
        circumstances = {**environment.describe(), "computed on": ", ".join(sorted(self._devices))}
        notes = [*dispatch.notes] if self.sees_operators else []
        notes += [*environment.notes(), *self._notes]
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
