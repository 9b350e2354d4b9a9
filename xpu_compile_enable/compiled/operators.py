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
    for name, devices in _operators_to_keep(settings).items() if stock else ():
        overload = torch_private.find_operator(name)
        replaced = overload in stock or private.inductor_writes_code_for(overload)
        if replaced or name in opaque.GIVES_CHANNELS_LAST:  # older shape rules deny that layout
            _replace(table, name, opaque.alias_of(name), devices)
    if resizing.FAMILY not in settings.skip:
        for name in resizing.backwards(settings.devices):
            _replace(table, name, opaque.alias_of(name), settings.devices)
        for name in resizing.forwards(settings.devices):
            resizing.show_to_autograd(name, settings.devices, undo)
            fusable = private.decomposition_of(torch_private.find_operator(name))
            if stock and fusable:
                _replace(table, name, fusable, settings.devices)
    return table


def _operators_to_keep(settings: Settings) -> dict[str, set[str]]:
    """With the devices on which to keep each. Inductor only ever calls torchvision's."""
    kept: dict[str, set[str]] = {}
    rows = (row for f in FAMILIES if f.name not in settings.skip for row in f.operators)
    for row in rows:
        devices = settings.devices if row.for_speed else row.devices(settings.devices)
        if devices and row.name.startswith("aten::") and not row.fuses:
            # A traced graph holds `put` for `put_`.
            kept.setdefault(row.name.removesuffix("_"), set()).update(devices)
    if "pool3d" not in settings.skip:
        # Inductor's forward needs tuning by timing, and without that takes several times as long.
        kept["aten::max_pool3d_with_indices"] = set(settings.devices)
    return kept


def _replace(table: Table, name: str, ours: Function, devices: Collection[str]) -> None:
    overload = torch_private.find_operator(name)
    stock = table.get(overload)

    def by_device(first: Tensor, *args: Any, **kwargs: Any) -> Any:
        chosen = ours if first.device.type in devices else stock
        return chosen(first, *args, **kwargs) if chosen else NotImplemented

    table[overload] = by_device
