"""Every private name of torch's compiler that this folder uses, each behind a probe."""

from __future__ import annotations

import importlib
import operator
import sys
from typing import Any

from .._core import torch_private
from .._core.patch import Unsupported
from .._core.undo import Function, Undo

Table = dict[Any, Function]  # decompositions, by operator


def _find(module: str, path: str) -> Any:
    name = f"torch.{module}"
    try:
        return operator.attrgetter(path)(sys.modules.get(name) or importlib.import_module(name))
    except (ImportError, AttributeError):
        raise Unsupported(f"this torch has no {name}.{path}") from None


def _place(module: str, owner: str, name: str) -> tuple[Any, str]:
    """The first two arguments of `Undo.wrap`, for a class's method or a module's function."""
    _find(module, f"{owner}.{name}" if owner else name)
    return _find(module, owner) if owner else sys.modules[f"torch.{module}"], name


def autograd_tracer() -> tuple[Any, str]:
    """Traces both passes for each backend of torch.compile. Export does not come this way."""
    return _place("_dynamo.backends.common", "", "aot_module_simplified")


def in_graph_rule() -> tuple[Any, str]:
    """Tells Dynamo whether `allow_in_graph` was called on a function."""
    return _place("_dynamo.trace_rules", "", "is_callable_allowed")


def inductor_entry() -> tuple[Any, str]:
    return _place("_inductor.compile_fx", "", "compile_fx")


def cache_key_maker() -> tuple[Any, str]:
    """Its object's attributes are the key of the FX graph cache, and part of AOTAutograd's."""
    return _place("_inductor.codecache", "FxGraphHashDetails", "__init__")


def scan_maker() -> tuple[Any, str]:
    return _place("_inductor.ir", "Scan", "create")


def scan_splitter() -> tuple[Any, str]:
    return _place("_inductor.ir", "Scan", "num_splits")


def kernel_tuner() -> tuple[Any, str]:
    module = "_inductor.runtime.triton_heuristics"
    return _place(module, "CachingAutotuner", "autotune_to_one_config")


def decomposition_named(name: str) -> tuple[Any, str]:
    return _place("_decomp.decompositions", "", name)


def inductor_config() -> Any:
    return _find("_inductor", "config")


def lowering_state() -> Any:
    """Its `graph.current_node` is the call that Inductor is lowering."""
    return _find("_inductor.virtualized", "V")


def inductor_writes_code_for(overload: Any) -> bool:
    lowerings, fallbacks = (_find("_inductor.lowering", n) for n in ("lowerings", "fallbacks"))
    return overload in lowerings and overload not in fallbacks


def decomposition_of(overload: Any) -> Function | None:
    return _find("_decomp", "decomposition_table").get(overload)


def resized_sides() -> Function:
    """Gives the output's sides, from the input's shape and a size or scale factors."""
    return _find("_decomp.decompositions", "upsample_compute_output_size")


def wrap_tracing_kernel(undo: Undo, overload: Any, key: str, wrapper: Function) -> None:
    """As `Undo.wrap`, for the Python kernel that tracing prefers on this key, if there is one."""
    if not (hasattr(overload, "py_kernels") and hasattr(overload, "_dispatch_cache")):
        raise Unsupported("this torch has no OpOverload.py_kernels")
    dispatch_key = torch_private.dispatch_key(key)

    def use(kernel: Function) -> None:
        overload.py_kernels[dispatch_key] = kernel
        overload._dispatch_cache.clear()

    if original := overload.py_kernels.get(dispatch_key):
        undo.callback(use, original)
        use(lambda *args, **kwargs: wrapper(original, *args, **kwargs))
