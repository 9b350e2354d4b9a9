"""Watches this whole process: from its start, through any fork, to its exit."""

from __future__ import annotations

import atexit
import contextlib
import gc
import multiprocessing
import os
import sys
import time
from pathlib import Path
from typing import Any

import psutil

from ..hooks import files, ranks
from ..hooks.wrapping import after_import, attach
from ..launch.mailbox import Mailbox, ProcessStatus, Request
from ..launch.safekeeping import Keeper
from . import threads
from .keeping import KeepingListener
from .observer import Observer, here
from .watch import ObserverFactory, Watch

_PARENT = "_XPU_COMPILE_ENABLE_PARENT"  # the key of the nearest Python process above
_INHERITED_RANK = "_XPU_COMPILE_ENABLE_RANK"
_LONGEST_HOLD = 60  # seconds
_UNWATCHED_THREAD = (
    "An optimizer took a step in a thread that was not watched, because that thread started "
    "before `import torch`, or not through `threading`. Import torch first."
)


def watch_this_process(request: Request, make_observer: ObserverFactory) -> None:
    box = Mailbox(Path(request.folder))
    if not box.folder.exists():  # the run is over, and this process has outlived it
        return
    if box.is_closed():  # a later stage of a program that was stopped
        os._exit(0)
    files.listen(KeepingListener(Keeper(box.folder, Path(request.vault))))
    _Process(request, box, make_observer).start()


class _Process:
    def __init__(self, request: Request, box: Mailbox, make_observer: ObserverFactory) -> None:
        self._request, self._box = request, box
        self._watch = Watch(box, self._register(), make_observer, request.limit)
        self._watch.on_loader_worker = lambda: self._post(is_loader_worker=True)
        self._watching = contextlib.ExitStack()

    def start(self) -> None:
        self._watching.enter_context(threads.under(self._watch, []))
        after_import("torch", self._on_torch)
        # As the first handlers of the process, these run last.
        atexit.register(gc.unfreeze)
        atexit.register(self._watching.close)
        atexit.register(self._exit)
        attach("abrupt-exit", self._exit_first)
        attach("exec", self._report_first)
        attach("worker-run", _run_child)
        attach("sending", _deliver_first)
        attach("process-group", self._join_group)
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._after_fork)

    def _register(self) -> str:
        """Post this process's status, and give its key. After `exec`, one id has a second key."""
        values = str(ranks.variables())
        has_own_rank = values != os.environ.get(_INHERITED_RANK, str(self._request.rank_variables))
        self._key = f"{os.getpid()}_{time.monotonic_ns()}"
        parent, started = os.environ.get(_PARENT, ""), psutil.Process().create_time()
        self._status = ProcessStatus(os.getpid(), parent, started)
        self._post(rank=ranks.rank().number if has_own_rank else None)
        os.environ.update({_PARENT: self._key, _INHERITED_RANK: values})
        return self._key

    def _post(self, **changes: Any) -> None:
        self._status = self._status._replace(**changes)
        with contextlib.suppress(FileNotFoundError):  # the run is over
            self._box.post(self._key, self._status)

    def _on_torch(self, torch: Any) -> None:
        from . import steps

        steps.for_other_threads = self._for_an_unwatched_thread
        threads.on_torch_loaded()
        # No model exists yet, so each search for models may skip all that does. That saves a
        # third of a second each time.
        gc.freeze()

    def _join_group(self, call: Any, *args: Any, **kwargs: Any) -> None:
        import torch.distributed

        call(*args, **kwargs)
        if self._status.rank is None and torch.distributed.get_world_size() > 1:
            self._post(rank=torch.distributed.get_rank())

    def _for_an_unwatched_thread(self) -> list[Observer]:
        threads.attach()
        tracks = [*here.observers] or self._watch.tracks[:1]  # autograd's threads work for `main`
        if any(track.sees_operators for track in tracks):
            self._box.post_unseen(_UNWATCHED_THREAD)
            return [*here.observers]
        return [*tracks]

    def _after_fork(self) -> None:
        self._watch.restart_after_fork(self._register())
        threads.this.place = []

    def _exit(self) -> None:
        if self._status.has_ended:
            return
        if error := _uncaught_error():
            threads.post_failure(f"`{_program()}`", repr(error))
        self._watch.end()
        self._post(has_ended=True)
        if self._watch.was_stopped and os.getppid() != self._request.supervisor:
            time.sleep(_LONGEST_HOLD)  # if this process left, its parent would start the next stage

    def _exit_first(self, exit: Any, *args: Any, **kwargs: Any) -> None:
        try:
            self._exit()
        finally:
            exit(*args, **kwargs)

    def _report_first(self, execute: Any, *args: Any, **kwargs: Any) -> None:
        for track in self._watch.tracks:  # they stay open, as `exec` may fail
            track.deliver()
        execute(*args, **kwargs)


def _program() -> str:
    name = Path("".join(sys.argv[:1])).name
    return f"python {name}" if name.startswith("-") else name or "python"


def _uncaught_error() -> BaseException | None:
    """The error that is ending the program, if any.

    Libraries replace `sys.excepthook`, and some set `last_value` for an error that they caught.
    """
    traceback = getattr(sys, "last_traceback", None)
    if traceback is None or traceback.tb_frame.f_back:
        return None
    # Libraries try things out with `python -c`, and expect some to fail.
    track = threads.this.track
    is_a_probe = _program() == "python -c" and not (track and track.tool().has_seen_work)
    return None if is_a_probe else sys.last_value


def _run_child(run: Any, child: Any, *args: Any, **kwargs: Any) -> int:
    """Run a worker, and post its failure, of which `multiprocessing` leaves only the status."""
    if status := run(child, *args, **kwargs):
        threads.post_failure(f"The process '{child.name}'", f"exit status {status}")
    return status


def _deliver_first(send: Any, *args: Any, **kwargs: Any) -> Any:
    """Report before sending, since a pool kills its workers once it has their results."""
    if threads.this.track and multiprocessing.parent_process():
        threads.this.track.deliver()
    return send(*args, **kwargs)
