"""Every private name of torch that recording uses, each behind a probe."""

from __future__ import annotations

import contextlib
import importlib
import operator
from collections.abc import Iterator
from typing import Any

import torch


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
    """Make the kernels within a mode's call honour a pending `conj()` or negation."""
    for key in _LAZY_VALUE_KEYS:
        _exclude_key(key, False)


def loss_scale_of(scaler: Any) -> torch.Tensor | None:
    """The scaler's scale, without the wait for the device that `get_scale()` has."""
    return scaler._scale


def has_own_dispatch(tensor: torch.Tensor) -> bool:
    """Whether it is of a subclass that serves the operators itself."""
    return type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__


def has_own_memory(subclass: torch.Tensor) -> bool:
    """Whether the tensor's storage has memory. That of a subclass which wraps others has none."""
    try:
        return bool(subclass.untyped_storage().data_ptr())
    except RuntimeError:
        return False


def schema_of(function: Any) -> Any:
    """The operator's schema. None for one that takes functions, such as `torch.cond`."""
    return getattr(function, "_schema", None)


def has_no_kernel_for_xpu(name: str) -> bool:
    has_kernel = _find("torch", "_C._dispatch_has_kernel_for_dispatch_key")
    keys = ("XPU", "CompositeExplicitAutograd", "CompositeImplicitAutograd")
    return "::" in name and not any(has_kernel(name, key) for key in keys)


def sparse_coo_parts(tensor: torch.Tensor) -> list[torch.Tensor]:
    """The public accessors refuse a tensor that is not coalesced."""
    return [tensor._indices(), tensor._values()]


def guards_notice_any_mode() -> bool:
    """Whether Dynamo's guards fail when a dispatch mode is on that was off as they were made."""
    guards = _find("torch", "_C._dynamo.guards")
    return not hasattr(guards, "set_is_in_mode_without_ignore_compile_internals")


def route_higher_order_operators(mode_class: Any) -> None:
    """Give `torch.cond` and its kin a rule for the mode, without which older versions raise."""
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


def version_of(tensor: torch.Tensor) -> int:
    """A number that grows when the tensor is changed in place. An inference tensor has none."""
    return 0 if tensor.is_inference() else tensor._version


@contextlib.contextmanager
def compiler_settings(*, is_off: bool, fallback_random: bool) -> Iterator[None]:
    dynamo, inductor = (_find(f"torch.{name}.config", "patch") for name in ("_dynamo", "_inductor"))
    with dynamo({"disable": True} if is_off else {}), inductor(fallback_random=fallback_random):
        yield
