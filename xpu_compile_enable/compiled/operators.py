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
                except Unsupported as cause:  # the probe runs before Inductor can be imported
                    this_trace.close()
                    undo.withdraw(cause)
            return original(*args, **kwargs)

    undo.wrap(*private.autograd_tracer(), trace)
    alerts.silence(settings, undo)
    padding.keep_in_the_graph(settings, undo)


def _prepare(stock: Table, settings: Settings, undo: Undo) -> Table:
    """The decompositions to trace with. A backend with no `stock` table replaces no operator."""
    cache_keys.mark("operators", settings, undo)
    # Inductor's tables are probed whenever that is cheap, so that `verify` sees their loss too.
    probed = stock or private.inductor_is_loaded()
    written = private.operators_that_inductor_writes() if probed else set()
    table, replaced = dict(stock), {*stock, *written} if stock else set()
    for family in FAMILIES:
        for row in family.operators if family.name not in settings.skip else ():
            _keep_the_call(table, replaced, family, row, settings, undo)
    return table


def _keep_the_call(
    table: Table, replaced: set[Any], family: Family, row: Operator, settings: Settings, undo: Undo
) -> None:
    """`replaced` holds the operators in whose place the backend would put other code."""
    devices = row.compiled_devices(settings.devices)
    if not (devices and row.name.startswith("aten::")):  # Inductor only ever calls torchvision's
        return
    name = opaque.traced_name(row)
    if row.compiled.forward_is_decomposed:
        forward = name.removesuffix("_backward")
        resizing.show_to_autograd(forward, devices, undo)
        fusable = private.decomposition_of(torch_private.find_operator(forward))
        if replaced and fusable:
            _replace(table, forward, fusable, devices)
    if _needs_an_alias(row, replaced):
        _replace(table, name, opaque.alias_of(family, row), devices)


def _needs_an_alias(row: Operator, replaced: set[Any]) -> bool:
    if row.compiled.always_aliased:
        return True
    if replaced and row.compiled.channels_last_if:  # older shape rules deny that layout
        return True
    return torch_private.find_operator(opaque.traced_name(row)) in replaced


def _replace(table: Table, name: str, ours: Function, devices: Collection[str]) -> None:
    overload = torch_private.find_operator(name)
    stock = table.get(overload)

    def by_device(first: Tensor, *args: Any, **kwargs: Any) -> Any:
        chosen = ours if first.device.type in devices else stock
        return chosen(first, *args, **kwargs) if chosen else NotImplemented

    table[overload] = by_device
