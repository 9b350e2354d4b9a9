"""Who started this thread or task. That is the same in every run, where ids and timing are not."""

from __future__ import annotations

import collections
import functools
import os
import threading
from collections.abc import Iterator
from typing import Any, Callable

import wrapt

from . import callers

VARIABLE = "_XPU_COMPILE_ENABLE_LINEAGE"


class _Place(threading.local):
    def __init__(self) -> None:
        self.path = os.environ.get(VARIABLE, "")
        self.counts: collections.Counter[str] = collections.Counter()


_place = _Place()


def become_a_worker(descent: str) -> None:
    """For a process that `multiprocessing` or a fork started. `descent` says which one it is."""
    _place.path, _place.counts = f"{os.environ.get(VARIABLE, '')}{descent}", collections.Counter()


def next_name(kind: str) -> str:
    """A name for the next generator, thread, task or process that this thread makes.

    Each library has a count of its own, as some make things only while a cache is cold.
    """
    label = f"{callers.calling_library()} {kind}"
    _place.counts[label] += 1
    return f"{_place.path}/{label} {_place.counts[label]}"


def follow_threads_and_tasks() -> None:
    """A pool's task is named by whoever submitted it, and not by the worker that takes it."""

    def wrap(module: str, name: str, wrapper: Callable[..., Any]) -> None:
        wrapt.register_post_import_hook(
            lambda imported: wrapt.wrap_function_wrapper(imported, name, wrapper), module
        )

    wrap("threading", "Thread.start", _start_thread)
    wrap("concurrent.futures.thread", "ThreadPoolExecutor.submit", _submit)
    wrap("concurrent.futures.process", "ProcessPoolExecutor.submit", _submit)
    wrap("multiprocessing.pool", "Pool.apply_async", _submit)
    wrap("multiprocessing.pool", "Pool._guarded_task_generation", _generate_tasks)


def around_run(thread: threading.Thread, wrapper: Callable[[Callable[[], None]], None]) -> None:
    """Have a thread that is about to start call `wrapper(run)` in place of its `run`."""
    run = thread.run

    def wrapped() -> None:
        vars(thread).pop("run", None)  # or the thread and this function would keep each other alive
        wrapper(run)

    vars(thread)["run"] = wrapped


def _call_as(path: str, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    earlier = _place.path, _place.counts
    _place.path, _place.counts = path, collections.Counter()
    try:
        return function(*args, **kwargs)
    finally:
        _place.path, _place.counts = earlier


def _start_thread(start: Any, thread: threading.Thread, args: Any, kwargs: Any) -> None:
    around_run(thread, functools.partial(_call_as, next_name("thread")))
    start(*args, **kwargs)


def _submit(submit: Any, _pool: Any, args: Any, kwargs: Any) -> Any:
    function, *rest = args or [kwargs.pop("func")]
    return submit(functools.partial(_call_as, next_name("task"), function), *rest, **kwargs)


def _generate_tasks(generate: Any, _pool: Any, args: Any, kwargs: Any) -> Iterator[Any]:
    name = next_name("task")
    return (
        (job, index, functools.partial(_call_as, f"{name}.{index}", function), *rest)
        for job, index, function, *rest in generate(*args, **kwargs)
    )
