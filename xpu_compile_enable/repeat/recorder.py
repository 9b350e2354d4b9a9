"""Sees every operator that this thread runs, forward and backward, and turns it into an event."""

from __future__ import annotations

import contextlib
import functools
import os
import sys
import threading
import traceback
import weakref
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Callable

import torch
from torch import Tensor
from torch.optim.optimizer import register_optimizer_step_post_hook

from . import _torch_private, arguments, environment, events, record
from .events import Event, Obstacle, Site, Summary
from .fingerprint import Fingerprint, fetch, fingerprint, is_dense
from .operators import Kind, Operator, describe
from .sites import Sites

_BATCH = 8192  # fingerprints that gather on the device before one wait fetches them all
_COPIES = ("aten::copy_", "aten::_to_copy")
_UNSEEN_GRAPHS = (
    "This torch hides the graphs that Inductor compiles. "
    "A difference within one shows as `data` at the next operator."
)


class Recorder:
    """Writes the events to `path` while `recording()`. `after_step` is given the count of steps."""

    def __init__(
        self,
        path: Path,
        *,
        after_step: Callable[[int], None] = lambda steps: None,
        find_obstacles: bool = False,
    ) -> None:
        self._path, self._after_step, self._find_obstacles = path, after_step, find_obstacles
        self._thread: int | None = None  # the one that is recorded
        self._in_graph = False
        self._steps = self._count = self._unfetched = 0
        self._batch: list[Event] = []
        self._obstacles: dict[Obstacle, None] = {}
        self._sites = Sites()
        # By storage: the event that last wrote it; and those that hold only an operator's scratch.
        self._origins: weakref.WeakKeyDictionary[Any, tuple[int, int]] = weakref.WeakKeyDictionary()
        self._scratch: weakref.WeakSet[Any] = weakref.WeakSet()

    @contextlib.contextmanager
    def recording(self) -> Iterator[None]:
        _watch_compiled_graphs()
        with contextlib.ExitStack() as stack:
            # Autograd's threads would run the operators of two devices in an order that varies.
            stack.enter_context(torch.autograd.set_multithreading_enabled(False))
            stack.enter_context(register_optimizer_step_post_hook(_untraced(self._on_step)))
            stack.enter_context(_torch_private.pushed(_Mode(self)))
            _active.append(self)
            stack.callback(_active.remove, self)
            self._thread = threading.get_ident()
            stack.callback(self.stop)
            yield

    def stop(self) -> None:
        """From now on, operators pass by."""
        self._thread = None

    def finish(self, *, stopped: bool = False) -> Summary:
        self.stop()
        with _unseen():
            self._flush()
        return Summary(
            self._count, self._steps, stopped, environment.describe(), [*self._obstacles], [*_notes]
        )

    def add_values(self, name: str, values: list[Any], site: Site | None = None) -> None:
        """An event for tensors and numbers that are no operator's result."""
        with _unseen():
            tensors, plain = arguments.split(values)
            tensors = [part for tensor in tensors for part in _local_parts(tensor)]
            prints = [*map(fingerprint, tensors), arguments.checksum(plain)]
            shapes = arguments.shapes(tensors)
            self._add(name, site or self._sites.here(), 0, "", shapes, shapes, prints, prints)

    def dispatch(self, function: Any, types: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if self._thread != threading.get_ident() or _torch_private.is_tracing() or _is_capturing():
            return function(*args, **kwargs)
        if subclasses := [kind for kind in types if kind is not Tensor]:
            # A wrapper such as DTensor comes back here with the plain tensors that it holds.
            unwraps = all(hasattr(kind, "__tensor_flatten__") for kind in subclasses)
            return NotImplemented if unwraps else function(*args, **kwargs)

        operator = describe(function)
        if self._find_obstacles:
            function = functools.partial(self._call_with_obstacles, function, operator)
        if operator.kind in (Kind.ALLOCATES, Kind.RESIZES):
            return _call_and_clear(function, operator, args, kwargs)
        if operator.kind is Kind.IGNORED:
            self._sites.passing()
            return function(*args, **kwargs)
        if self._in_graph:
            result = function(*args, **kwargs)
            self._without_scratch(operator, result)
            return result
        if operator.kind is Kind.IMPORTS:
            self._record_import(args[0])
            return function(*args, **kwargs)
        return self._record_call(function, operator, args, kwargs)

    def _record_call(self, function: Any, operator: Operator, args: Any, kwargs: Any) -> Any:
        site = self._sites.here()
        values = (*args, *kwargs.values())
        tensors, plain = arguments.split(values)
        input_shapes = arguments.shapes(tensors)
        computes = operator.kind is Kind.COMPUTES
        inputs = [self._identify(tensor) for tensor in tensors] if computes else []
        state = arguments.random_state(values, tensors) if operator.is_random else 0

        result = function(*args, **kwargs)

        results, numbers = arguments.split(self._without_scratch(operator, result))
        if operator.written:
            written, _ = arguments.split(
                args[at] if at < len(args) else kwargs.get(name) for at, name in operator.written
            )
            seen = set(map(id, written))
            results = written + [tensor for tensor in results if id(tensor) not in seen]
            if _adds_node_afterwards(written, tensors):
                self._sites.wrote_to_view()
        outputs: list[Fingerprint] = []
        if operator.kind is Kind.COMMUNICATES:
            self._forget(tensors + results)
            # Pickled objects, such as the name of a log folder, travel as bytes of any length.
            if any(tensor.dtype is torch.uint8 for tensor in tensors):
                input_shapes, results = "", []
        elif computes and not _is_still_copying(operator, values, tensors, results):
            outputs = self._fingerprint_results(results)
            if numbers:
                outputs.append(arguments.checksum(numbers))
        output_shapes = arguments.shapes(results)
        text = repr(plain)[1:-1]
        self._add(operator.name, site, state, text, input_shapes, output_shapes, inputs, outputs)
        return result

    def _record_import(self, tensor: Tensor) -> None:
        if tensor.numel():  # unpickling a worker's batch makes empty ones, whenever it arrives
            is_shared = is_dense(tensor) and not tensor.untyped_storage().resizable()
            self.add_values(events.SHARED_ARRAY if is_shared else events.NEW_TENSOR, [tensor])

    def record_graph(self, run: Callable[[], Any], graph: Any, boxed: list[Any]) -> Any:
        """One event for a whole compiled graph. It empties `boxed` as it runs."""
        if self._thread != threading.get_ident() or self._in_graph or _torch_private.is_tracing():
            return run()
        with _unseen():
            site = self._sites.here()
            written = _torch_private.inputs_written_by(graph, boxed)
            tensors, plain = arguments.split(boxed)
            input_shapes = arguments.shapes(tensors)
            inputs = [self._identify(tensor) for tensor in tensors]
            devices = sorted({torch.device("cpu"), *(t.device for t in tensors)}, key=str)
            before = [arguments.default_random_state(device) for device in devices]
            del tensors  # the graph frees each input as soon as it can
        self._in_graph = True
        try:
            result = run()
        finally:
            self._in_graph = False
        with _unseen():
            drawn = [s for s, d in zip(before, devices) if s != arguments.default_random_state(d)]
            results = [t for t in arguments.split([result, written])[0] if not self._is_scratch(t)]
            state, text = sum(drawn), repr(plain)[1:-1]
            outputs, shapes = self._fingerprint_results(results), arguments.shapes(results)
            self._add(events.COMPILED, site, state, text, input_shapes, shapes, inputs, outputs)
        return result

    def _on_step(self, optimizer: torch.optim.Optimizer, args: Any, kwargs: Any) -> None:
        frames = traceback.walk_stack(sys._getframe())
        depth = sum(frame.f_code is _torch_private.OPTIMIZER_STEP for frame, _ in frames)
        if self._thread is None or depth > 1:  # an optimizer that wraps another takes one step
            return
        self.add_values(events.WEIGHTS, [group["params"] for group in optimizer.param_groups])
        self._steps += 1
        self._after_step(self._steps)

    def _identify(self, tensor: Tensor) -> Fingerprint:
        """A number that two runs share if they agreed so far, and pass the same values here.

        For what a recorded operator wrote on a GPU, its origin says as much as its values, and
        costs no launch. On the CPU, NumPy may have written to it since.
        """
        if is_dense(tensor):
            origin = self._origins.get(tensor.untyped_storage())
            if origin is not None:
                return hash((origin, tensor.storage_offset(), tensor.stride()))
        return fingerprint(tensor)

    def _fingerprint_results(self, results: list[Tensor]) -> list[Fingerprint]:
        for index, tensor in enumerate(results):
            if not tensor.is_cpu and is_dense(tensor):
                storage = tensor.untyped_storage()
                if tensor.nbytes == storage.nbytes() or storage in self._origins:
                    self._origins[storage] = self._count, index
        return [fingerprint(tensor) for tensor in results]

    def _without_scratch(self, operator: Operator, result: Any) -> Any:
        """The results that the operator defines. The rest are noted, and never read."""
        results = result if isinstance(result, (tuple, list)) else (result,)
        if operator.defined_results is None:
            return results
        for index, tensor in enumerate(arguments.split(results[operator.defined_results :])[0]):
            if is_dense(tensor):
                self._origins[tensor.untyped_storage()] = self._count, ~index
                self._scratch.add(tensor.untyped_storage())
        return results[: operator.defined_results]

    def _is_scratch(self, tensor: Tensor) -> bool:
        return is_dense(tensor) and tensor.untyped_storage() in self._scratch

    def _forget(self, tensors: list[Tensor]) -> None:
        for tensor in filter(is_dense, tensors):
            self._origins.pop(tensor.untyped_storage(), None)

    def _call_with_obstacles(
        self, function: Any, operator: Operator, /, *args: Any, **kwargs: Any
    ) -> Any:
        from . import portability

        def note(kinds: Iterator[str]) -> None:
            for kind in kinds:
                site = self._sites.here()
                self._obstacles[Obstacle(kind, operator.name, site.file, site.line)] = None

        tensors, _ = arguments.split((*args, *kwargs.values()))
        note(portability.before_call(operator.name, tensors))
        result = function(*args, **kwargs)
        note(portability.after_call(tensors, arguments.split([result])[0]))
        return result

    def _add(self, name: str, site: Site, *details: Any) -> None:
        event = Event(
            self._steps, name, site, _determinism(), _torch_private.cudnn_benchmarks(), *details
        )
        self._batch.append(event)
        self._count += 1
        self._unfetched += 1 + len(event.outputs)
        if self._unfetched >= _BATCH:
            self._flush()

    def _flush(self) -> None:
        batch, self._batch, self._unfetched = self._batch, [], 0
        fetch(prints for event in batch for prints in (event.inputs, event.outputs))  # type: ignore[misc]
        record.append_events(self._path, batch)


_active: list[Recorder] = []
_notes: list[str] = []
_untraced = torch.compiler.disable


class _Mode(_torch_private.DispatchMode):  # type: ignore[name-defined]
    supports_higher_order_operators = True

    def __init__(self, recorder: Recorder) -> None:
        super().__init__()
        self._recorder = recorder

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True

    def _dispatch(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        _torch_private.honour_lazy_values()
        with _torch_private.no_torch_function():
            return self._recorder.dispatch(function, types, args, kwargs or {})


# Set afterwards, because only some versions of torch hide it from Dynamo, and twice costs time.
_Mode.__torch_dispatch__ = _untraced(_Mode._dispatch)


@contextlib.contextmanager
def _unseen() -> Iterator[None]:
    """For the recorder's own operators, where it is not inside the mode's call already."""
    with _torch_private.no_dispatch_modes(), _torch_private.no_torch_function(), torch.no_grad():
        yield


@functools.cache
def _watch_compiled_graphs() -> None:
    def wrapper(call: Any, graph: Any, args: Any, kwargs: Any) -> Any:
        run = functools.partial(call, *args, **kwargs)
        return _active[-1].record_graph(run, graph, args[0]) if _active else run()

    _torch_private.wrap_compiled_graphs(wrapper, lambda: _notes.append(_UNSEEN_GRAPHS))


def _call_and_clear(function: Any, operator: Operator, args: Any, kwargs: Any) -> Any:
    """Zero new memory, so that a tensor which is filled bit by bit compares equal meanwhile."""
    resizes = operator.kind is Kind.RESIZES and is_dense(args[0])
    kept = args[0].untyped_storage().nbytes() if resizes else 0
    result = function(*args, **kwargs)
    torch_fills = _determinism() != "off" and torch.utils.deterministic.fill_uninitialized_memory
    if is_dense(result) and not torch_fills and (resizes or "out" not in kwargs):
        memory = result.new_empty(0, dtype=torch.uint8).set_(result.untyped_storage())
        memory[kept:].zero_()
    return result


def _is_still_copying(
    operator: Operator, values: Any, tensors: list[Tensor], results: list[Tensor]
) -> bool:
    """Whether this is a copy to the CPU with `non_blocking`, which is the only flag to be True."""
    return (
        operator.name in _COPIES
        and results[0].is_cpu
        and not tensors[-1].is_cpu
        and any(value is True for value in values)
    )


def _adds_node_afterwards(written: list[Tensor], tensors: list[Tensor]) -> bool:
    is_view = len(written) == 1 and _torch_private.is_view(written[0])
    return is_view and torch.is_grad_enabled() and any(t.requires_grad for t in tensors)


def _local_parts(tensor: Tensor) -> list[Tensor]:
    if not hasattr(tensor, "__tensor_flatten__"):
        return [tensor]
    inner = arguments.split(getattr(tensor, name) for name in tensor.__tensor_flatten__()[0])[0]
    return [part for each in inner for part in _local_parts(each)]


def _is_capturing() -> bool:
    """A CUDA graph would capture the recorder's launches too."""
    return torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing()


def _determinism() -> str:
    if not torch.are_deterministic_algorithms_enabled():
        return "off"
    return "warn_only" if torch.is_deterministic_algorithms_warn_only_enabled() else "on"


if hasattr(os, "register_at_fork"):  # a loader's workers take their tasks in an order that varies
    os.register_at_fork(after_in_child=lambda: [recorder.stop() for recorder in _active])
