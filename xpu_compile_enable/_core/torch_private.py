"""Every private name of torch that the plugin calls, each behind a probe.

A missing name makes the patch that needs it `unsupported`, with the name as the reason.
"""

from __future__ import annotations

import contextlib
import functools
import operator
import warnings
from collections.abc import Iterator
from typing import Any, Callable

import torch

from .patch import Unsupported
from .undo import Function, Undo
from .versions import torch_minor


def _find(path: str, owner: object = torch) -> Any:
    try:
        return operator.attrgetter(path)(owner)
    except AttributeError:
        raise Unsupported(f"this torch has no {path}") from None


def find_operator(qualified_name: str) -> Any:
    """The overload "namespace::name.overload", or without the last part, the default one."""
    namespace, _, name = qualified_name.partition("::")
    name, _, overload = name.partition(".")
    try:
        return getattr(getattr(getattr(torch.ops, namespace), name), overload or "default")
    except (AttributeError, RuntimeError):
        raise Unsupported(f"operator {qualified_name} does not exist") from None


def require_operator(qualified_name: str) -> None:
    """As find_operator, in a tenth of the time."""
    if not _find("_C._dispatch_has_kernel")(qualified_name):
        raise Unsupported(f"operator {qualified_name} does not exist")


def schemas(unqualified_operator: str) -> list[Any]:
    """The schema of each overload of "namespace::name"."""
    return _find("_C._jit_get_schemas_for_operator")(unqualified_operator)


def schema_of(qualified_name: str) -> Any:
    return _find("_schema", find_operator(qualified_name))


def dispatch_key(name: str) -> Any:
    return _find(f"_C.DispatchKey.{name}")


def keyset_of(name: str) -> Any:
    return _find("_C.DispatchKeySet")(dispatch_key(name))


def has_kernel(qualified_name: str, key: str) -> bool:
    """Whether a kernel is registered on exactly this dispatch key."""
    if not _find("_C._dispatch_has_kernel")(qualified_name):  # TorchScript's own have schemas too
        return False
    return _find("_C._dispatch_has_kernel_for_dispatch_key")(qualified_name, key)


def register_kernel(
    undo: Undo,
    qualified_name: str,
    key: str,
    kernel: Function,
    *,
    with_keyset: bool = False,
    overridable: bool = False,
) -> None:
    """Put a Python kernel on a dispatch key until `undo` closes. Dynamo never traces it.

    A later registration from Python raises, unless this one is `overridable`: then it wins.
    """
    namespace, name = qualified_name.split("::")
    library = torch.library.Library(namespace, "IMPL")
    undo.callback(_find("_destroy", library))
    with _without_the_warning_of_an_override():
        library.impl(name, hidden_from_dynamo(kernel), key, with_keyset=with_keyset)
    if overridable:
        claims = _find("_op_impls", library)
        _find("library._impls").difference_update(claims)
        claims.clear()


@contextlib.contextmanager
def _without_the_warning_of_an_override() -> Iterator[None]:
    """catch_warnings() would swap the filters under other threads."""
    message = "(?s).*Overriding a previously registered kernel"
    warnings.filterwarnings("ignore", message)
    try:
        yield
    finally:
        filters: Any = warnings.filters
        for entry in [one for one in filters if one[1] and one[1].pattern == message]:
            filters.remove(entry)


def has_python_kernel(qualified_name: str, key: str) -> bool:
    return f"{qualified_name.replace('::', '/')}/{key}" in _find("library._impls")


def hidden_from_dynamo(function: Function) -> Function:
    """As torch.compiler.disable(), which would load Dynamo, and so take seconds."""
    set_eval_frame = _find("_C._dynamo.eval_frame.set_eval_frame")

    def hidden(*args: Any, **kwargs: Any) -> Any:
        tracer = set_eval_frame(None)
        try:
            return function(*args, **kwargs)
        finally:
            set_eval_frame(tracer)

    _never_trace(hidden.__code__)
    return hidden


@functools.cache
def _never_trace(code: Any) -> None:
    frames = _find("_C._dynamo.eval_frame")
    if hasattr(frames, "skip_code"):  # up to torch 2.6
        frames.skip_code(code)
    else:
        action = _find("_FrameAction", frames)
        strategy = _find("_FrameExecStrategy", frames)(action.SKIP, action.DEFAULT)
        _find("set_code_exec_strategy", frames)(code, strategy)


def determinism_switch() -> tuple[object, str]:
    """The owner and name of the function in which every way to turn determinism on ends."""
    _find("_C._set_deterministic_algorithms")
    return _find("_C"), "_set_deterministic_algorithms"


def excluding_dispatch_keys(*names: str) -> Callable[[], Any]:
    """Makes context managers within which the dispatcher skips these keys."""
    keys = functools.reduce(operator.or_, map(keyset_of, names))
    return functools.partial(_find("_C._ExcludeDispatchKeyGuard"), keys)


def below_autograd() -> Any:
    """A context manager within which a dispatch mode sees operators before they are decomposed."""
    return _find("_C._AutoDispatchBelowAutograd")()


@contextlib.contextmanager
def pushed(mode: Any) -> Iterator[None]:
    """`with mode`, without the global flags at which torch.compile gives up and runs eagerly."""
    _find("_C._push_on_torch_dispatch_stack")(mode)
    try:
        yield
    finally:
        if _find("_C._len_torch_dispatch_stack")():
            _find("_C._pop_torch_dispatch_stack")(None)


def shared_autograd_kernel(overload: Any) -> Function:
    """The autograd kernel for all devices, which one on a single device's key hides."""
    call, key = _find("_op_dk", overload), dispatch_key("Autograd")
    no_torch_function = torch_function_guard()

    def kernel(*args: Any) -> Any:
        with no_torch_function():  # as when the dispatcher calls it
            return call(key, *args)

    return kernel


def inside_torch_func() -> Callable[[], bool]:
    """Tells whether a transform of torch.func is running."""
    return _find("_C._are_functorch_transforms_active")


def torch_function_guard() -> Callable[[], Any]:
    """A context manager class that switches `__torch_function__` off."""
    return _find("_C.DisableTorchFunction")


def native_function(name: str) -> Function:
    """What torch.nn.functional calls when determinism is off."""
    return _find(f"_C._nn.{name}")


def python_alerts() -> Any:
    """The module whose `alert_not_deterministic` torchvision calls from Python."""
    _find("_prims_common.alert_not_deterministic")
    return _find("_prims_common")


def suggest_memory_format(tensor: torch.Tensor) -> torch.memory_format:
    return _find("_prims_common.suggest_memory_format")(tensor)


def assert_on_device(condition: torch.Tensor, message: str) -> None:
    """Raises on the CPU. A GPU checks it later, so that the host need not wait."""
    if condition.is_xpu and torch_minor() < (2, 6):  # XPU has no kernel for it yet
        condition = condition.cpu()
    _find("_assert_async")(condition, message)


def inductors_allocator(device_type: str) -> Function:
    """torch.empty_strided on the current device, in a quarter of the time and with no NaN fill."""
    return _find(f"_C._dynamo.guards._empty_strided_{device_type}")
