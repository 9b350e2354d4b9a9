"""Has torch show each operator and each compiled graph to the observer of a thread."""

from __future__ import annotations

import contextlib
import functools
import inspect
import threading
from collections.abc import Iterator
from typing import Any

import torch
import wrapt

from .._core.torch_private import pushed
from .._core.versions import torch_minor
from . import _torch_private, steps
from .observer import Observer, here

_UNSEEN_GRAPHS = (
    "This torch hides the graphs that Inductor compiles. "
    "A difference within one shows as `data` at the next operator."
)
_OBJECT_COLLECTIVES = (
    "all_gather_object",
    "broadcast_object_list",
    "gather_object",
    "recv_object_list",
    "scatter_object_list",
    "send_object_list",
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
    """For `.data`, torch lists a tensor's type even if it is a `Parameter`, which serves none."""
    return kind.__torch_dispatch__ is not torch.Tensor.__torch_dispatch__


def _with_constants_restored(function: Any, args: Any) -> list[Any] | None:
    """A mode gets a traced graph's constants as Python's numbers, which most operators refuse.

    `torch.jit.trace` computes with them when it checks its trace. None for any other call.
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
    """These cannot be taken back, and do nothing while there is no observer."""
    _torch_private.wrap_compiled_graphs(_around_graph, lambda: notes.append(_UNSEEN_GRAPHS))
    _torch_private.route_higher_order_operators(_Mode)
    _torch_private.wrap_guard_building(_around_guards)
    # Under a dispatch mode, the tracer misses convolutions, and keeps their results as constants.
    _torch_private.wrap_jit_tracing(_unobserved)
    wrapt.wrap_function_wrapper(torch.nn.functional, "ctc_loss", _with_lengths_as_lists)
    if torch_minor() < (2, 6):  # there it raises under any dispatch mode
        wrapt.wrap_function_wrapper(torch.Tensor, "as_subclass", _unobserved)
    # Ranks tell each other such things as the log folder's name, which is new in every run.
    for name in _OBJECT_COLLECTIVES:
        if hasattr(torch.distributed, name):
            wrapt.wrap_function_wrapper(torch.distributed, name, _unobserved)


def _around_graph(call: Any, graph: Any, args: Any, kwargs: Any) -> Any:
    run = functools.partial(call, *args, **kwargs)
    if here.observers and is_listening(here.observers[-1]):
        return here.observers[-1].call_graph(run, graph, args[0])
    return run()


def _around_guards(call: Any, _instance: Any, args: Any, kwargs: Any) -> Any:
    """Guards made with the mode off would fail with it on, and each call would compile anew."""
    with pushed(_Bystander()) if _sees_operators() else contextlib.nullcontext():
        return call(*args, **kwargs)


def _unobserved(call: Any, _instance: Any, args: Any, kwargs: Any) -> Any:
    with _torch_private.no_dispatch_modes() if _sees_operators() else contextlib.nullcontext():
        return call(*args, **kwargs)


@_untraced
def _with_lengths_as_lists(call: Any, _instance: Any, args: Any, kwargs: Any) -> Any:
    """Under a dispatch mode, ctc_loss refuses lengths on the CPU that it otherwise converts."""
    if not _sees_operators():
        return call(*args, **kwargs)
    given = inspect.signature(call).bind(*args, **kwargs).arguments
    lengths = {name: given[name] for name in ("input_lengths", "target_lengths")}
    are_tensors = all(torch.is_tensor(x) and not x.is_floating_point() for x in lengths.values())
    if are_tensors and any(x.device != given["log_probs"].device for x in lengths.values()):
        given.update({name: x.flatten().tolist() for name, x in lengths.items()})
    return call(**given)
