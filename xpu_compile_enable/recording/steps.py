"""Has torch show each optimizer step to the observers of the thread that takes it."""

from __future__ import annotations

import contextlib
import threading
import weakref
from collections.abc import Iterator
from typing import Any, Callable

import torch
from torch.optim.optimizer import (
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)

from ..hooks import callers
from ..hooks.wrapping import attach
from . import _torch_private
from .observer import Observer, here

# Gives the observers for a step in a thread that has none.
for_other_threads: Callable[[], list[Observer]] = list

_lock = threading.Lock()
_users = 0
_hooks = contextlib.ExitStack()
_being_captured: list[torch.optim.Optimizer] = []
_captured: weakref.WeakKeyDictionary[Any, list[Any]] = weakref.WeakKeyDictionary()


@contextlib.contextmanager
def showing() -> Iterator[None]:
    """Show the steps while this is open. All threads share torch's one pair of hooks."""
    global _users
    attach("scaled-step", _scaled_step)
    attach("graph-capture", _end_capture)
    attach("graph-replay", _replay)
    with _lock:
        _users += 1
        if _users == 1:
            _hooks.enter_context(register_optimizer_step_pre_hook(_before_step))
            _hooks.enter_context(register_optimizer_step_post_hook(_after_step))
    try:
        yield
    finally:
        with _lock:
            _users -= 1
            if not _users:
                _hooks.close()


def is_capturing() -> bool:
    """Whether a GPU's graph is being captured. It would capture an observer's launches too."""
    for gpu in _CAN_CAPTURE:  # noqa: SIM110, as `any` is slower, and this runs for each operator
        if gpu.is_initialized() and gpu.is_current_stream_capturing():
            return True
    return False


_CAN_CAPTURE: list[Any] = [
    gpu for gpu in (torch.cuda, torch.xpu) if hasattr(gpu, "is_current_stream_capturing")
]


def _observers() -> list[Observer]:
    return [observer for observer in here.observers or for_other_threads() if observer.is_open]


def _is_outermost() -> bool:
    """Whether this step is not within another, as when one optimizer wraps a second."""
    return sum(frame.f_code is _torch_private.OPTIMIZER_STEP for frame in callers.frames()) <= 1


@torch.compiler.disable
def _before_step(optimizer: torch.optim.Optimizer, args: Any, kwargs: Any) -> Any:
    """Gives other arguments for the step, if a closure has yet to compute the gradients."""
    if not _is_outermost():
        return None
    _begin(optimizer, None)
    waiting = [each for each in _observers() if each.sees_gradients and not is_capturing()]
    closure = args[1] if len(args) > 1 else kwargs.get("closure")

    def show_gradients() -> None:
        while waiting:
            waiting.pop().add_gradients(optimizer)

    def compute_and_show() -> Any:
        loss = closure()
        show_gradients()
        return loss

    if not (waiting and callable(closure)):
        return show_gradients()
    if len(args) > 1:
        return (args[0], compute_and_show, *args[2:]), kwargs
    return args, {**kwargs, "closure": compute_and_show}


@torch.compiler.disable
def _after_step(optimizer: torch.optim.Optimizer, args: Any, kwargs: Any) -> None:
    if not _is_outermost():
        return
    if is_capturing():
        _being_captured.append(optimizer)
    else:
        _end(optimizer)


@torch.compiler.disable
def _begin(optimizer: torch.optim.Optimizer, scaler: Any) -> None:
    if _users and not is_capturing():
        for observer in _observers():
            observer.begin_step(optimizer, scaler and _torch_private.loss_scale_of(scaler))


def _end(optimizer: torch.optim.Optimizer) -> None:
    for observer in _observers():
        observer.end_step(optimizer)


def _scaled_step(step: Any, scaler: Any, optimizer: Any, *args: Any, **kwargs: Any) -> Any:
    if scaler.is_enabled():
        _begin(optimizer, scaler)
    return step(scaler, optimizer, *args, **kwargs)


def _end_capture(call: Any, graph: Any) -> None:
    _captured[graph] = _being_captured.copy()
    _being_captured.clear()
    call(graph)


def _replay(call: Any, graph: Any) -> None:
    optimizers = _captured.get(graph, [])
    for optimizer in optimizers:
        _begin(optimizer, None)
    call(graph)
    for optimizer in optimizers:
        _end(optimizer)
