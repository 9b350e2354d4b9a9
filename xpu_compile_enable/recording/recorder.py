"""Turns each call of an operator into an event, and writes the events out in batches."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Callable

import torch
from torch import Tensor

from ..records import events, record
from ..records.events import Event, Site, Summary
from . import _torch_private, arguments, environment, memory
from .fingerprint import Fingerprint, fetch, fingerprint, is_dense
from .operators import Kind, Operator, describe
from .portability import ObstacleFinder
from .sites import IN_AN_IMPORT, Sites

_BATCH = 8192  # events and fingerprints that gather before one wait for the device fetches them


class Recorder:
    """Writes to `path` what `hooks.recording` shows it. `after_step` gets the count of steps."""

    def __init__(
        self,
        path: Path,
        *,
        after_step: Callable[[int], None] = lambda steps: None,
        find_obstacles: bool = False,
    ) -> None:
        self.is_open = True
        self.notes: list[str] = []
        self._path, self._after_step = path, after_step
        self._steps = self._count = self._unfetched = 0
        self._batch: list[Event] = []
        self._sites, self._origins = Sites(), memory.Origins()
        self._finder = ObstacleFinder(self._sites) if find_obstacles else None
        self._in_graph = False
        self._awaiting_node: Tensor | None = None

    def finish(self, *, stopped: bool = False) -> Summary:
        self.is_open = False
        with _unseen():
            self._flush()
        obstacles = list(self._finder.found) if self._finder else []
        circumstances = environment.describe()
        return Summary(self._count, self._steps, stopped, circumstances, obstacles, [*self.notes])

    def end_step(self, weights: list[Any]) -> None:
        self.add_values(events.WEIGHTS, weights)
        self._steps += 1
        self._after_step(self._steps)

    def add_values(self, name: str, values: list[Any], site: Site | None = None) -> None:
        """An event for tensors and numbers that are no operator's result."""
        with _unseen():
            tensors, plain = arguments.split(values)
            tensors = [part for tensor in tensors for part in arguments.unwrapped(tensor)]
            prints = [*map(fingerprint, tensors), arguments.checksum(plain)]
            shapes = arguments.shapes(tensors)
            self._add(name, site or self._sites.here(), 0, "", shapes, shapes, prints, prints)

    def call_operator(self, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        operator = describe(function)
        if self._awaiting_node is not None:
            self._keep_usual_formula()
        if self._finder:
            function = functools.partial(self._finder.call, function, operator.name)
        if operator.kind is Kind.ALLOCATES:
            return memory.allocate_zeroed(function, args, kwargs)
        if operator.kind is Kind.IGNORED:
            self._sites.passing()
            return function(*args, **kwargs)
        if self._in_graph:
            result = function(*args, **kwargs)
            self._defined_results(operator, result)
            return result
        if operator.kind is Kind.IMPORTS:
            self._add_import(args[0])
            return function(*args, **kwargs)
        return self._call_and_add(function, operator, args, kwargs)

    def call_graph(self, run: Callable[[], Any], graph: Any, boxed: list[Any]) -> Any:
        """One event for a whole compiled graph, which empties `boxed` as it runs."""
        if self._in_graph:
            return run()
        with _unseen():
            site, written = self._sites.here(), _torch_private.inputs_written_by(graph, boxed)
            tensors, plain = arguments.split(boxed)
            shapes, inputs = arguments.shapes(tensors), [*map(self._origins.identify, tensors)]
            devices = {torch.device("cpu"), *(tensor.device for tensor in tensors)}
            states = {device: arguments.default_random_state(device) for device in devices}
            del tensors  # the graph frees each input as soon as it can
        self._in_graph = True
        try:
            result = run()
        finally:
            self._in_graph = False
        with _unseen():
            state = sum(s for d, s in states.items() if s != arguments.default_random_state(d))
            results, _ = arguments.split([result, written])
            results = [tensor for tensor in results if not self._origins.is_scratch(tensor)]
            outputs, numbers = self._fingerprint_results(results), repr(plain)[1:-1]
            details = numbers, shapes, arguments.shapes(results), inputs, outputs
            self._add(events.COMPILED, site, state, *details)
        return result

    def _call_and_add(self, function: Any, operator: Operator, args: Any, kwargs: Any) -> Any:
        site, values = self._sites.here(), (*args, *kwargs.values())
        tensors, plain = arguments.split(values)
        shapes = arguments.shapes(tensors)
        computes = operator.kind is Kind.COMPUTES
        inputs = [*map(self._origins.identify, tensors)] if computes else []
        state = arguments.random_state(values, tensors) if operator.is_random else 0

        result = function(*args, **kwargs)

        results, numbers = arguments.split(self._defined_results(operator, result))
        if operator.written:
            written = arguments.written(operator, args, kwargs)
            results = list({id(tensor): tensor for tensor in written + results}.values())
            self._sites.wrote(written, tensors)
        if operator.has_another_formula:
            self._awaiting_node = result
        outputs: list[Fingerprint] = []
        if operator.kind is Kind.COMMUNICATES:
            self._origins.forget(tensors + results)
        elif computes and not arguments.is_still_copying(operator, values, tensors, results):
            outputs = self._fingerprint_results(results)
            if numbers:
                outputs.append(arguments.checksum(numbers))
        details = repr(plain)[1:-1], shapes, arguments.shapes(results), inputs, outputs
        self._add(operator.name, site, state, *details)
        return result

    def _add_import(self, tensor: Tensor) -> None:
        if tensor.numel():  # unpickling a worker's batch makes empty ones, whenever it arrives
            is_shared = is_dense(tensor) and not tensor.untyped_storage().resizable()
            self.add_values(events.SHARED_ARRAY if is_shared else events.NEW_TENSOR, [tensor])

    def _keep_usual_formula(self) -> None:
        """Run the last operator's backward unobserved, and record it as one event."""
        result, self._awaiting_node = self._awaiting_node, None
        node = result.grad_fn if result is not None else None
        if node is None:
            return
        hiding = contextlib.ExitStack()

        def hide(gradients: Any) -> None:
            hiding.enter_context(_torch_private.no_dispatch_modes())

        def show(results: Any, gradients: Any) -> None:
            hiding.close()
            if self.is_open:
                with _unseen():
                    site = self._sites.here()
                    given, made = arguments.split(gradients)[0], arguments.split(results)[0]
                    inputs = [*map(self._origins.identify, given)]
                    details = arguments.shapes(given), arguments.shapes(made), inputs
                    self._add(site.backward, site, 0, "", *details, self._fingerprint_results(made))

        node.register_prehook(hide)
        node.register_hook(show)

    def _defined_results(self, operator: Operator, result: Any) -> Any:
        results = result if isinstance(result, (tuple, list)) else (result,)
        if operator.defined_results is None:
            return results
        scratch, _ = arguments.split(results[operator.defined_results :])
        self._origins.note_scratch(self._count, scratch)
        return results[: operator.defined_results]

    def _fingerprint_results(self, results: list[Tensor]) -> list[Fingerprint]:
        self._origins.note_results(self._count, results)
        return [*map(fingerprint, results)]

    def _add(self, name: str, site: Site, *details: Any) -> None:
        if site is IN_AN_IMPORT:
            return
        event = Event(self._steps, name, site, *environment.determinism(), *details)
        self._batch.append(event)
        self._count += 1
        self._unfetched += 1 + len(event.outputs)
        if self._unfetched >= _BATCH:
            self._flush()

    def _flush(self) -> None:
        batch, self._batch, self._unfetched = self._batch, [], 0
        fetch(prints for event in batch for prints in (event.inputs, event.outputs))
        record.append_events(self._path, batch)


@contextlib.contextmanager
def _unseen() -> Iterator[None]:
    """For the recorder's own operators, where it is not inside the mode's call already."""
    with _torch_private.no_dispatch_modes(), _torch_private.no_torch_function(), torch.no_grad():
        yield
