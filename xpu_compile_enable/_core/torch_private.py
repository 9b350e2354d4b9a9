"""What the patches do with torch's private names, which `private_names` lists.

A function here raises Unsupported if it needs a name that this torch lacks. Patches call these
functions while they are applied, so a missing name never surfaces in the middle of an operator.
"""

from __future__ import annotations

import contextlib
import functools
import operator
import sys
import warnings
from collections.abc import Iterator
from typing import Any, Callable

import torch

from .patch import Unsupported
from .private_names import find, optional, place
from .undo import Function, Undo
from .versions import torch_minor


def find_operator(qualified_name: str) -> Any:
    """The operator "namespace::name.overload". Without ".overload", its default overload."""
    namespace, _, name = qualified_name.partition("::")
    name, _, overload = name.partition(".")
    try:
        return getattr(getattr(getattr(torch.ops, namespace), name), overload or "default")
    except (AttributeError, RuntimeError):
        raise Unsupported(f"operator {qualified_name} does not exist") from None


def require_operator(qualified_name: str) -> None:
    """Raise as `find_operator` does. Where the operator exists, this takes a tenth of the time."""
    exists = optional("torch._C:_dispatch_has_kernel")
    if not (exists and exists(qualified_name)):
        find_operator(qualified_name)


def schema_of(qualified_name: str) -> Any:
    return find("torch._ops:OpOverload._schema", find_operator(qualified_name))


def schemas(name_without_overload: str) -> list[Any]:
    """The schema of each overload of "namespace::name", or [] if there is no such operator."""
    namespace, _, name = name_without_overload.partition("::")
    packet = getattr(getattr(torch.ops, namespace), name, None)
    overloads = packet.overloads() if packet else []
    return [schema_of(f"{name_without_overload}.{overload}") for overload in overloads]


def dispatch_key(name: str) -> Any:
    key = getattr(find("torch._C:DispatchKey"), name, None)
    if key is None:
        raise Unsupported(f"this torch has no dispatch key {name}")
    return key


def keyset_of(name: str) -> Any:
    return find("torch._C:DispatchKeySet")(dispatch_key(name))


def key_remover() -> Function:
    """A function of a key set and a key, which gives the set without that key."""
    return find("torch._C:DispatchKeySet.remove")


def next_key_finder() -> Function:
    """A function that gives the first key of a key set, or None if this torch cannot tell."""
    return optional("torch._C:DispatchKeySet.highestPriorityTypeId") or (lambda keyset: None)


def redispatcher(qualified_name: str) -> Function:
    """A function that calls the operator with the key set that is its first argument."""
    return find("torch._ops:OpOverload.redispatch", find_operator(qualified_name))


def composite_kernel(qualified_name: str) -> Function:
    """The stock kernel that states the operator in terms of other operators."""
    return find("torch._ops:OpOverload.decompose", find_operator(qualified_name))


def has_kernel(qualified_name: str, key: str) -> bool:
    """Whether a kernel is registered on exactly this dispatch key."""
    try:
        return find("torch._C:_dispatch_has_kernel_for_dispatch_key")(qualified_name, key)
    except RuntimeError:  # an overload that only TorchScript knows
        return False


def register_kernel(
    undo: Undo,
    qualified_name: str,
    key: str,
    kernel: Function,
    *,
    with_keyset: bool = False,
    overridable: bool = False,
) -> None:
    """Put a Python kernel on a dispatch key until `undo` closes. Dynamo never traces the kernel.

    torch refuses a second Python kernel on the same key. If ours is `overridable`, a second kernel
    is accepted, and takes the place of ours.
    """
    namespace, name = qualified_name.split("::")
    library = library_until(undo, namespace)
    with without_the_warning_of_an_override():
        library.impl(name, hidden_from_dynamo(kernel), key, with_keyset=with_keyset)
    if overridable:
        claims = find("torch.library:Library._op_impls", library)
        find("torch.library:_impls").difference_update(claims)
        claims.clear()


def library_until(undo: Undo, namespace: str) -> torch.library.Library:
    """A library whose kernels are removed when `undo` closes."""
    library = torch.library.Library(namespace, "IMPL")
    # Dropping the last reference to a library also removes its kernels.
    undo.callback(optional("torch.library:Library._destroy", library) or (lambda: library))
    return library


@contextlib.contextmanager
def without_the_warning_of_an_override() -> Iterator[None]:
    """This avoids `warnings.catch_warnings`, which would also swap other threads' filters."""
    message = "(?s).*Overriding a previously registered kernel"
    warnings.filterwarnings("ignore", message)
    try:
        yield
    finally:
        filters: Any = warnings.filters
        for entry in [one for one in filters if one[1] and one[1].pattern == message]:
            filters.remove(entry)


def key_is_free(qualified_name: str, key: str) -> bool:
    """Whether we can register an overridable kernel: no other Python kernel holds this key."""
    taken = optional("torch.library:_impls")
    claims = optional("torch.library:Library._op_impls", torch.library.Library("aten", "IMPL"))
    if taken is None or claims is None:
        return False
    return f"{qualified_name.replace('::', '/')}/{key}" not in taken


def hidden_from_dynamo(function: Function) -> Function:
    """As `torch.compiler.disable`, but without the seconds that loading Dynamo takes."""
    set_eval_frame = optional("torch._C:_dynamo.eval_frame.set_eval_frame")

    def hidden(*args: Any, **kwargs: Any) -> Any:
        tracer = set_eval_frame(None)
        try:
            return function(*args, **kwargs)
        finally:
            set_eval_frame(tracer)

    if set_eval_frame and _stop_tracing(hidden.__code__):
        return hidden
    disabled = functools.cache(lambda: torch.compiler.disable(function))

    def hidden_once_dynamo_is_loaded(*args: Any, **kwargs: Any) -> Any:
        return (disabled() if "torch._dynamo" in sys.modules else function)(*args, **kwargs)

    return hidden_once_dynamo_is_loaded


