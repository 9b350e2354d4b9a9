"""What each Python process of a launched program does before the program's own code runs."""

from __future__ import annotations

import os
import sys
from typing import TYPE_CHECKING

from .. import _autoload
from ..hooks import children, seeding
from ..hooks.wrapping import after_import
from ..launch import environment, mailbox
from ..testing import simulate_xpu

if TYPE_CHECKING:
    from ..recording.watch import ObserverFactory


def join() -> None:
    """Join the run, without importing torch. When the program does, the hooks run in this order."""
    after_import("torch", lambda torch: _activate())
    children.keep_in_the_run()
    if environment.SIMULATE in os.environ:
        after_import("torch", lambda torch: _simulate())
    if seeding.VARIABLE in os.environ:
        seeding.seed_this_process()
    if mailbox.VARIABLE in os.environ:
        from ..recording.process import watch_this_process

        request = mailbox.Request.from_environment()
        watch_this_process(request, _start_tool(request))


def _activate() -> None:
    from .._engine import ledger

    _autoload()
    if problem := ledger.why_not_portable():
        _stop(problem)


def _simulate() -> None:
    try:
        simulate_xpu()
    except RuntimeError as error:
        _stop(str(error))


def _stop(problem: str) -> None:
    """End the program. A traceback would only point at its `import torch`."""
    print(f"xpu-compile-enable: error: {problem}", file=sys.stderr)
    raise SystemExit(2) from None


def _start_tool(request: mailbox.Request) -> ObserverFactory:
    if request.tool == "audit":
        from ..audit.tool import start_audit

        return start_audit(request)
    if request.tool == "compare":
        from ..compare.tool import start_compare

        return start_compare(request)
    from ..recording.tool import start_check

    return start_check(request)
