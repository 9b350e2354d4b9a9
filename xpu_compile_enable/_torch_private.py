"""Every private name of torch that the patches call, each behind a probe.

A missing name makes the patch that needs it `unsupported`, with the name as the reason.
"""

from __future__ import annotations

import operator
from typing import Any, Callable

import torch

from ._patch import Unsupported
from ._undo import Undo


def _find(path: str, owner: object = torch) -> Any:
    try:
        return operator.attrgetter(path)(owner)
    except AttributeError:
        raise Unsupported(f"this torch has no {path}") from None


def find_operator(qualified_name: str) -> Any:
    """The default overload of "namespace::name"."""
    namespace, name = qualified_name.split("::")
    try:
        return getattr(getattr(torch.ops, namespace), name).default
    except (AttributeError, RuntimeError):
        raise Unsupported(f"operator {qualified_name} does not exist") from None


def dispatch_key(name: str) -> Any:
    return _find(f"_C.DispatchKey.{name}")


def has_kernel(qualified_name: str, key: str) -> bool:
    """Whether a kernel is registered on exactly this dispatch key."""
    return _find("_C._dispatch_has_kernel_for_dispatch_key")(qualified_name, key)


def register_kernel(
    undo: Undo,
    qualified_name: str,
    key: str,
    kernel: Callable[..., Any],
    *,
    with_keyset: bool = False,
    overridable: bool = False,
) -> None:
    """Put a Python kernel on a dispatch key until `undo` closes.

    A later registration from Python raises, unless this one is `overridable`: then it wins.
    """
    namespace, name = qualified_name.split("::")
    library = torch.library.Library(namespace, "IMPL")
    undo.callback(_find("_destroy", library))
    library.impl(name, kernel, key, with_keyset=with_keyset)
    if overridable:
        claims = _find("_op_impls", library)
        _find("library._impls").difference_update(claims)
        claims.clear()


def excluding_dispatch_key(name: str) -> Callable[[], Any]:
    """Makes context managers within which the dispatcher skips this key."""
    guard = _find("_C._ExcludeDispatchKeyGuard")
    keys = _find("_C.DispatchKeySet")(dispatch_key(name))
    return lambda: guard(keys)


def shared_autograd_kernel(overload: Any) -> Callable[..., Any]:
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


def native_resize(name: str) -> Callable[..., torch.Tensor]:
    """What F.interpolate calls when it takes no detour."""
    return _find(f"_C._nn.{name}")


def python_alerts() -> Any:
    """The module whose `alert_not_deterministic` torchvision calls from Python."""
    _find("_prims_common.alert_not_deterministic")
    return _find("_prims_common")
