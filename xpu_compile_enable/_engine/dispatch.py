"""Puts an operator of ours on torch's dispatcher, in front of the stock kernel.

It sits below autograd, tracing, fake tensors and torch.func. So graphs and derivatives stay
upstream's, and only real tensors arrive here.
"""

from __future__ import annotations

import collections
import contextlib
import functools
from collections.abc import Collection
from typing import Any

import torch
from torch import Tensor

from .._core import torch_private
from .._core.patch import Unsupported
from .._core.settings import Settings
from .._core.undo import Function, Undo
from ..ops.rows import Call, Family, Operator
from ..runtime.plans import planned, step, unplannable
from ..runtime.tensors import overlaps
from .overloads import Form, forms_of

_ALL_DEVICES = "BackendSelect"  # the key just above each device's own
_deterministic = torch.are_deterministic_algorithms_enabled

served: collections.Counter[str] = collections.Counter()  # our calls, by the catalog's operator


def take_over(
    family: Family, row: Operator, devices: Collection[str], settings: Settings, undo: Undo
) -> None:
    """Serve the operator on those of these devices that this process can have tensors on."""
    present = [d for d in devices if torch_private.has_kernel("aten::empty_strided", d.upper())]
    if new := [device for device in present if (row.name, device) not in undo.armed]:
        undo.armed.update((row.name, device) for device in new)
        forms = forms_of(row.name)
        stocks = {(f.name, device): _stock_kernel(f.name, device) for f in forms for device in new}
        for form in forms:
            kernels = {}
            for device in devices:
                stock, functional = (
                    stocks.get((name, device)) or _below_all_devices(name, device)
                    for name in (form.name, row.name)
                )
                call = Call(settings.route, unplannable(functional), form.in_place)
                kernels[device] = _kernel(family, row, form, device, call, stock)
            own_stocks = {device: stocks[form.name, device] for device in new}
            if all(own_stocks.values()) or not row.for_speed:
                _register(form.name, kernels, own_stocks, undo)
        for device in new if row.differentiable else ():
            _register_above_autograd(family, row, device, settings, undo)


def _stock_kernel(name: str, device: str) -> Function | None:
    """The device's kernel, where ours can take its place and still call it. Needs torch 2.9."""
    key = device.upper()
    # Intel registers torchvision's kernels at their first call, over any that is there.
    replaceable = name.startswith("aten::") and not torch_private.has_python_kernel(name, key)
    if not (replaceable and hasattr(torch.library, "get_kernel")):
        return None
    try:
        kernel = torch.library.get_kernel(name, key)
    except RuntimeError:  # the device has none
        return None
    return functools.partial(kernel.call_boxed, torch_private.keyset_of(key))


def _below_all_devices(name: str, device: str) -> Function:
    redispatch = torch_private.find_operator(name).redispatch
    return functools.partial(redispatch, torch_private.keyset_of(device.upper()))


def _register(
    name: str, kernels: dict[str, Function], stocks: dict[str, Function | None], undo: Undo
) -> None:
    """On each device's own key if possible, since other devices then never enter Python."""
    if (name, _ALL_DEVICES) in undo.armed:
        return
    if all(stocks.values()):
        for device in stocks:
            key = device.upper()
            torch_private.register_kernel(undo, name, key, kernels[device], overridable=True)
        return
    if torch_private.has_kernel(name, _ALL_DEVICES):
        raise Unsupported(f"{name} already has a {_ALL_DEVICES} kernel")
    undo.armed.add((name, _ALL_DEVICES))
    redispatch = torch_private.find_operator(name).redispatch
    own_key = torch_private.dispatch_key(_ALL_DEVICES)

    def by_device(keyset: Any, first: Tensor, *args: Any, **kwargs: Any) -> Any:
        # The key set says the same, but asking it takes several times as long.
        kernel = _deterministic() and kernels.get(first.device.type)
        if kernel and first.layout is torch.strided and not (first.is_quantized or first.is_nested):
            return kernel(first, *args, **kwargs)
        return redispatch(keyset.remove(own_key), first, *args, **kwargs)

    torch_private.register_kernel(undo, name, _ALL_DEVICES, by_device, with_keyset=True)


