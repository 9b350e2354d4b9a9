"""The Python kernels that stand on torch's dispatcher while the portable mode is on."""

from __future__ import annotations

import functools
import threading
from typing import Any

import torch
from torch import Tensor

from .._core import torch_private
from .._core.undo import Function
from ..runtime.overloads import Form
from . import private
from .refusing import NoPortableForm, refuse
from .rows import Call, Row
from .suspension import here, suspended

ALL_DEVICES = "BackendSelect"  # the dispatch key just above the keys of the devices
AUTOCAST_KEYS = {device: f"Autocast{device.upper()}" for device in ("cpu", "cuda", "xpu")}
_WIDEST: dict[type, torch.dtype] = {
    bool: torch.bool,
    int: torch.int64,
    float: torch.float64,
    complex: torch.complex128,
}
_MOST_NUMBERS = 1024

_numbers: dict[tuple[Any, ...], Tensor] = {}


def for_row(form: Form, row: Row | None) -> Function:
    """The kernel of an overload, above all devices. Without a row, it refuses."""
    redispatch = _stock_kernel(form.name)
    no_torch_function = torch_private.torch_function_guard()
    as_a_kernel = kernel_guard(writes=form.writes)
    facts_of = private.keyset_reader(ALL_DEVICES)

    def stock(keys: Any, *args: Any, **kwargs: Any) -> Any:
        here.suspensions += 1  # not `with`: this is the hottest path of the mode
        try:
            return redispatch(keys, *with_tensors_for_numbers(form, args, _kept), **kwargs)
        finally:
            here.suspensions -= 1

    def serve(call: Call) -> Any:
        assert row
        try:
            with as_a_kernel():
                results = row.serve(call)
        except NoPortableForm as error:
            refuse(form.name, error.condition)
            return call.stock(*call.args, **call.kwargs)
        if results is NotImplemented:
            results = call.stock(*call.args, **call.kwargs)  # it raises for bad arguments
            refuse(form.name, "with these arguments")
        return results

    def kernel(keyset: Any, *args: Any, **kwargs: Any) -> Any:
        keys, has_values, layout = facts_of(keyset)
        with no_torch_function():
            if has_values and not here.suspensions:
                if row is None or layout:
                    refuse(form.name, layout and f"for {layout} tensors")
                elif not row.is_exact(*(inputs := form.inputs(args, kwargs))):
                    below = functools.partial(stock, keys)
                    return serve(Call(form, below, args, kwargs, inputs, keys))
            return stock(keys, *args, **kwargs)

    return kernel


def _stock_kernel(name: str) -> Function:
    """A function of the keys below ours, and of the arguments."""
    if not torch_private.has_kernel(name, ALL_DEVICES):
        return private.redispatcher(name)
    return torch.library.get_kernel(name, ALL_DEVICES).call_boxed  # it finds a factory's device


@functools.cache
def kernel_guard(*, writes: bool) -> Function:
    """Makes context managers, within which autocast is off and temporary views are not tracked.

    Code that writes to its inputs is tracked, since it has to move their versions on.
    """
    keys = [*AUTOCAST_KEYS.values(), *([] if writes else ["ADInplaceOrView"])]
    return torch_private.excluding_dispatch_keys(*keys)


def _as_tensor(number: Any, other: Any) -> Tensor:
    """A tensor that promotes with the other operand as the number would."""
    tensor = torch.scalar_tensor(number, dtype=_WIDEST[type(number)], device="cpu")
    # Beside a tensor that has dimensions and is of its kind or a higher one, its width is ignored.
    has_dims = isinstance(other, Tensor) and other.dim()
    if has_dims and type(number) is float and other.dtype.is_floating_point:
        return tensor
    dtype = torch.result_type(other, number)
    return tensor if has_dims and dtype == other.dtype else tensor.to(dtype)


def _kept(number: Any, other: Any) -> Tensor:
    """As `_as_tensor`, which takes longer than a small operator. Only stock kernels see these."""
    if not isinstance(other, Tensor):
        return _as_tensor(number, other)
    key = repr(number), other.dtype, not other.dim(), torch.get_default_dtype()
    if (tensor := _numbers.get(key)) is None:
        if len(_numbers) >= _MOST_NUMBERS:
            _numbers.clear()
        tensor = _as_tensor(number, other)
        if type(tensor) is Tensor and tensor.is_cpu:  # while shapes are traced, it has no value
            _numbers[key] = tensor
    return tensor


def with_tensors_for_numbers(form: Form, args: Any, as_tensor: Function = _as_tensor) -> Any:
    """torch hands Python a number where the schema has a tensor, but does not take one back."""
    for place in form.tensors[:3]:
        if place < len(args) and type(args[place]) in _WIDEST:
            other = args[0] if isinstance(args[0], Tensor) else args[1]
            make = _as_tensor if form.in_place and not place else as_tensor  # that one is written
            args = (*args[:place], make(args[place], other), *args[place + 1 :])
    return args


def for_composite(form: Form, function: Function, removed: threading.Event) -> Function:
    """The kernel of an operator that stands above autograd.

    Under a dispatch mode, torch calls the Python kernel that a key was given last, even if that has
    been `removed` since.
    """
    stock = private.composite_kernel(form.name)
    no_torch_function = torch_private.torch_function_guard()

    def kernel(*args: Any, **kwargs: Any) -> Any:
        with no_torch_function():
            if not (here.suspensions or removed.is_set()):
                try:
                    results = function(*form.inputs(args, kwargs))
                except NoPortableForm as error:
                    refuse(form.name, error.condition)
                    with suspended():
                        return stock(*args, **kwargs)
                if results is not NotImplemented:
                    return results
            return stock(*args, **kwargs)

    return kernel


def for_derivative(form: Form, function: Function) -> Function:
    """The kernel, on a key of autograd, of an operator that has a derivative of ours."""
    own, functional = (
        torch_private.shared_autograd_kernel(torch_private.find_operator(name))
        for name in (form.name, form.name.replace("_.", ".").removesuffix("_"))
    )
    no_torch_function = torch_private.torch_function_guard()

    def kernel(*args: Any) -> Any:
        learns = any(isinstance(arg, Tensor) and arg.requires_grad for arg in args)
        if here.suspensions or not (learns and torch.is_grad_enabled()):
            return own(*with_tensors_for_numbers(form, args))
        with no_torch_function():
            first, *rest = form.inputs(args, {})
            result = function(functional, first.clone() if form.in_place else first, *rest)
            return first.copy_(result) if form.in_place else result

    return kernel
