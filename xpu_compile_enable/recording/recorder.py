"""Turns each call of an operator into an event."""

from __future__ import annotations

import contextlib
import functools
import numbers
import os
import time
from pathlib import Path
from typing import Any, Callable

import torch
from torch import Tensor

from ..records import events
from ..records.events import Site, Summary
from ..results import contents
from . import _torch_private, arguments, formulas, handovers, rows, sites, unwritten
from .clues import log
from .fingerprint import (
    Fingerprint,
    as_tensor,
    fingerprint,
    fingerprints,
    fingerprints_to_fetch,
    is_dense,
    unobserved,
)
from .journal import Journal
from .observer import Observer
from .operators import Role, Traits, describe
from .portability import ObstacleFinder

# A gather's source is fingerprinted only up to this many elements, as it may be a whole data set.
_SMALL_SOURCE = 2**14
_A_DAY = 24 * 3600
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

    def call_operator(self, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        operator = describe(function)
        if self._awaiting_node is not None:
            self._keep_usual_formula()
        if self._finder:
            function = functools.partial(self._finder.call, function, operator.name)
        if operator.role is Role.ALLOCATES:
            return unwritten.allocate(function, args, kwargs, self._fill, self.sites.here)
        if operator.role is Role.IGNORED:
            self.sites.passing()
            if (method := handovers.take()) and not self._in_graph:
                self._add_handover(method, args[0])
            return function(*args, **kwargs)
        if self._in_graph:
            result = function(*args, **kwargs)
            self._defined_results(operator, args, result)
            return result
        if operator.role is Role.IMPORTS:
            self._add_import(args[0])
            return function(*args, **kwargs)
        if operator.scatters and rows.writes_few(operator, arguments.split(args)[0]):
            return self._write_rows(function, operator, args, kwargs)
        return self._call_and_add(function, operator, args, kwargs)

    def call_on_subclass(self, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        """Record the call, even a view's, since a subclass may compute anything for it."""
        operator = describe(function)
        if self._in_graph or operator.role is Role.ALLOCATES or function.namespace == "prim":
            return function(*args, **kwargs)
        computing = operator._replace(role=Role.COMPUTES, gathers=False, only_moves=False)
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
                random_state=sum(drawn.values()),
                numbers=repr(plain)[1:-1],
                input_shapes=shapes,
                output_shapes=arguments.shapes(results),
                inputs=inputs,
                outputs=fingerprints(results),
                writers=writers,
                keeps=keeps,
                allocation=allocation.site[:2] if allocation else (),
                state=sorted(generator.initial_seed() for generator in drawn if generator),
            )
        return result

    def add_values(
        self, name: str, tensors: list[Tensor], plain: Any, site: Site | None = None
    ) -> None:
        """Add an event for tensors and plain values that are no operator's result."""
        with unobserved():
            tensors = [part for tensor in tensors for part in arguments.unwrapped(tensor)]
            prints = [*fingerprints(tensors), arguments.checksum(plain)]
            shapes = arguments.shapes(tensors)
            allocation = next(filter(None, map(unwritten.within, tensors)), None)
            self.add(
                name,
                site or self.sites.here(),
                input_shapes=shapes,
                output_shapes=shapes,
                inputs=prints,
                outputs=prints,
                writers=[*map(self.origins.writer, tensors)],
                allocation=allocation.site[:2] if allocation else (),
            )

    def add_saved(self, kind: str, saved: Any, *, with_numbers: bool) -> None:
        """Add an event that links what was saved to the operators that made it."""
        with unobserved():
            leaves = [leaf for _, leaf in contents.leaves(saved)]
            tensors = [as_tensor(leaf) for leaf in leaves if contents.is_array(leaf)]
        plain = [contents.as_text(leaf) for leaf in leaves if with_numbers and _is_a_measure(leaf)]
        self.add_values(kind, tensors, plain)

    def add_batch(self, batch: Any, number: int) -> None:
        with unobserved():
            tensors = [leaf for _, leaf in contents.leaves(batch) if torch.is_tensor(leaf)]
            unknown = [each for each in tensors if self.origins.writer(each) == events.NO_WRITER]
            self.origins.note_access(events.writer_for_batch(number), unknown, may_write=True)

    def in_loader_worker(self) -> Observer:
        return _Filler(self._fill)

    def _summary(self) -> Summary:
        summary, obstacles = super()._summary(), [*self._finder.found] if self._finder else []
        return summary._replace(obstacles=obstacles)

    def _call_and_add(
        self, function: Any, operator: Traits, args: Any, kwargs: Any, flags: int = 0
    ) -> Any:
        site, values = self.sites.here(), (*args, *kwargs.values())
        tensors, plain = arguments.split(values)
        shapes = arguments.shapes(tensors)
        generator = arguments.generator_of(values, tensors) if operator.is_random else None
        random_state = arguments.state_of(generator)
        computes = operator.role is Role.COMPUTES
        picks = operator.gathers and tensors[0].numel() > _SMALL_SOURCE
        unread = arguments.overwritten(operator, args, kwargs) if operator.overwritten else []
        self.origins.has_met_an_earlier_run = False
        inputs, writers, allocation = self._read(tensors[picks:] if computes else [], unread)
        if self.origins.has_met_an_earlier_run:
            flags |= events.CARRIED_OVER
        if self.sites.is_recomputing:
            flags |= events.RECOMPUTED
        # `empty * 0` gives the same for both fills, but not for a NaN that real memory may hold.
        is_garbage = bool(allocation and operator.is_pointwise) and any(
            unwritten.is_all_unwritten(tensor)
            for tensor in tensors
            if not any(tensor is each for each in unread)
        )
        if allocation and unwritten.is_a_librarys_dummy(allocation):
            flags |= events.ON_DUMMY

        result = function(*args, **kwargs)

        if generator and sites.is_in_eval_mode() and arguments.state_of(generator) != random_state:
            flags |= events.IN_EVAL_MODE
        results, scalars = arguments.split(self._defined_results(operator, args, result))
        if operator.written:
            written = arguments.written(operator, args, kwargs)
            results = list({id(tensor): tensor for tensor in written + results}.values())
            self.sites.wrote(written, tensors)
        if operator.has_another_formula:
            self._awaiting_node = result

        outputs: list[Fingerprint] = []
        if not computes:
            communicates = operator.role is Role.COMMUNICATES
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
                outputs += [arguments.checksum(scalars)] if scalars else []
                outputs += [self._fill] if is_garbage else []
            if picks:  # what was picked stands for the source
                is_whole = not (allocation and unwritten.within(results[0]))
                inputs.insert(0, outputs[0] if is_whole else events.UNWRITTEN)
                allocation, flags = None if is_whole else allocation, flags | events.GATHERS
        self.add(
            operator.name,
            site,
            random_state=random_state,
            numbers=repr(plain)[1:-1],
            input_shapes=shapes,
            output_shapes=arguments.shapes(results),
            inputs=inputs,
            outputs=outputs,
            writers=writers,
            keeps=keeps,
            flags=flags | events.ONLY_MOVES * operator.only_moves,
            allocation=allocation.site[:2] if allocation else (),
            state=(generator.initial_seed(),) if generator else (),
        )
        return result

    def _write_rows(self, function: Any, operator: Traits, args: Any, kwargs: Any) -> Any:
        """Call and add an operator that writes a few rows, at a cost in proportion to those."""
        site = self.sites.here()
        (target, *others), plain = arguments.split((*args, *kwargs.values()))
        inputs, writers, allocation = self._read(others)
        before: Fingerprint = events.OVERWRITTEN
        adds = not operator.only_moves or any(value is True for value in plain)  # `accumulate`
        if adds:
            with contextlib.suppress(IndexError, RuntimeError):  # the call itself raises better
                part = rows.part_written(operator, args)
                left_over = unwritten.within_part(part, target)
                before = events.UNWRITTEN if left_over else fingerprint(part)
                allocation = allocation or left_over

        result = function(*args, **kwargs)

        self.sites.wrote([target], [target, *others])
        writers.insert(0, self.origins.writer(target))
        unwritten.note_written([target], allocation or unwritten.may_be_within(target))
        self.add(
            operator.name,
            site,
            numbers=repr(plain)[1:-1],
            input_shapes=arguments.shapes([target, *others]),
            output_shapes=arguments.shapes([target]),
            inputs=[before, *inputs],
            outputs=fingerprints_to_fetch([rows.part_written(operator, args)]),
            writers=writers,
            keeps=self.origins.note_results(self.count, [target], in_part=True),
            flags=events.SCATTERS | events.ONLY_MOVES * (not adds),
            allocation=allocation.site[:2] if allocation else (),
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
            self.add(
                name, site, input_shapes=shapes, output_shapes=shapes, inputs=prints, outputs=prints
            )

    def _add_handover(self, method: str, tensor: Tensor) -> None:
        """Record `tolist()`, which reads every value, or `numpy()`, which shares the memory."""
        if method == "tolist":
            self._call_and_add(torch.clone, Traits(events.LISTED), (tensor,), {})
            return
        writer = self.origins.writer(tensor)
        if writer > events.NO_WRITER and (where := log.place()) and log.is_wanted("array", where):
            log.note("array", where, writer=writer)
        if allocation := unwritten.left_over_within(tensor):
            file, line = allocation.site[:2]
            self._notes[
                _UNWRITTEN_TO_NUMPY.format(file.removeprefix(os.getcwd() + os.sep), line)
            ] = None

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
                    self.add(
                        site.backward,
                        site,
                        input_shapes=arguments.shapes(given),
                        output_shapes=arguments.shapes(made),
                        inputs=inputs,
                        outputs=fingerprints(made),
                        writers=writers,
                        keeps=[forward],
                    )

        formulas.run_unobserved(node, add_backward)

    def _defined_results(self, operator: Traits, args: Any, result: Any) -> Any:
        """The results, without those that may hold unwritten memory."""
        results = result if isinstance(result, (tuple, list)) else (result,)
        if operator.output_mask is not None and operator.output_mask < len(args) and args[0].is_xpu:
            # Intel's kernels may allocate a gradient that nobody asked for, and leave it unwritten.
            pairs = [*zip(results, args[operator.output_mask])]
            unwanted, _ = arguments.split(each for each, is_wanted in pairs if not is_wanted)
            self.origins.note_scratch(self.count, unwanted)
            return [each for each, is_wanted in pairs if is_wanted]
        if operator.defined_results is None:
            return results
        scratch, _ = arguments.split(results[operator.defined_results :])
        self.origins.note_scratch(self.count, scratch)
        return results[: operator.defined_results]


def _is_a_measure(leaf: Any) -> bool:
    """Whether it is a number, other than the time of day."""
    is_the_time = isinstance(leaf, float) and abs(leaf - time.time()) < _A_DAY
    return isinstance(leaf, numbers.Number) and not is_the_time


class _Filler(Observer):
    """A loader's worker is compared by its batches, in which unwritten memory has to show too."""

    def __init__(self, fill: int) -> None:
        self._fill = fill

    def call_operator(self, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if describe(function).role is Role.ALLOCATES:
            return unwritten.allocate(function, args, kwargs, self._fill, Site)
        return function(*args, **kwargs)
