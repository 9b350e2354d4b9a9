"""Gives each watched thread an observer, counts its steps, and reports to the mailbox."""

from __future__ import annotations

import contextlib
import itertools
import multiprocessing
import os
import threading
import time
import weakref
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Callable

from ..launch.mailbox import Limit, Mailbox, TrackStatus
from .observer import Observer

# Makes the observer of a thread. It gets the path, without a suffix, for any files of its own.
ObserverFactory = Callable[[Path], Observer]

_PROGRESS_EVERY = 0.2  # seconds


class Watch:
    """The watched threads of one process, which has the key `process` in the mailbox."""

    def __init__(
        self, box: Mailbox, process: str, make_observer: ObserverFactory, limit: Limit | None = None
    ) -> None:
        self.box, self.process, self.make_observer, self.limit = box, process, make_observer, limit
        self.on_loader_worker: Callable[[], None] = lambda: None
        self.tracks: list[TrackObserver] = []
        self.keys = itertools.count()
        self.pid = os.getpid()
        self.was_stopped = False

    @contextlib.contextmanager
    def this_thread(self, place: list[int]) -> Iterator[TrackObserver]:
        """Watch the calling thread.

        `place` is the thread's, as `TrackStatus.thread` describes it.
        """
        from .dispatch import recording  # only now: this module is imported before torch

        track = TrackObserver(self, place)
        self.tracks.append(track)
        try:
            with recording(track):
                yield track
        finally:
            track.end("finished")
            self.tracks.remove(track)

    def end(self) -> None:
        """The process is ending. This thread has finished, and the others are cut short."""
        mine = [track for track in self.tracks if track.thread == threading.get_ident()]
        has_worked = any(self.box.folder.glob(f"{self.process}-*.track"))
        for track in mine:
            if has_worked and track.is_open and not self.box.is_closed():
                track.end_program()
        for track in [*self.tracks]:
            track.end("finished" if track in mine else "cut")

    def restart_after_fork(self, process: str) -> None:
        """Start afresh in a forked process, whose main thread is the only one that lives on."""
        self.process, self.pid, self.was_stopped = process, os.getpid(), False
        self.tracks = [track for track in self.tracks if track.thread == threading.get_ident()]
        for track in self.tracks:
            track.begin([])


class TrackObserver(Observer):
    """Stands between torch and the tool's observer of one thread."""

    def __init__(self, watch: Watch, place: list[int]) -> None:
        from torch.utils.data import get_worker_info

        self._watch, self._loader_worker = watch, get_worker_info
        self.thread = threading.get_ident()
        self.begin(place)
        self.sees_operators = self._observer.sees_operators
        self.sees_gradients = self._observer.sees_gradients

    def begin(self, place: list[int]) -> None:
        self.key = f"{self._watch.process}-{next(self._watch.keys)}"
        self._observer = self._watch.make_observer(self._watch.box.folder / self.key)
        self._status = TrackStatus(self._watch.process, place)
        self._posted: TrackStatus | None = None
        self._posted_at = 0.0
        self._steps_of: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()
        self._is_in_loader_worker = False
        self.is_open = True

    def tool(self) -> Observer:
        if not self._is_in_loader_worker and self._loader_worker():
            # Which worker takes which task varies, so their batches are compared instead.
            self._is_in_loader_worker = True
            self._observer = self._observer.in_loader_worker()
            self._watch.on_loader_worker()
        return self._observer

    def call_operator(self, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        result = self.tool().call_operator(function, args, kwargs)
        if not self._posted or self._has_progressed():
            self._post()
        return result

    def _has_progressed(self) -> bool:
        is_new = self._observer.progress != self._status.progress
        return is_new and time.monotonic() > self._posted_at + _PROGRESS_EVERY

    def call_on_subclass(self, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        return self.tool().call_on_subclass(function, args, kwargs)

    def call_graph(self, run: Callable[[], Any], graph: Any, boxed: list[Any]) -> Any:
        return self.tool().call_graph(run, graph, boxed)

    def begin_step(self, optimizer: Any, loss_scale: Any) -> None:
        self.tool().begin_step(optimizer, loss_scale)

    def add_gradients(self, optimizer: Any) -> None:
        self.tool().add_gradients(optimizer)

    def end_step(self, optimizer: Any) -> None:
        self.tool().end_step(optimizer)
        if self._is_in_loader_worker:
            return
        self._steps_of[optimizer] = self._steps_of.get(optimizer, 0) + 1
        self._status = self._status._replace(steps=self._status.steps + 1, state="running")
        if limit := self._watch.limit:
            taken = self._steps_of[optimizer] if limit.of_one_optimizer else self._status.steps
            if taken == limit.steps:
                self._stop()
        is_news = not self._posted or self._posted.state != "running" or not self._posted.steps
        if is_news or time.monotonic() > self._posted_at + _PROGRESS_EVERY:
            self._post()

    def end_program(self) -> None:
        self.tool().end_program()

    def deliver(self) -> None:
        """The thread is about to send a result to another process, which may then end this one."""
        if self.is_open and self.tool().has_seen_work:
            report = self._observer.report()
            self._status = self._status._replace(state="delivered", is_helper=True, report=report)
            self._post()

    def end(self, state: Any) -> None:
        if not self.is_open or os.getpid() != self._watch.pid:
            return
        self.is_open = self._observer.is_open = False
        if self._observer.has_seen_work:
            # Whether a thread reaches its end after the run was closed is a matter of timing.
            state = "cut" if self._watch.box.is_closed() else state
            self._status = self._status._replace(state=state, report=self._observer.report())
            self._post()

    def _stop(self) -> None:
        self.tool().stop()
        self.end("stopped")
        self._watch.was_stopped = True
        # When one rank leaves, its launcher may end the others before their records are whole.
        _wait_until_closed(self._watch.box)
        raise SystemExit(0)  # so that the program cleans up after itself

    def _post(self) -> None:
        if self._observer.has_seen_work and self._watch.box.folder.exists():
            if multiprocessing.current_process().daemon:
                self._status = self._status._replace(is_helper=True)
            self._status = self._status._replace(progress=self._observer.progress)
            self._watch.box.post(self.key, self._status)
            self._posted, self._posted_at = self._status, time.monotonic()


def _wait_until_closed(box: Mailbox) -> None:
    while not box.is_closed():
        time.sleep(0.02)
