"""What this folder does with the private names of torch's compiler, which `private_names` lists."""

from __future__ import annotations

import contextvars
import sys
from typing import Any

from .._core import torch_private
from .._core.private_names import find, optional, place, require_in_code
from .._core.undo import Function, Undo

Table = dict[Any, Function]  # decompositions, by operator
Place = tuple[Any, str]  # the first two arguments of `Undo.wrap`


def autograd_tracer() -> Place:
    """The function that traces both passes for torch.compile's backends. Export does not use it."""
    name = "torch._dynamo.backends.common:aot_module_simplified"
    found = place(name)
    require_in_code(f"{name}.decompositions")
    return found


def in_graph_rule() -> Place:
    """The function that tells Dynamo whether `allow_in_graph` was called on a function."""
    return place("torch._dynamo.trace_rules:is_callable_allowed")


def inductor_entry() -> Place:
    name = "torch._inductor.compile_fx:compile_fx"
    found = place(name)
    require_in_code(f"{name}.config_patches")
    return found


def cache_key_maker() -> Place:
    """A constructor. The new object's attributes form the keys of the compiler's caches on disk."""
    return place("torch._inductor.codecache:FxGraphHashDetails.__init__")


def scan_maker() -> Place:
    return place("torch._inductor.ir:Scan.create")


def scan_splitter() -> Place:
    name = "torch._inductor.ir:Scan.num_splits"
    found = place(name)
    for parameter in ("device", "dtype"):
        require_in_code(f"{name}.{parameter}")
    return found


def kernel_tuner() -> Place:
    tuner = "torch._inductor.runtime.triton_heuristics:CachingAutotuner"
    for attribute in ("custom_kernel", "device_props", "inductor_meta", "launchers"):
        require_in_code(f"{tuner}.{attribute}")
    return place(f"{tuner}.autotune_to_one_config")


def subgraph_lowering() -> Place:
    """The method that lowers one operator of a subgraph, such as flex_attention's score_mod."""
    return place("torch._inductor.subgraph_lowering:PointwiseSubgraphLowering.call_function")


def input_namer() -> Function:
    """A function that gives the name of a value of Inductor's, or None if it is not an input."""
    kind = find("torch._inductor.ir:InputBuffer")

    def name_of(value: Any) -> str | None:
        while type(value).__name__ in ("TensorBox", "StorageBox"):
            value = value.data
        return value.name if isinstance(value, kind) else None

    return name_of


def decomposition_named(name: str) -> Place:
    return place(f"torch._decomp.decompositions:{name}")


def inductor_config() -> Any:
    return find("torch._inductor:config")


def deterministic_setting_of_a_thread() -> Any:
    """The object behind `config.deterministic`, or None unless each thread has its own value."""
    setting = find("torch._inductor.config:_config").get("deterministic")
    is_by_thread = isinstance(getattr(setting, "user_override", None), contextvars.ContextVar)
    return setting if is_by_thread else None


def lowered_operator_finder() -> Function:
    """A function that gives the operator for which Inductor is writing code just now."""
    state = find("torch._inductor.virtualized:V")
    require_in_code("torch._inductor.graph:GraphLowering.current_node")
    return lambda: state.graph.current_node.target


def inductor_is_loaded() -> bool:
    return "torch._inductor.compile_fx" in sys.modules


def operators_that_inductor_writes() -> set[Any]:
    """The operators for which Inductor writes its own code, where it could call a kernel."""
    module = "torch._inductor.lowering"
    return set(find(f"{module}:lowerings")) - set(find(f"{module}:fallbacks"))


def decomposition_of(overload: Any) -> Function | None:
    return (optional("torch._decomp:decomposition_table") or {}).get(overload)


def resized_sides() -> Function:
    """A function that gives the output's sides, from the input's shape and a size or factors."""
    return find("torch._decomp.decompositions:upsample_compute_output_size")


def known_while_tracing() -> Function:
    """A function that tells whether a condition on sizes holds for every size that may come."""
    return find("torch.fx.experimental.symbolic_shapes:statically_known_true")


def wrap_tracing_kernel(undo: Undo, overload: Any, key: str, wrapper: Function) -> None:
    """As `Undo.wrap`, for the Python kernel that tracing prefers on this key, if there is one."""
    kernels = find("torch._ops:OpOverload.py_kernels", overload)
    cache = find("torch._ops:OpOverload._dispatch_cache", overload)
    dispatch_key = torch_private.dispatch_key(key)

    def use(kernel: Function) -> None:
        kernels[dispatch_key] = kernel
        cache.clear()

    if original := kernels.get(dispatch_key):
        undo.callback(use, original)
        use(lambda *args, **kwargs: wrapper(original, *args, **kwargs))
