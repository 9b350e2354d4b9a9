"""Every private name of torch that recording uses, each behind a probe."""

from __future__ import annotations

import importlib
import operator
from types import ModuleType
from typing import Any, Callable

import torch
import wrapt

from .._core.versions import torch_minor


def _find(module: str, path: str) -> Any:
    try:
        return operator.attrgetter(path)(importlib.import_module(module))
    except (ImportError, AttributeError):
        raise RuntimeError(
            f"xpu-compile-enable cannot record on torch {torch.__version__}, "
            f"which has no {module}.{path}"
        ) from None


DispatchMode = _find("torch.utils._python_dispatch", "TorchDispatchMode")
leaves = _find("torch.utils._pytree", "tree_leaves")
no_dispatch_modes = _find("torch", "_C._DisableTorchDispatch")
no_torch_function = _find("torch", "_C.DisableTorchFunction")
running_autograd_node = _find("torch", "_C._current_autograd_node")
next_node_number = _find("torch", "_C._autograd._get_sequence_nr")
node_number = operator.methodcaller("_sequence_nr")
is_lazy_zero = _find("torch", "Tensor._is_zerotensor")
is_view = _find("torch", "Tensor._is_view")
cudnn_benchmarks = _find("torch", "_C._get_cudnn_benchmark")
MODULE_CALL = _find("torch", "nn.Module._call_impl.__code__")
BACKWARD_CALL = _find("torch.autograd.graph", "_engine_run_backward.__code__")
(OPTIMIZER_STEP,) = (
    constant
    for constant in _find("torch.optim", "Optimizer.profile_hook_step.__code__.co_consts")
    if isinstance(constant, type(MODULE_CALL))
)

LoaderIterator = _find("torch.utils.data.dataloader", "_BaseDataLoaderIter")
FETCHERS = [
    _find("torch.utils.data._utils.fetch", name)
    for name in ("_MapDatasetFetcher", "_IterableDatasetFetcher")
]

_infra_mode = _find("torch", "_C._get_dispatch_mode")
_FAKE = _find("torch", "_C._TorchDispatchModeKey.FAKE")
_tracing_context = _find("torch._guards", "TracingContext.try_get")
_exclude_key = _find("torch", "_C._dispatch_tls_set_dispatch_key_excluded")
_LAZY_VALUE_KEYS = [
    _find("torch", f"_C.DispatchKey.{name}") for name in ("Conjugate", "Negative", "ZeroTensor")
]


def is_tracing() -> bool:
    """Whether a compiler is at work. What it runs depends on its caches, and is no result."""
    return _tracing_context() is not None or _infra_mode(_FAKE) is not None


def honour_lazy_values() -> None:
    """For the rest of a mode's call. Otherwise the kernels within ignore a pending `conj()`."""
    for key in _LAZY_VALUE_KEYS:
        _exclude_key(key, False)


def loss_scale_of(scaler: Any) -> torch.Tensor | None:
    """`get_scale()` would wait for the device."""
    return scaler._scale


def has_own_dispatch(tensor: torch.Tensor) -> bool:
    """Whether it is of a subclass that serves the operators itself."""
    return type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__


def has_own_memory(subclass: torch.Tensor) -> bool:
    """A subclass that only wraps other tensors has a storage with no memory in it."""
    try:
        return bool(subclass.untyped_storage().data_ptr())
    except RuntimeError:
        return False


def schema_of(function: Any) -> Any:
    """None for an operator that takes functions, such as `torch.cond`."""
    return getattr(function, "_schema", None)


def has_no_kernel_for_xpu(name: str) -> bool:
    has_kernel = _find("torch", "_C._dispatch_has_kernel_for_dispatch_key")
    keys = ("XPU", "CompositeExplicitAutograd", "CompositeImplicitAutograd")
    return "::" in name and not any(has_kernel(name, key) for key in keys)


def sparse_coo_parts(tensor: torch.Tensor) -> list[torch.Tensor]:
    """The public accessors refuse a tensor that is not coalesced."""
    return [tensor._indices(), tensor._values()]


def wrap_compiled_graphs(wrapper: Callable[..., Any], if_absent: Callable[[], None]) -> None:
    """Wrap every call of a graph that Inductor compiled, once Inductor is imported."""

    def wrap(module: ModuleType) -> None:
        if hasattr(module, "CompiledFxGraph"):
            wrapt.wrap_function_wrapper(module, "CompiledFxGraph.__call__", wrapper)
        else:
            if_absent()

    home = "output_code" if torch_minor() >= (2, 6) else "codecache"
    wrapt.register_post_import_hook(wrap, f"torch._inductor.{home}")


def wrap_guard_building(wrapper: Callable[..., Any]) -> None:
    """Wrap the making of Dynamo's guards, in the versions where they notice any dispatch mode."""
    guards = _find("torch", "_C._dynamo.guards")
    if not hasattr(guards, "set_is_in_mode_without_ignore_compile_internals"):
        manager = _find("torch._dynamo.guards", "CheckFunctionManager")
        wrapt.wrap_function_wrapper(manager, "__init__", wrapper)


def wrap_jit_tracing(wrapper: Callable[..., Any]) -> None:
    """Wrap each way into TorchScript's tracer, as far as this torch has them."""
    core = _find("torch", "_C")
    for owner in (core, getattr(core, "ScriptModule", None)):
        for name in dir(owner):
            if name.startswith("_create_") and ("from_trace" in name or "by_tracing" in name):
                wrapt.wrap_function_wrapper(owner, name, wrapper)


def route_higher_order_operators(mode_class: Any) -> None:
    """Older versions raise for `torch.cond` and its kin, unless each has a rule for the mode."""
    if not hasattr(DispatchMode, "supports_higher_order_operators"):
        for each in _find("torch._ops", "_higher_order_ops").values():
            each.py_impl(mode_class)(
                lambda mode, *args, _each=each, **kwargs: mode.dispatch(_each, (), args, kwargs)
            )


def inputs_written_by(graph: Any, inputs: list[Any]) -> list[Any]:
    return [inputs[index] for index in sorted(getattr(graph, "mutated_input_idxs", ()))]


def has_compiled() -> bool:
    return bool(_find("torch._dynamo.utils", "counters")["stats"]["unique_graphs"])


def is_fake(tensor: torch.Tensor) -> bool:
    """Whether a compiler made it to trace with, so that it has no values."""
    return _find("torch._subclasses.fake_tensor", "is_fake")(tensor)
