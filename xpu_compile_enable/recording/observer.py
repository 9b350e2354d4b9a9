"""What a tool implements to be shown the work of one thread. This loads no torch."""

from __future__ import annotations

import threading
from typing import Any, Callable


class Observer:
    """As it stands, this one lets everything pass."""

    sees_operators = True  # if not, it sees only the steps, and operators run at full speed
    sees_gradients = False
    is_open = True  # once closed, it is shown nothing more
    has_seen_work = False  # a thread that computes nothing is left out of the run's tracks
    progress = ""  # a few words for the progress line, where one step takes long

    def call_operator(self, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        return function(*args, **kwargs)

    def call_on_subclass(self, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        """Run an operator that a tensor subclass serves. What it runs within is not shown."""
        return function(*args, **kwargs)

    def call_graph(self, run: Callable[[], Any], graph: Any, boxed: list[Any]) -> Any:
        """Run a graph that Inductor compiled. `run()` calls it, and empties `boxed`, its inputs."""
        return run()

    def begin_step(self, optimizer: Any, loss_scale: Any) -> None:
        """An optimizer is about to step. A `GradScaler` may skip it, so this may come again."""

    def add_gradients(self, optimizer: Any) -> None:
        """The gradients are as the optimizer will use them. Only called if `sees_gradients`."""

    def end_step(self, optimizer: Any) -> None:
        """An optimizer has taken a step."""

    def add_saved(self, kind: str, saved: Any, *, with_numbers: bool) -> None:
        """The thread has saved this object through torch or safetensors."""

    def add_batch(self, batch: Any, number: int) -> None:
        """A loader has handed the thread this batch."""

    def position(self) -> tuple[str, int, int]:
        """The track, the step and the index of its next event, for a clue that is noted now."""
        return "", 0, 0

    def stop(self) -> None:
        """The thread has reached the limit on steps."""

    def end_program(self) -> None:
        """The program has run to its end and through `atexit`. Only the main thread's is told."""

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
