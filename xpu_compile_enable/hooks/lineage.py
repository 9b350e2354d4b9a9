"""Who started this thread or task. That is the same in every run, where ids and timing are not."""

from __future__ import annotations

import collections
import functools
import os
import threading
from collections.abc import Iterator
from typing import Any, Callable

from . import callers
from .wrapping import attach

VARIABLE = "_XPU_COMPILE_ENABLE_LINEAGE"


class _Place(threading.local):
    def __init__(self) -> None:
        self.path = os.environ.get(VARIABLE, "")
        self.counts: collections.Counter[str] = collections.Counter()


_place = _Place()


def become_a_worker(descent: str) -> None:
    """Take on a worker's name, after `multiprocessing` or a fork. `descent` says which one."""
    _place.path, _place.counts = f"{os.environ.get(VARIABLE, '')}{descent}", collections.Counter()


def next_name(kind: str) -> str:
    """A name for the next generator, thread, task or process that this thread makes.

    Each library has a count of its own, as some make things only while a cache is cold.
    """
    label = f"{callers.calling_library()} {kind}"
    _place.counts[label] += 1
    return f"{_place.path}/{label} {_place.counts[label]}"


def follow_threads_and_tasks() -> None:
    attach("thread-start", _start_thread)
    attach("task", _submit)
    attach("task-series", _generate_tasks)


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


def _start_thread(start: Any, thread: threading.Thread) -> None:
    around_run(thread, functools.partial(_call_as, next_name("thread")))
    start(thread)


def _submit(submit: Any, pool: Any, /, *args: Any, **kwargs: Any) -> Any:
    function, *rest = args or [kwargs.pop("func")]
    return submit(pool, functools.partial(_call_as, next_name("task"), function), *rest, **kwargs)


def _generate_tasks(generate: Any, *args: Any, **kwargs: Any) -> Iterator[Any]:
    name = next_name("task")
    return (
        (job, index, functools.partial(_call_as, f"{name}.{index}", function), *rest)
        for job, index, function, *rest in generate(*args, **kwargs)
    )
