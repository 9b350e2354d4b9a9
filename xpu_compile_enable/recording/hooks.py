"""How torch comes to call a recorder: at each operator, compiled graph and optimizer step."""

from __future__ import annotations

import contextlib
import functools
import inspect
import os
import sys
import threading
import traceback
from collections.abc import Iterator
from typing import Any

import torch
import wrapt
from torch.optim.optimizer import register_optimizer_step_post_hook

from .._core.torch_private import pushed
from .._core.versions import torch_minor
from . import _torch_private
from .recorder import Recorder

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
_modes: list[_Mode] = []
_notes: list[str] = []


@contextlib.contextmanager
def recording(recorder: Recorder) -> Iterator[None]:
    """Show it what this thread runs."""
    _watch_process()
    mode = _Mode(recorder)
    with contextlib.ExitStack() as stack:
        # Autograd's threads would run the operators of two devices in an order that varies.
        stack.enter_context(torch.autograd.set_multithreading_enabled(False))
        stack.enter_context(register_optimizer_step_post_hook(_untraced(mode.after_step)))
        stack.enter_context(pushed(mode))
        _modes.append(mode)
        stack.callback(_modes.remove, mode)
        recorder.notes = _notes
        yield


class _Mode(_torch_private.DispatchMode):
    supports_higher_order_operators = True

    def __init__(self, recorder: Recorder) -> None:
        super().__init__()
        self.recorder = recorder
        self._thread = threading.get_ident()  # torch hands the mode on to some threads of its own

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True

    def is_listening(self) -> bool:
        return (
            self.recorder.is_open
            and self._thread == threading.get_ident()
            and not _torch_private.is_tracing()
            # A CUDA graph would capture the recorder's launches too.
            and not (torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing())
        )

    def dispatch(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        _torch_private.honour_lazy_values()
        with _torch_private.no_torch_function():
            if not self.is_listening():
                return function(*args, **kwargs)
            if subclasses := [kind for kind in types if kind is not torch.Tensor]:
                # A wrapper such as DTensor comes back here with the plain tensors that it holds.
                unwraps = all(hasattr(kind, "__tensor_flatten__") for kind in subclasses)
                return NotImplemented if unwraps else function(*args, **kwargs)
            return self.recorder.call_operator(function, args, kwargs)

    def after_step(self, optimizer: torch.optim.Optimizer, args: Any, kwargs: Any) -> None:
        frames = traceback.walk_stack(sys._getframe())
        depth = sum(frame.f_code is _torch_private.OPTIMIZER_STEP for frame, _ in frames)
        if self.recorder.is_open and depth <= 1:  # an optimizer that wraps another takes one step
            self.recorder.end_step([group["params"] for group in optimizer.param_groups])


# Set afterwards, because only some versions of torch hide it from Dynamo, and twice costs time.
_Mode.__torch_dispatch__ = _untraced(_Mode.dispatch)


class _Bystander(_torch_private.DispatchMode):
    def __torch_dispatch__(self, call: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return call(*args, **(kwargs or {}))


@functools.cache
def _watch_process() -> None:
    """These cannot be taken back, and do nothing while there is no recorder."""
    _torch_private.wrap_compiled_graphs(_around_graph, lambda: _notes.append(_UNSEEN_GRAPHS))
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
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=_stop_in_worker)


def _around_graph(call: Any, graph: Any, args: Any, kwargs: Any) -> Any:
    run = functools.partial(call, *args, **kwargs)
    if _modes and _modes[-1].is_listening():
        return _modes[-1].recorder.call_graph(run, graph, args[0])
    return run()


def _around_guards(call: Any, _instance: Any, args: Any, kwargs: Any) -> Any:
    """Guards made with the mode off would fail with it on, and each call would compile anew."""
    with pushed(_Bystander()) if _modes else contextlib.nullcontext():
        return call(*args, **kwargs)


def _unobserved(call: Any, _instance: Any, args: Any, kwargs: Any) -> Any:
    with _torch_private.no_dispatch_modes() if _modes else contextlib.nullcontext():
        return call(*args, **kwargs)


@_untraced
def _with_lengths_as_lists(call: Any, _instance: Any, args: Any, kwargs: Any) -> Any:
    """ctc_loss makes them so itself. Under a dispatch mode it does not, and refuses CPU tensors."""
    if not _modes:
        return call(*args, **kwargs)
    given = inspect.signature(call).bind(*args, **kwargs).arguments
    lengths = {name: given[name] for name in ("input_lengths", "target_lengths")}
    are_tensors = all(torch.is_tensor(x) and not x.is_floating_point() for x in lengths.values())
    if are_tensors and any(x.device != given["log_probs"].device for x in lengths.values()):
        given.update({name: x.flatten().tolist() for name, x in lengths.items()})
    return call(**given)


def _stop_in_worker() -> None:
    """A loader's workers take their tasks in an order that varies. Their batches are compared."""
    for mode in _modes:
        mode.recorder.is_open = False
