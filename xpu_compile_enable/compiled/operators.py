"""Keeps the catalog's operators whole where torch.compile would put its own code in their place.

The changes last for one trace under determinism, so export and other tracers never meet them.
"""

from __future__ import annotations

from collections.abc import Collection
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from .._core import torch_private
from .._core.log import warn_once
from .._core.patch import Unsupported
from .._core.settings import Settings
from .._core.undo import Function, Undo
from ..ops.catalog import FAMILIES
from ..ops.family import Family, Operator
from . import alerts, cache_keys, opaque, padding, private, resizing
from .private import Table


def probe() -> None:
    private.autograd_tracer()
    private.resized_sides()


def apply(module: ModuleType, settings: Settings, undo: Undo) -> None:
    def trace(original: Function, *args: Any, **kwargs: Any) -> Any:
        with Undo() as this_trace:
            if torch.are_deterministic_algorithms_enabled():
                try:
                    stock = kwargs.get("decompositions") or {}
                    kwargs["decompositions"] = _prepare(stock, settings, this_trace)
                except Unsupported as reason:  # of a module that had not loaded for the probe
                    this_trace.close()
                    warn_once(f"the patch compiled_operators stays out: {reason}")
            return original(*args, **kwargs)

    undo.wrap(*private.autograd_tracer(), trace)
    alerts.silence(settings, undo)
    padding.keep_in_the_graph(settings, undo)


def _prepare(stock: Table, settings: Settings, undo: Undo) -> Table:
    """Returns the decompositions to trace with. A backend that has none only calls operators."""
    cache_keys.mark("operators", settings, undo)
    table = dict(stock)
    for family in FAMILIES:
        for row in family.operators if family.name not in settings.skip else ():
            _keep_the_call(table, stock, family, row, settings, undo)
    return table


def _keep_the_call(
    table: Table, stock: Table, family: Family, row: Operator, settings: Settings, undo: Undo
) -> None:
    devices = row.compiled_devices(settings.devices)
    if not (devices and row.name.startswith("aten::")):  # Inductor only ever calls torchvision's
        return
    name = opaque.traced_name(row)
    if row.compiled.forward_is_decomposed:
        forward = name.removesuffix("_backward")
        resizing.show_to_autograd(forward, devices, undo)
        fusable = private.decomposition_of(torch_private.find_operator(forward))
        if stock and fusable:
            _replace(table, forward, fusable, devices)
    if _needs_an_alias(row, stock):
        _replace(table, name, opaque.alias_of(family, row), devices)


def _needs_an_alias(row: Operator, stock: Table) -> bool:
    overload = torch_private.find_operator(opaque.traced_name(row))
    if row.compiled.always_aliased:
        return True
    if not stock:
        return False
    replaced = overload in stock or private.inductor_writes_code_for(overload)
    return replaced or bool(row.compiled.channels_last_if)  # older shape rules deny that layout


def _replace(table: Table, name: str, ours: Function, devices: Collection[str]) -> None:
    overload = torch_private.find_operator(name)
    stock = table.get(overload)

    def by_device(first: Tensor, *args: Any, **kwargs: Any) -> Any:
        chosen = ours if first.device.type in devices else stock
        return chosen(first, *args, **kwargs) if chosen else NotImplemented

    table[overload] = by_device
