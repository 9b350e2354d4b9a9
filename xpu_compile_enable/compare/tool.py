"""Sets a process up for `compare`. This loads no torch."""

from __future__ import annotations

import contextlib
from pathlib import Path
from typing import Any

from ..hooks.wrapping import after_import
from ..launch.mailbox import Request
from ..recording import saving
from ..recording.observer import Observer
from ..recording.watch import ObserverFactory
from .subjects import Variant

_until_the_exit = contextlib.ExitStack()


def start_compare(request: Request) -> ObserverFactory:
    def set_up(torch: Any) -> None:
        from . import hooks

        # A kernel that varies does so by rounding, which is no reason to stop a comparison.
        torch.use_deterministic_algorithms(True, warn_only=True)
        _until_the_exit.enter_context(hooks.installed(Path(request.folder)))

    def make_measurer(path: Path) -> Observer:
        from .observer import Measurer

        return Measurer(path, Variant(**request.options))

    saving.watch()
    after_import("torch", set_up)
    # Inductor then calls torch's random operators, in place of code of its own.
    after_import("torch._inductor.config", lambda config: setattr(config, "fallback_random", True))
    return make_measurer
