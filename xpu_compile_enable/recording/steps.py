"""Has torch show each optimizer step to the observers of the thread that takes it."""

from __future__ import annotations

import contextlib
import functools
import threading
import weakref
from collections.abc import Iterator
from typing import Any, Callable

import torch
import wrapt
from torch.optim.optimizer import (
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)

from ..launch import callers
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
    """Torch's hooks are for the whole process, so all the threads share one pair."""
    global _users
    _watch_process()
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
    return any(gpu.is_initialized() and gpu.is_current_stream_capturing() for gpu in _CAN_CAPTURE)


_CAN_CAPTURE: list[Any] = [
    gpu for gpu in (torch.cuda, torch.xpu) if hasattr(gpu, "is_current_stream_capturing")
]


def _observers() -> list[Observer]:
    return [observer for observer in here.observers or for_other_threads() if observer.is_open]


def _is_outermost() -> bool:
    """An optimizer that wraps another takes one step."""
    return sum(frame.f_code is _torch_private.OPTIMIZER_STEP for frame in callers.frames()) <= 1


@torch.compiler.disable
def _before_step(optimizer: torch.optim.Optimizer, args: Any, kwargs: Any) -> None:
    if _is_outermost():
        _begin(optimizer, None)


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


@functools.cache
def _watch_process() -> None:
    """These cannot be taken back, and do nothing while there is no observer."""
    scaled_step = torch.amp.GradScaler.step

    @functools.wraps(scaled_step)
    def step(self: Any, optimizer: Any, *args: Any, **kwargs: Any) -> Any:
        if self.is_enabled():
            _begin(optimizer, self)
        return scaled_step(self, optimizer, *args, **kwargs)

    torch.amp.GradScaler.step = step  # type: ignore[method-assign]
    for graph in (torch.cuda.CUDAGraph, getattr(torch.xpu, "XPUGraph", None)):
        if hasattr(graph, "replay"):
            wrapt.wrap_function_wrapper(graph, "capture_end", _end_capture)
            wrapt.wrap_function_wrapper(graph, "replay", _replay)


def _end_capture(call: Any, graph: Any, args: Any, kwargs: Any) -> None:
    _captured[graph] = _being_captured.copy()
    _being_captured.clear()
    call(*args, **kwargs)


def _replay(call: Any, graph: Any, args: Any, kwargs: Any) -> None:
    """A step within a captured graph calls no hook when it is replayed."""
    optimizers = _captured.get(graph, [])
    for optimizer in optimizers:
        _begin(optimizer, None)
    call(*args, **kwargs)
    for optimizer in optimizers:
        _end(optimizer)
