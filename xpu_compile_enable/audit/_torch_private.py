"""Every private name of torch that only the audit uses, each behind a probe."""

from __future__ import annotations

import contextlib
import importlib
import operator
from collections.abc import Iterator
from types import ModuleType
from typing import Any, Callable

import torch
import wrapt

from .findings import CannotJudge


def _find(module: str, path: str) -> Any:
    """Called at each use, so a torch that lacks a name loses only the calls that need it."""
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
    """A dispatch mode runs below autograd, which records nothing there."""
    with contextlib.ExitStack() as stack:
        for name in ("AutogradFunctionality", "ADInplaceOrView"):
            key = _find("torch", f"_C.DispatchKey.{name}")
            stack.enter_context(_find("torch", "_C._SetExcludeDispatchKeyGuard")(key, False))
        stack.enter_context(torch.enable_grad())
        yield


def wrap_graph_compiling(wrapper: Callable[..., Any]) -> None:
    """Wrap the function that turns a graph into a `CompiledFxGraph`, once Inductor is imported."""

    def wrap(module: ModuleType) -> None:
        if hasattr(module, "fx_codegen_and_compile"):
            wrapt.wrap_function_wrapper(module, "fx_codegen_and_compile", wrapper)

    wrapt.register_post_import_hook(wrap, "torch._inductor.compile_fx")


def generated_code_of(compiled: Any) -> Any:
    """Before Inductor wraps it in a CUDA graph, which cannot be replayed out of turn."""
    return getattr(compiled, "current_callable", None)


def compile_with_inductor(graph: torch.fx.GraphModule, inputs: list[Any]) -> Any:
    return _find("torch._inductor", "compile")(graph, inputs, {"triton.cudagraphs": False})
