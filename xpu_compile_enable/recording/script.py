"""Records this whole process for `check`, from `import torch` to its last step."""

from __future__ import annotations

import atexit
import contextlib
import json
import os
import time
from pathlib import Path
from typing import Any

import wrapt

from ..launch import progress, seeding
from ..launch.progress import Progress, Request
from ..records import record

_WAIT_FOR_OTHER_RANKS = 60  # seconds


def record_this_process() -> None:
    """Only the first process of each rank is recorded. The later ones are its workers."""
    request = Request(*json.loads(os.environ[progress.VARIABLE]))
    is_main = seeding.rank_variables() == request.rank_variables
    name = "main" if is_main else f"rank {seeding.rank()}"
    try:
        record.events_file(Path(request.folder), name).touch(exist_ok=False)
    except FileExistsError:
        _report_steps(Path(request.folder))
    except FileNotFoundError:  # `check` has ended
        pass
    else:
        _Recording(request, name).start()


def _report_steps(folder: Path) -> None:
    """A worker that trains would otherwise pass unseen."""
    from torch.optim.optimizer import register_optimizer_step_post_hook

    register_optimizer_step_post_hook(lambda *_: progress.unrecorded_step(folder).touch())


class _Recording:
    def __init__(self, request: Request, name: str) -> None:
        self._folder, self._name, self._limit = Path(request.folder), name, request.steps
        self._pid = os.getpid()
        self._progress = Progress(os.getpgrp() if hasattr(os, "getpgrp") else self._pid)
        self._publish()

        from .recorder import Recorder  # only now: this module is imported before torch

        self._recorder = Recorder(
            record.events_file(self._folder, name),
            after_step=self._after_step,
            find_obstacles=request.find_obstacles,
        )
        self._stack = contextlib.ExitStack()

    def start(self) -> None:
        from .hooks import recording

        self._stack.enter_context(recording(self._recorder))
        atexit.register(self._stack.close)
        atexit.register(self._finish)
        wrapt.wrap_function_wrapper(os, "_exit", self._finish_first)
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=lambda: _report_steps(self._folder))

    def _after_step(self, steps: int) -> None:
        self._publish(steps=steps)
        if steps == self._limit:
            self._finish(stopped=True)
            self._wait_for_other_ranks()
            raise SystemExit(0)  # so that the script cleans up after itself

    def _finish(self, *, stopped: bool = False) -> None:
        if os.getpid() == self._pid and self._progress.summary is None:
            self._publish(summary=self._recorder.finish(stopped=stopped))

    def _finish_first(self, exit: Any, _instance: Any, args: Any, kwargs: Any) -> None:
        try:
            self._finish()
        finally:
            exit(*args, **kwargs)

    def _wait_for_other_ranks(self) -> None:
        """When one rank leaves, its launcher may end the others before their records are whole."""
        deadline = time.monotonic() + _WAIT_FOR_OTHER_RANKS
        while time.monotonic() < deadline:
            if progress.all_have_finished(progress.read(self._folder)):
                return
            time.sleep(0.05)

    def _publish(self, **changes: Any) -> None:
        self._progress = self._progress._replace(**changes)
        progress.write(self._folder, self._name, self._progress)
