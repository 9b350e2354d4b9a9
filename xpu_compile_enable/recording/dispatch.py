"""Has torch show each operator and each compiled graph to the observer of a thread."""

from __future__ import annotations

import contextlib
import functools
import inspect
import threading
from collections.abc import Iterator
from typing import Any

import torch

from .._core.torch_private import pushed
from .._core.versions import torch_minor
from ..hooks.wrapping import attach
from . import _torch_private, steps
from .observer import Observer, here

_UNSEEN_GRAPHS = (
    "This torch hides the graphs that Inductor compiles. "
    "A difference within one shows as `data` at the next operator."
)
_untraced = torch.compiler.disable
notes: list[str] = []  # what this version of torch hides from every observer


@contextlib.contextmanager
def recording(observer: Observer) -> Iterator[None]:
    """Show the observer what this thread runs."""
    with contextlib.ExitStack() as stack:
        stack.enter_context(steps.showing())
        if observer.sees_operators:
            _watch_process()
            # Autograd's threads would run the operators of two devices in an order that varies.
            stack.enter_context(torch.autograd.set_multithreading_enabled(False))
            stack.enter_context(pushed(_Mode(observer)))
        here.observers.append(observer)
        stack.callback(here.observers.remove, observer)
        yield


def is_listening(observer: Observer) -> bool:
    return observer.is_open and not _torch_private.is_tracing() and not steps.is_capturing()


def _sees_operators() -> bool:
    return any(observer.sees_operators for observer in here.observers)


def _serves_operators(kind: Any) -> bool:
    """Whether this type has its own dispatch. For `.data`, torch lists a `Parameter` too."""
    return kind.__torch_dispatch__ is not torch.Tensor.__torch_dispatch__


def _with_constants_restored(function: Any, args: Any) -> list[Any] | None:
    """The arguments with a traced graph's constants as tensors again, or None for any other call.

    When `torch.jit.trace` checks its trace, a mode gets them as numbers, which operators refuse.
    """
    schema = _torch_private.schema_of(function)
    if schema is None or any(map(torch.is_tensor, args)):
        return None
    restored = [*args]
    for place, (value, formal) in enumerate(zip(args, schema.arguments)):
        if isinstance(value, (int, float)) and str(formal.type) == "Tensor":
            kind: Any = type(value)  # as a dtype, it has the number's full width
            restored[place] = torch.tensor(value, dtype=kind)
    return restored if any(map(torch.is_tensor, restored)) else None


class _Mode(_torch_private.DispatchMode):
    supports_higher_order_operators = True

    def __init__(self, observer: Observer) -> None:
        super().__init__()
        self._observer = observer
        self._thread = threading.get_ident()  # torch hands the mode on to some threads of its own

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True

    def dispatch(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        _torch_private.honour_lazy_values()
        with _torch_private.no_torch_function():
            if self._thread != threading.get_ident() or not is_listening(self._observer):
                return function(*args, **kwargs)
            subclasses = types and [kind for kind in types if _serves_operators(kind)]
            if not subclasses:
                try:
                    return self._observer.call_operator(function, args, kwargs)
                except RuntimeError:
                    if not (restored := _with_constants_restored(function, args)):
                        raise
                return self._observer.call_operator(function, restored, kwargs)
            if all(hasattr(kind, "__tensor_flatten__") for kind in subclasses):
                # A wrapper such as DTensor comes back here with the plain tensors that it holds.
                return NotImplemented
            return self._observer.call_on_subclass(function, args, kwargs)


# Some versions of torch hide a method of this name from Dynamo, but only if the class body has it.
# Set here, it is hidden exactly once on every version. Hiding it twice would cost time.
_Mode.__torch_dispatch__ = _untraced(_Mode.dispatch)


class _Bystander(_torch_private.DispatchMode):
    def __torch_dispatch__(self, call: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return call(*args, **(kwargs or {}))


@functools.cache
def _watch_process() -> None:
    """Install the wrappers that every observer needs, once. They cannot be undone."""
    is_recent = torch_minor() >= (2, 6)
    graphs = "compiled-graph" if is_recent else "compiled-graph-before-2.6"
    attach(graphs, _around_graph, if_absent=lambda: notes.append(_UNSEEN_GRAPHS))
    _torch_private.route_higher_order_operators(_Mode)
    if _torch_private.guards_notice_any_mode():
        attach("dynamo-guards", _around_guards)
    attach("ctc-loss", _with_lengths_as_lists)
    attach("jit-tracing", _unobserved)
    attach("object-collectives", _unobserved)
    if not is_recent:
        attach("as-subclass", _unobserved)


def _around_graph(call: Any, graph: Any, inputs: list[Any]) -> Any:
    run = functools.partial(call, graph, inputs)
    if here.observers and is_listening(here.observers[-1]):
        return here.observers[-1].call_graph(run, graph, inputs)
    return run()


def _around_guards(call: Any, /, *args: Any, **kwargs: Any) -> Any:
    with pushed(_Bystander()) if _sees_operators() else contextlib.nullcontext():
        return call(*args, **kwargs)


def _unobserved(call: Any, /, *args: Any, **kwargs: Any) -> Any:
    with _torch_private.no_dispatch_modes() if _sees_operators() else contextlib.nullcontext():
        return call(*args, **kwargs)


def _with_lengths_as_lists(call: Any, /, *args: Any, **kwargs: Any) -> Any:
    if not _sees_operators():
        return call(*args, **kwargs)
    given = inspect.signature(call).bind(*args, **kwargs).arguments
    lengths = {name: given[name] for name in ("input_lengths", "target_lengths")}
    are_tensors = all(torch.is_tensor(x) and not x.is_floating_point() for x in lengths.values())
    if are_tensors and any(x.device != given["log_probs"].device for x in lengths.values()):
        given.update({name: x.flatten().tolist() for name, x in lengths.items()})
    return call(**given)
