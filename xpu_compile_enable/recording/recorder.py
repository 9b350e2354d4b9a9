"""Turns each call of an operator into an event."""

from __future__ import annotations

import functools
from pathlib import Path
from typing import Any, Callable

import torch
from torch import Tensor

from ..records import events
from ..records.events import Site, Summary
from . import _torch_private, arguments, formulas, handovers, unwritten
from .fingerprint import Fingerprint, fingerprint, fingerprints, fingerprints_to_fetch, is_dense
from .journal import Journal, unobserved
from .observer import Observer
from .operators import Kind, Operator, describe
from .portability import ObstacleFinder

# A gather's source is fingerprinted only up to this many elements, as it may be a whole data set.
_SMALL_SOURCE = 2**14
_UNWRITTEN_TO_NUMPY = (
    "The memory allocated at {}:{} went to NumPy while a part of it seemed unwritten. "
    "If NumPy reads that part, the results can differ unseen."
)


class Recorder(Journal):
    """`fill` is 0 or 1, and picks the value that new memory gets."""

    sees_operators = True

    def __init__(self, path: Path, *, fill: int = 0, find_obstacles: bool = False) -> None:
        super().__init__(path)
        self._fill = fill
        self._finder = ObstacleFinder(self.sites) if find_obstacles else None
        self._in_graph = False
        self._awaiting_node: Tensor | None = None
        self._notes: dict[str, None] = {}  # a set that keeps its order

    def call_operator(self, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        operator = describe(function)
        if self._awaiting_node is not None:
            self._keep_usual_formula()
        if self._finder:
            function = functools.partial(self._finder.call, function, operator.name)
        if operator.kind is Kind.ALLOCATES:
            return unwritten.allocate(function, args, kwargs, self._fill, self.sites.here)
        if operator.kind is Kind.IGNORED:
            self.sites.passing()
            if (method := handovers.take()) and not self._in_graph:
                self._add_handover(method, args[0])
            return function(*args, **kwargs)
        if self._in_graph:
            result = function(*args, **kwargs)
            self._defined_results(operator, result)
            return result
        if operator.kind is Kind.IMPORTS:
            self._add_import(args[0])
            return function(*args, **kwargs)
        return self._call_and_add(function, operator, args, kwargs)

    def call_on_subclass(self, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        """A subclass may compute anything for any operator, so even a view's result counts."""
        operator = describe(function)
        if self._in_graph or operator.kind is Kind.ALLOCATES or function.namespace == "prim":
            return function(*args, **kwargs)
        computing = operator._replace(kind=Kind.COMPUTES, gathers=False, only_moves=False)
        return self._call_and_add(function, computing, args, kwargs, events.ON_SUBCLASS)

    def call_graph(self, run: Callable[[], Any], graph: Any, boxed: list[Any]) -> Any:
        if self._in_graph:
            return run()
        with unobserved():
            site, written = self.sites.here(), _torch_private.inputs_written_by(graph, boxed)
            tensors, plain = arguments.split(boxed)
            shapes, (inputs, writers, allocation) = arguments.shapes(tensors), self._read(tensors)
            devices = {torch.device("cpu"), *(tensor.device for tensor in tensors)}
            states = {g: arguments.state_of(g) for g in map(arguments.default_generator, devices)}
            del tensors  # the graph frees each input as soon as it can
        self._in_graph = True
        try:
            result = run()
        finally:
            self._in_graph = False
        with unobserved():
            drawn = {g: state for g, state in states.items() if state != arguments.state_of(g)}
            results, _ = arguments.split([result, written])
            results = [tensor for tensor in results if not self.origins.is_scratch(tensor)]
            unwritten.note_written(results)
            keeps = self.origins.note_results(self.count, results)
            self.add(
                events.COMPILED,
                site,
                sum(drawn.values()),
                repr(plain)[1:-1],
                shapes,
                arguments.shapes(results),
                inputs,
                fingerprints(results),
                writers,
                keeps,
                allocation=allocation.site[:2] if allocation else (),
                state=sorted(generator.initial_seed() for generator in drawn if generator),
            )
        return result

    def add_values(
        self, name: str, tensors: list[Tensor], plain: Any, site: Site | None = None, **more: Any
    ) -> None:
        """An event for tensors and plain values that are no operator's result."""
        with unobserved():
            tensors = [part for tensor in tensors for part in arguments.unwrapped(tensor)]
            prints = [*fingerprints(tensors), arguments.checksum(plain)]
            shapes, writers = arguments.shapes(tensors), [*map(self.origins.writer, tensors)]
            if allocation := next(filter(None, map(unwritten.within, tensors)), None):
                more["allocation"] = allocation.site[:2]
            site = site or self.sites.here()
            self.add(name, site, 0, "", shapes, shapes, prints, prints, writers, **more)

    def in_loader_worker(self) -> Observer:
        return _Filler(self._fill)

    def _summary(self) -> Summary:
        summary, obstacles = super()._summary(), [*self._finder.found] if self._finder else []
        return summary._replace(obstacles=obstacles, notes=[*summary.notes, *self._notes])

    def _call_and_add(
        self, function: Any, operator: Operator, args: Any, kwargs: Any, flags: int = 0
    ) -> Any:
        site, values = self.sites.here(), (*args, *kwargs.values())
        tensors, plain = arguments.split(values)
        shapes = arguments.shapes(tensors)
        generator = arguments.generator_of(values, tensors) if operator.is_random else None
        random_state = arguments.state_of(generator)
        computes = operator.kind is Kind.COMPUTES
        picks = operator.gathers and tensors[0].numel() > _SMALL_SOURCE
        unread = arguments.overwritten(operator, args, kwargs) if operator.overwritten else []
        inputs, writers, allocation = self._read(tensors[picks:] if computes else [], unread)
        # `empty * 0` gives the same for both fills, but not for a NaN that real memory may hold.
        is_garbage = bool(allocation and operator.is_pointwise) and any(
            unwritten.is_all_unwritten(tensor)
            for tensor in tensors
            if not any(tensor is each for each in unread)
        )
        if allocation and unwritten.is_a_librarys_dummy(allocation):
            flags |= events.ON_DUMMY

        result = function(*args, **kwargs)

        results, numbers = arguments.split(self._defined_results(operator, result))
        if operator.written:
            written = arguments.written(operator, args, kwargs)
            results = list({id(tensor): tensor for tensor in written + results}.values())
            self.sites.wrote(written, tensors)
        if operator.has_another_formula:
            self._awaiting_node = result

        outputs: list[Fingerprint] = []
        if not computes:
            communicates = operator.kind is Kind.COMMUNICATES
            keeps = self.origins.note_access(self.count, tensors + results, may_write=communicates)
            if communicates:
                unwritten.note_written(tensors + results)
        else:
            if picks:
                writers.insert(0, self.origins.writer(tensors[0]))
                allocation = allocation or unwritten.may_be_within(tensors[0])
            unwritten.note_written(results, allocation if operator.only_moves else None)
            keeps = self.origins.note_results(self.count, results)
            if arguments.is_still_copying(operator, values, tensors, results):
                keeps += writers
            else:
                outputs = fingerprints_to_fetch(results)
                outputs += [arguments.checksum(numbers)] if numbers else []
                outputs += [self._fill] if is_garbage else []
            if picks:  # what was picked stands for the source
                is_whole = not (allocation and unwritten.within(results[0]))
                inputs.insert(0, outputs[0] if is_whole else events.UNWRITTEN)
                allocation, flags = None if is_whole else allocation, flags | events.GATHERS
        self.add(
            operator.name,
            site,
            random_state,
            repr(plain)[1:-1],
            shapes,
            arguments.shapes(results),
            inputs,
            outputs,
            writers,
            keeps,
            flags | (events.ONLY_MOVES if operator.only_moves else 0),
            allocation.site[:2] if allocation else (),
            (generator.initial_seed(),) if generator else (),
        )
        return result

    def _read(
        self, tensors: list[Tensor], unread: list[Tensor] | tuple[()] = ()
    ) -> tuple[list[Fingerprint], list[int], unwritten.Allocation | None]:
        """What identifies each input, who wrote it, and any unwritten memory among them."""
        inputs: list[Fingerprint] = []
        writers, found = [], None
        skipped = [*map(id, unread)]
        for tensor in tensors:
            identity: Fingerprint
            if skipped and id(tensor) in skipped:
                skipped.remove(id(tensor))  # once, since `out` may be an input as well
                identity, writer = events.OVERWRITTEN, events.NO_WRITER
            elif allocation := unwritten.within(tensor):
                identity, writer = events.UNWRITTEN, self.origins.writer(tensor)
                found = found or allocation
            else:
                identity, writer = self.origins.identify(tensor)
            inputs.append(identity)
            writers.append(writer)
        return inputs, writers, found

    def _add_import(self, tensor: Tensor) -> None:
        if tensor.numel():  # unpickling a worker's batch makes empty ones, whenever it arrives
            is_shared = is_dense(tensor) and not tensor.untyped_storage().resizable()
            name = events.SHARED_ARRAY if is_shared else events.NEW_TENSOR
            site, shapes = self.sites.here(), arguments.shapes([tensor])
            prints = [fingerprint(tensor), arguments.checksum([])]
            self.origins.note_results(self.count, [tensor])
            self.add(name, site, 0, "", shapes, shapes, prints, prints)

    def _add_handover(self, method: str, tensor: Tensor) -> None:
        """A list is made of every value. An array only shares the memory, perhaps to write it."""
        if method == "tolist":
            self._call_and_add(torch.clone, Operator(events.LISTED), (tensor,), {})
        elif allocation := unwritten.left_over_within(tensor):
            self._notes[_UNWRITTEN_TO_NUMPY.format(*allocation.site[:2])] = None

    def _keep_usual_formula(self) -> None:
        """Run the last operator's backward unobserved, and record it as one event."""
        result, self._awaiting_node = self._awaiting_node, None
        node = result.grad_fn if result is not None else None
        if node is None:
            return
        forward = self.count - 1  # it stands for the saved tensors, which the hooks are not shown

        def add_backward(results: Any, gradients: Any) -> None:
            if self.is_open:
                with unobserved():
                    site = self.sites.here()
                    given, made = arguments.split(gradients)[0], arguments.split(results)[0]
                    inputs, writers, _ = self._read(given)
                    self.origins.note_results(self.count, made)
                    details = arguments.shapes(given), arguments.shapes(made), inputs
                    outputs = fingerprints(made)
                    self.add(site.backward, site, 0, "", *details, outputs, writers, [forward])

        formulas.run_unobserved(node, add_backward)

    def _defined_results(self, operator: Operator, result: Any) -> Any:
        results = result if isinstance(result, (tuple, list)) else (result,)
        if operator.defined_results is None:
            return results
        scratch, _ = arguments.split(results[operator.defined_results :])
        self.origins.note_scratch(self.count, scratch)
        return results[: operator.defined_results]


class _Filler(Observer):
    """A loader's worker is compared by its batches, in which unwritten memory has to show too."""

    def __init__(self, fill: int) -> None:
        self._fill = fill

    def call_operator(self, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if describe(function).kind is Kind.ALLOCATES:
            return unwritten.allocate(function, args, kwargs, self._fill, Site)
        return function(*args, **kwargs)