@functools.cache
def _stop_tracing(code: Any) -> bool:
    """Tell Dynamo to skip every frame of this code. False if this torch offers no way."""
    frames = "torch._C:_dynamo.eval_frame"
    if skip_code := optional(f"{frames}.skip_code"):  # up to torch 2.6
        skip_code(code)
        return True
    try:
        action = find(f"{frames}._FrameAction")
        strategy = find(f"{frames}._FrameExecStrategy")(action.SKIP, action.DEFAULT)
        find(f"{frames}.set_code_exec_strategy")(code, strategy)
    except (Unsupported, AttributeError, TypeError):
        return False
    return True


def determinism_switches() -> list[tuple[object, str]]:
    """The owners and names of the functions through which determinism is turned on."""
    try:
        return [place("torch._C:_set_deterministic_algorithms")]  # both public functions call it
    except Unsupported:
        return [(torch, "use_deterministic_algorithms"), (torch, "set_deterministic_debug_mode")]


def excluding_dispatch_keys(*names: str) -> Callable[[], Any]:
    """A maker of context managers, within which the dispatcher skips these keys."""
    keys = functools.reduce(operator.or_, map(keyset_of, names))
    return functools.partial(find("torch._C:_ExcludeDispatchKeyGuard"), keys)


def below_autograd() -> Any:
    """A context manager within which a dispatch mode sees operators before they are decomposed."""
    return find("torch._C:_AutoDispatchBelowAutograd")()


@contextlib.contextmanager
def pushed(mode: Any) -> Iterator[None]:
    """As `with mode`, but without the global flags that make torch.compile run eagerly."""
    push, pop, depth = _mode_stack()
    push(mode)
    try:
        yield
    finally:
        if depth():
            pop(None)


@functools.cache
def _mode_stack() -> list[Function]:
    return [find(f"torch._C:_{verb}_torch_dispatch_stack") for verb in ("push_on", "pop", "len")]


def weak_table_by_tensor() -> Any:
    """A new dictionary that tells tensors apart by identity, and does not keep them alive."""
    return find("torch.utils.weak:WeakIdKeyDictionary")()


def kernel_on_key(overload: Any, key: str) -> Function:
    """The kernel that the dispatcher has on this key, and never a decomposition in Python."""
    return functools.partial(find("torch._ops:OpOverload._op_dk", overload), dispatch_key(key))


def shared_autograd_kernel(overload: Any) -> Function:
    """The stock kernel on the key "Autograd", even if ours hides it on a key like "AutogradXPU"."""
    call = kernel_on_key(overload, "Autograd")
    no_torch_function = torch_function_guard()

    def kernel(*args: Any) -> Any:
        with no_torch_function():  # as when the dispatcher calls a kernel
            return call(*args)

    return kernel


def is_ordinary(tensor: torch.Tensor) -> bool:
    """False for a subclass that serves operators itself, other than the compiler's stand-ins."""
    if type(tensor).__torch_dispatch__ is torch.Tensor.__torch_dispatch__:
        return True
    stand_ins = "fake_tensor:FakeTensor", "functional_tensor:FunctionalTensor"
    return any(isinstance(tensor, find(f"torch._subclasses.{name}")) for name in stand_ins)


def is_recording_a_model() -> bool:
    """Whether a graph is being traced that may leave the process: by anything but torch.compile."""
    if hasattr(torch.compiler, "is_exporting") and torch.compiler.is_exporting():
        return True
    tracer = find("torch._C:_get_dispatch_mode")(find("torch._C:_TorchDispatchModeKey.PROXY"))
    return tracer is not None and find("torch._guards:CompileContext.try_get")() is None


def inside_torch_func() -> Callable[[], bool]:
    """A function that tells whether a transform of torch.func is running."""
    return find("torch._C:_are_functorch_transforms_active")


def torch_function_guard() -> Callable[[], Any]:
    """A context manager class that switches `__torch_function__` off."""
    return find("torch._C:DisableTorchFunction")


def native_function(name: str) -> Function:
    """The function that torch.nn.functional calls when determinism is off."""
    return optional(f"torch._C:_nn.{name}") or getattr(torch.ops.aten, name)


def python_alert() -> tuple[Any, str]:
    """The place of the function with which Python code raises the error about determinism."""
    return place("torch._prims_common:alert_not_deterministic")


@functools.cache
def layout_rule() -> Function | None:
    """torch's function that picks a result's memory format from an input, if torch has it."""
    return optional("torch._prims_common:suggest_memory_format")


def assert_on_device(condition: torch.Tensor, message: str) -> None:
    """Raise unless the condition holds. A GPU checks it later, so that the host need not wait."""
    if condition.is_xpu and torch_minor() < (2, 6):  # XPU has no kernel for the check yet
        condition = condition.cpu()
    if assert_async := _assert_async():
        assert_async(condition, message)
    elif not condition:
        raise RuntimeError(message)


@functools.cache
def _assert_async() -> Function | None:
    return optional("torch:_assert_async")


def inductors_allocator(device_type: str) -> Function:
    """torch.empty_strided on the current device, in a quarter of the time and with no NaN fill."""
    return find(f"torch._C:_dynamo.guards._empty_strided_{device_type}")
