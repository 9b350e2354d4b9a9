"""What each Python process of a launched program does before the program's own code runs."""

from __future__ import annotations

import os
import sys
from typing import TYPE_CHECKING

from wrapt import register_post_import_hook

from .. import _autoload
from ..launch import children, environment, mailbox, seeding
from ..testing import simulate_xpu

if TYPE_CHECKING:
    from ..recording.watch import ObserverFactory


def join() -> None:
    """Nothing here imports torch. The hooks run in this order when the program does."""
    register_post_import_hook(lambda torch: _autoload(), "torch")
    children.keep_in_the_run()
    if environment.SIMULATE in os.environ:
        register_post_import_hook(lambda torch: _simulate(), "torch")
    if seeding.VARIABLE in os.environ:
        seeding.seed_this_process()
    if mailbox.VARIABLE in os.environ:
        from ..recording.process import watch_this_process

        request = mailbox.Request.from_environment()
        watch_this_process(request, _start_tool(request))


def _simulate() -> None:
    try:
        simulate_xpu()
    except RuntimeError as error:  # a traceback would only point at the program's `import torch`
        print(f"xpu-compile-enable: error: {error}", file=sys.stderr)
        raise SystemExit(2) from None


def _start_tool(request: mailbox.Request) -> ObserverFactory:
    if request.tool == "audit":
        from ..audit.tool import start_audit

        return start_audit(request)
    from ..recording.tool import start_check

    return start_check(request)
