"""The two places on the dispatcher where a kernel of ours can stand.

The device's own key is the better place, since calls on other devices then never enter Python.
"""

from __future__ import annotations

import functools
from typing import Any

import torch
from torch import Tensor

from ..._core import torch_private
from ..._core.patch import Unsupported
from ..._core.undo import Function, Undo

ALL_DEVICES = "BackendSelect"  # the dispatch key just above the keys of the devices
_deterministic = torch.are_deterministic_algorithms_enabled


def replaceable_kernel(name: str, device: str) -> Function | None:
    """The device's stock kernel, if we can replace it and still call it. That needs torch 2.9."""
    key = device.upper()
    # Intel registers torchvision's kernels at their first call, over any kernel that is there.
    replaceable = name.startswith("aten::") and torch_private.key_is_free(name, key)
    if not (replaceable and hasattr(torch.library, "get_kernel")):
        return None
    try:
        kernel = torch.library.get_kernel(name, key)
    except RuntimeError:  # the device has no kernel
        return None
    return functools.partial(kernel.call_boxed, torch_private.keyset_of(key))


def redispatch_to(name: str, device: str) -> Function:
    """A function that calls whichever kernel is on the device's own key."""
    redispatch = torch_private.redispatcher(name)
    return functools.partial(redispatch, torch_private.keyset_of(device.upper()))


def on_own_keys(name: str, kernels: dict[str, Function], undo: Undo) -> None:
    if (name, ALL_DEVICES) in undo.armed:  # that kernel already serves every selected device
        return
    for device, kernel in kernels.items():
        torch_private.register_kernel(undo, name, device.upper(), kernel, overridable=True)


def above_all_devices(name: str, kernels: dict[str, Function], undo: Undo) -> None:
    if (name, ALL_DEVICES) in undo.armed:
        return
    if torch_private.has_kernel(name, ALL_DEVICES):
        raise Unsupported(f"{name} already has a {ALL_DEVICES} kernel")
    undo.armed.add((name, ALL_DEVICES))
    redispatch = torch_private.redispatcher(name)
    own_key, without = torch_private.dispatch_key(ALL_DEVICES), torch_private.key_remover()

    def by_device(keyset: Any, first: Tensor, *args: Any, **kwargs: Any) -> Any:
        # The key set also names the device, but asking the key set takes several times as long.
        kernel = _deterministic() and kernels.get(first.device.type)
        if kernel and first.layout is torch.strided and not (first.is_quantized or first.is_nested):
            return kernel(first, *args, **kwargs)
        return redispatch(without(keyset, own_key), first, *args, **kwargs)

    torch_private.register_kernel(undo, name, ALL_DEVICES, by_device, with_keyset=True)