def _kernel(
    family: Family, row: Operator, form: Form, device: str, call: Call, stock: Function
) -> Function:
    no_torch_function = torch_private.torch_function_guard()
    # torchvision's operators come with the tracking of views still on.
    as_a_kernel = torch_private.excluding_dispatch_keys(
        f"Autocast{device.upper()}", "ADInplaceOrView"
    )
    on_the_cpu, hand_on = row.runs_on_the_cpu(device), unplannable(stock)

    def finish(results: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        step(_count, row.name)
        return form.deliver(results, args, kwargs) if form.writes else results

    def serve(*args: Any, **kwargs: Any) -> Any:
        if on_the_cpu:
            return finish(_on_the_cpu(form, args, kwargs), args, kwargs)
        inputs = form.inputs(args, kwargs)
        if row.only_if and not row.only_if(dict(zip(form.names, inputs))):
            return hand_on(*args, **kwargs)
        _require_one_device(row, form, inputs)
        with as_a_kernel():
            results = family.function(row)(call, *inputs)
            if results is NotImplemented:
                if row.for_speed or device == "cpu":
                    return hand_on(*args, **kwargs)
                results = _on_the_cpu(form, args, kwargs)
            return finish(results, args, kwargs)

    name = f"{family.name} {form.name} {device} {call.route}"
    by_plan = serve if on_the_cpu else planned(serve, name, device, as_a_kernel)

    def kernel(*args: Any, **kwargs: Any) -> Any:
        with no_torch_function():
            if not _deterministic():
                return stock(*args, **kwargs)
            # A plan's key holds neither keywords nor overlaps.
            if kwargs or (form.in_place and overlaps(args[0], args[1:])):
                return serve(*args, **kwargs)
            return by_plan(*args)

    return kernel


def _count(name: str) -> None:
    served[name] += 1


def _require_one_device(row: Operator, form: Form, inputs: tuple[Any, ...]) -> None:
    device = inputs[0].device
    for place in form.tensors[1:]:
        name, value = form.names[place], inputs[place]
        if isinstance(value, Tensor) and value.device != device and name not in row.anywhere:
            raise RuntimeError(
                f"Expected all tensors to be on the same device, but the {name} of {form.name} "
                f"is on {value.device}, and its {form.names[0]} on {device}"
            )


def _on_the_cpu(form: Form, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """For odd and bad arguments, where the CPU's kernel has the right result or error."""

    def move(value: Any, device: torch.device | str) -> Any:
        if isinstance(value, (tuple, list)):
            return type(value)([move(part, device) for part in value])
        return value.to(device) if isinstance(value, Tensor) else value

    operator = torch_private.find_operator(form.name)
    results = operator(*move(args, "cpu"), **{k: move(v, "cpu") for k, v in kwargs.items()})
    return move(results, args[0].device)


def _register_above_autograd(
    family: Family, row: Operator, device: str, settings: Settings, undo: Undo
) -> None:
    """For a backward whose stock autograd kernel refuses a second derivative."""
    stock = torch_private.shared_autograd_kernel(torch_private.find_operator(row.name))
    call, key = Call(settings.route, unplannable(stock)), f"Autograd{device.upper()}"
    own_key, ours_below = map(torch_private.dispatch_key, (key, _ALL_DEVICES))

    def serve(*inputs: Any) -> Any:
        return family.function(row)(call, *inputs)

    by_plan = planned(serve, f"{row.name} {key} {call.route}", device, contextlib.nullcontext)

    def kernel(keyset: Any, grad: Tensor, *args: Any) -> Any:
        if _deterministic():
            recording = grad.requires_grad and torch.is_grad_enabled()
            # With no tracer or mode before our other kernel, going down to it only costs time.
            if recording or keyset.remove(own_key).highestPriorityTypeId() == ours_below:
                served[row.name] += 1
                return (serve if torch.is_grad_enabled() else by_plan)(grad, *args)
        return stock(grad, *args)

    torch_private.register_kernel(undo, row.name, key, kernel, with_keyset=True)
