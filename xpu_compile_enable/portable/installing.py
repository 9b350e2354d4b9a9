"""Puts the table on torch's dispatcher, for every device and every thread."""

from __future__ import annotations

import functools
import threading
from typing import Any

import torch

from .._core import torch_private
from .._core.undo import Function, Undo
from ..runtime.overloads import Form
from . import autocast, kernels, lookup, private, table
from .kernels import ALL_DEVICES, AUTOCAST_KEYS
from .lookup import Way


def cover_operators(undo: Undo) -> None:
    """Give each operator its kernels: now, or for a library that loads later, at its first use."""
    covered: set[str] = set()
    lock = threading.RLock()

    def cover_new_ones() -> None:
        with lock:
            names = private.operator_names() - covered
            covered.update(names)
            _cover(names, undo)

    def find_operator(original: Function, namespace: Any, name: str) -> Any:
        found = original(namespace, name)
        if namespace.name != "aten":
            cover_new_ones()
        return found

    cover_new_ones()
    undo.wrap(*private.operator_finder(), find_operator)


def _cover(names: set[str], undo: Undo) -> None:
    for key in (ALL_DEVICES, *AUTOCAST_KEYS.values()):
        found = {name: _kernels_of(name)[key] for name in names if key in _kernels_of(name)}
        private.register(undo, key, found, with_keyset=key == ALL_DEVICES)


@functools.cache
def _kernels_of(name: str) -> dict[str, Function]:
    """By dispatch key."""
    form, found = Form(schema := private.schema(name)), {}
    entry = lookup.entry_for(form, schema)
    if composite := table.COMPOSITES.get(name.removeprefix("aten::")):
        composite = kernels.for_composite(form, composite, threading.Event())
    elif entry is not Way.STOCK:
        found[ALL_DEVICES] = kernels.for_row(form, None if entry is Way.REFUSED else entry)
    for device, key in AUTOCAST_KEYS.items():
        if name in autocast.RULES:
            found[key] = autocast.kernel_for(form, device, composite)
        elif name.startswith("aten::") and torch_private.has_kernel(name, key):
            found[key] = torch.library.fallthrough_kernel
    return found


def cover_autograd(undo: Undo) -> None:
    """Add the kernels that stand above autograd, for each device that is present and new."""
    present = [
        d for d in ("CPU", "CUDA", "XPU") if torch_private.has_kernel("aten::empty_strided", d)
    ]
    # inference_mode skips autograd's keys.
    keys = {ALL_DEVICES, *(f"Autograd{device}" for device in present)} - undo.armed
    if not keys:
        return
    undo.armed.update(keys)
    removed = threading.Event()
    undo.callback(removed.set)
    composites = {
        f"aten::{name}": kernels.for_composite(_form(name), function, removed)
        for name, function in table.COMPOSITES.items()
    }
    derivatives = {
        f"aten::{name}": kernels.for_derivative(_form(name), function)
        for name, function in table.DERIVATIVES.items()
    }
    for key in keys:
        private.register(undo, key, composites if key == ALL_DEVICES else composites | derivatives)


def _form(name: str) -> Form:
    return Form(private.schema(f"aten::{name}"))
