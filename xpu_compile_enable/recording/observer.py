"""What a tool implements to be shown the work of one thread. This loads no torch."""

from __future__ import annotations

import threading
from typing import Any, Callable


class Observer:
    """As it stands, this one lets everything pass."""

    sees_operators = True  # if not, it sees only the steps, and operators run at full speed
    is_open = True  # once closed, it is shown nothing more
    has_seen_work = False  # a thread that computes nothing is left out of the run's tracks
    progress = ""  # a few words for the progress line, where one step takes long

    def call_operator(self, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        return function(*args, **kwargs)

    def call_on_subclass(self, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        """An operator that a tensor subclass serves. What it runs within is not shown."""
        return function(*args, **kwargs)

    def call_graph(self, run: Callable[[], Any], graph: Any, boxed: list[Any]) -> Any:
        """A graph that Inductor compiled. `run()` calls it, and empties `boxed`, its inputs."""
        return run()

    def begin_step(self, optimizer: Any, loss_scale: Any) -> None:
        """Also before a step that a `GradScaler` goes on to skip, so there may be several."""

    def end_step(self, optimizer: Any) -> None:
        """An optimizer has taken a step."""

    def end_program(self) -> None:
        """For the main thread, once the program has run to its end and through `atexit`."""

    def in_loader_worker(self) -> Observer:
        """What takes this observer's place if the process turns out to be a loader's worker."""
        return Observer()

    def report(self) -> dict[str, Any]:
        """All that was seen so far, ready for JSON. Any thread may ask, and more than once."""
        return {}

    def tool(self) -> Observer:
        """The tool's own observer, where this one only stands in front of it."""
        return self


class _Here(threading.local):
    def __init__(self) -> None:
        self.observers: list[Observer] = []  # of this thread, the innermost last


here = _Here()


def current() -> Observer | None:
    """The tool's observer for this thread, if it is being watched."""
    observers = here.observers
    return observers[-1].tool() if observers and observers[-1].is_open else None
