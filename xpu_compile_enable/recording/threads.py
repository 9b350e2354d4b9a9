"""Carries a watch into each thread that a watched thread starts. This loads no torch."""

from __future__ import annotations

import contextlib
import itertools
import threading
from collections.abc import Iterator
from typing import Any, Callable

from ..hooks import lineage, wrapping
from .watch import TrackObserver, Watch

torch_is_loaded = False


class _Watched(threading.local):
    def __init__(self) -> None:
        self.watch: Watch | None = None
        self.place: list[int] = []
        self.children = itertools.count(1)
        self.is_attached = False
        self.track: TrackObserver | None = None
        self.until_its_end = contextlib.ExitStack()


this = _Watched()


@contextlib.contextmanager
def under(watch: Watch, place: list[int]) -> Iterator[None]:
    """Watch this thread and those that it starts: now, or else from when torch is loaded."""
    wrapping.attach("thread-start", _start)
    earlier = dict(vars(this))
    this.__init__()  # type: ignore[misc]
    this.watch, this.place = watch, place
    try:
        with this.until_its_end:
            attach()
            yield
    finally:
        vars(this).update(earlier)


def attach() -> None:
    if torch_is_loaded and this.watch and not this.is_attached:
        this.is_attached = True  # first, because attaching imports, which may come back here
        this.track = this.until_its_end.enter_context(this.watch.this_thread(this.place))


def on_torch_loaded() -> None:
    """Have every thread watched.

    A thread can only attach itself. Those that run already do so at their next `import`.
    """
    global torch_is_loaded
    from . import dispatch  # noqa: F401  (here, and not in several threads at once)

    torch_is_loaded = True
    attach()
    if threading.active_count() > 1:
        wrapping.attach("import", _import_and_attach)


def post_failure(who: str, how: str) -> None:
    """Report that this thread is ending with an error, unless the run was stopped."""
    watch = this.watch
    if watch and not (watch.was_stopped or watch.box.is_closed()):
        key = this.track.key if this.track else f"{watch.process}-{this.place}"
        sentence = f"{who} failed with {how[:200]}, so the rest of its work was not run."
        watch.box.post_failure(key, sentence)


def _import_and_attach(call: Any, *args: Any, **kwargs: Any) -> Any:
    module = call(*args, **kwargs)
    attach()
    return module


def _start(start: Any, thread: threading.Thread) -> None:
    if watch := this.watch:
        place = [*this.place, next(this.children)]

        def watched(run: Callable[[], None]) -> None:
            with under(watch, place):
                try:
                    run()
                except Exception as error:
                    post_failure(f"The thread '{thread.name}'", repr(error))
                    raise

        lineage.around_run(thread, watched)
    start(thread)
