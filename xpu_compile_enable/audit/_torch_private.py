"""Every private name of torch that only the audit uses, each behind a probe."""

from __future__ import annotations

import contextlib
import importlib
import operator
from collections.abc import Iterator
from typing import Any, Callable

import torch

from .findings import CannotJudge


def _find(module: str, path: str) -> Any:
    """Look up a private name of torch.

    Called at each use, so a torch that lacks a name loses only the calls that need it.
    """
    try:
        return operator.attrgetter(path)(importlib.import_module(module))
    except (ImportError, AttributeError):
        raise CannotJudge(f"this torch has no {module}.{path}") from None


def decomposition_of(function: Any) -> Callable[..., Any] | None:
    found: Callable[..., Any] | None = _find("torch._decomp", "decomposition_table").get(function)
    return found


def no_autocast() -> Any:
    return _find("torch", "_C._DisableAutocast")()


def without_modes() -> Any:
    """Takes the dispatch modes off their stack, and leaves the compiler free to push its own."""
    return _find("torch.utils._python_dispatch", "_disable_current_modes")()


@contextlib.contextmanager
def autograd_again() -> Iterator[None]:
    """Let autograd record again.

    A dispatch mode runs below autograd, which records nothing there.
    """
    with contextlib.ExitStack() as stack:
        for name in ("AutogradFunctionality", "ADInplaceOrView"):
            key = _find("torch", f"_C.DispatchKey.{name}")
            stack.enter_context(_find("torch", "_C._SetExcludeDispatchKeyGuard")(key, False))
        stack.enter_context(torch.enable_grad())
        yield


def generated_code_of(compiled: Any) -> Any:
    """The function that Inductor generated, before it is wrapped in a CUDA graph.

    Such a graph cannot be replayed out of turn.
    """
    return getattr(compiled, "current_callable", None)


def compile_with_inductor(graph: torch.fx.GraphModule, inputs: list[Any]) -> Any:
    return _find("torch._inductor", "compile")(graph, inputs, {"triton.cudagraphs": False})
