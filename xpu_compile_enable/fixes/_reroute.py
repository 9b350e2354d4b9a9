"""The seam that all operator patches share: a kernel on the BackendSelect dispatch key.

That key lies below autograd, tracing, fake tensors and torch.func, and just above the device's
own kernel. So graphs and derivatives stay upstream's, only real tensors arrive here, and the stock
kernel stays registered, to be called or (by Intel's lazy registration) replaced.
"""

from __future__ import annotations

import functools
import importlib
import sys
from types import ModuleType
from typing import Any, NamedTuple

from .._patch import Patch, Unsupported
from .._settings import Settings
from .._undo import Function, Undo

_OPS = f"{__package__.rpartition('.')[0]}.ops"
_ALERT = "does not have a deterministic implementation"


class Reroute(NamedTuple):
    operator: str
    # "module.function" under ops/, imported at its first call. It takes the operator's arguments,
    # and the keyword `route`.
    implementation: str
    takes_stock: bool = False  # its first argument is then the stock kernel
    # The stock kernel raises unless it is deterministic, so it can be asked. Some of torchvision's
    # say nothing about their atomics.
    stock_alerts: bool = False
    stock_is_fine: Function | None = None  # given the arguments: for calls that never use atomics
    python_alert: str | None = None  # the name under which torchvision's autograd raises for CUDA


def operator_patch(*reroutes: Reroute, also: Function | None = None, **record: Any) -> Patch:
    """A patch that reroutes these operators, and then applies `also`."""

    def probe(module: ModuleType, settings: Settings) -> None:
        from .._torch_private import find_operator, has_kernel

        for reroute in reroutes:
            find_operator(reroute.operator)
            if has_kernel(reroute.operator, "BackendSelect"):
                raise Unsupported(f"{reroute.operator} already has a BackendSelect kernel")

    def apply(module: ModuleType, settings: Settings, undo: Undo) -> None:
        for reroute in reroutes:
            _intercept(reroute, settings, undo)
            if reroute.python_alert and "cuda" in settings.devices:
                _silence_python_alert(reroute.python_alert, undo)
        if also:
            also(module, settings, undo)
        undo.notes.append(_route_note)

    return Patch(probe=probe, apply=apply, **record)


def _intercept(reroute: Reroute, settings: Settings, undo: Undo) -> None:
    import torch

    from .. import _torch_private

    redispatch = _torch_private.find_operator(reroute.operator).redispatch
    this_key = _torch_private.dispatch_key("BackendSelect")
    topmost = _torch_private.dispatch_key("PythonDispatcher")  # it stays set all the way down
    selected = {_torch_private.dispatch_key(name.upper()): name for name in settings.devices}
    no_torch_function = _torch_private.torch_function_guard()
    deterministic = torch.are_deterministic_algorithms_enabled
    # The CPU never alerts, and is selected only to try our operators.
    unasked = set(settings.devices - {"cpu"} if reroute.stock_alerts else ())
    served_by_stock: set[str] = set()

    def kernel(keyset: Any, *args: Any) -> Any:
        keyset = keyset.remove(this_key)
        device = deterministic() and selected.get(keyset.remove(topmost).highestPriorityTypeId())
        if not device or (reroute.stock_is_fine and reroute.stock_is_fine(*args)):
            return redispatch(keyset, *args)
        # With warn_only the stock kernel would run whatever it is, so it cannot be asked.
        if device in unasked and not torch.is_deterministic_algorithms_warn_only_enabled():
            try:
                result = redispatch(keyset, *args)
                if args[0].numel():  # a kernel may return from an empty call before it alerts
                    served_by_stock.add(device)
                return result
            except RuntimeError as error:
                if _ALERT not in str(error):
                    raise
                unasked.discard(device)
                served_by_stock.discard(device)
        if reroute.takes_stock:
            args = (functools.partial(redispatch, keyset), *args)
        with no_torch_function():
            return implementation(reroute.implementation)(*args, route=settings.route)

    def note() -> str:
        devices = ", ".join(sorted(served_by_stock))
        return (
            devices and f"upstream's {reroute.operator} is deterministic on {devices}, and is used"
        )

    _torch_private.register_kernel(
        undo, reroute.operator, "BackendSelect", kernel, with_keyset=True
    )
    undo.notes.append(note)


@functools.cache
def implementation(path: str) -> Function:
    module, _, function = path.rpartition(".")
    return getattr(importlib.import_module(f"{_OPS}.{module}"), function)


def _silence_python_alert(name: str, undo: Undo) -> None:
    """From 0.27, torchvision raises for CUDA before it calls the operator that we reroute."""
    from .._torch_private import python_alerts

    def unless_ours(original: Function, caller: str) -> None:
        if caller != name:
            original(caller)

    undo.wrap(python_alerts(), "alert_not_deterministic", unless_ours)


def _route_note() -> str:
    routes = sys.modules.get(f"{_OPS}.routes")  # not loaded: no operator has run yet
    return routes.describe_fallbacks() if routes else ""
