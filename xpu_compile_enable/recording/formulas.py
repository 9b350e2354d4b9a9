"""Keeps autograd's usual formula for the operators that get another under a dispatch mode."""

from __future__ import annotations

import contextlib
from typing import Any, Callable

from . import _torch_private


def run_unobserved(node: Any, afterwards: Callable[[Any, Any], None]) -> None:
    """Hide this node's backward from the mode. `afterwards` gets its results and its gradients."""
    hiding = contextlib.ExitStack()

    def hide(gradients: Any) -> None:
        hiding.enter_context(_torch_private.no_dispatch_modes())

    def show(results: Any, gradients: Any) -> None:
        hiding.close()
        afterwards(results, gradients)

    node.register_prehook(hide)
    node.register_hook(show)
