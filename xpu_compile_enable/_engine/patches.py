"""Every patch, in the order of application: the fixes, and one for each row of the catalog."""

from __future__ import annotations

from types import ModuleType

from .. import compiled, portable
from .._core import private_names
from .._core.patch import Disabled, NotNeeded, Patch
from .._core.settings import Settings
from .._core.undo import Function, Undo
from ..fixes import (
    autocast,
    event_storage,
    hash_storage,
    is_compile_supported,
    outer_product,
    roi_align_gate,
    sparse_embedding,
)
from ..ops.catalog import FAMILIES
from ..ops.family import Family
from ..runtime import choices


def _patch_of(family: Family) -> Patch:
    def probe(module: ModuleType, settings: Settings) -> None:
        from .._core.torch_private import require_operator

        if settings.portable:
            raise Disabled("the portable mode serves these operators")
        if not (rows := family.operators_on(settings.devices)):
            raise NotNeeded("upstream's kernels are deterministic on the selected devices")
        for row in rows:
            require_operator(row.name)

    def apply(module: ModuleType, settings: Settings, undo: Undo) -> None:
        if family.python_fix:
            family.python_fix(module, settings, undo)
        if "cuda" in settings.devices and family.waits_for.startswith("torchvision"):
            _silence_python_alerts({row.stock_error for row in family.operators}, undo)
        undo.notes += [lambda: _left_to_stock(family, settings), choices.describe_fallbacks]

    def arm(settings: Settings, undo: Undo) -> None:
        from .dispatch import take_over

        for name in family.private_names:
            private_names.find(name)
        for row in family.operators_on(settings.devices):
            take_over(family, row, row.devices(settings.devices), settings, undo)

    def serves(selected: frozenset[str]) -> set[str]:
        return {device for row in family.operators for device in row.devices(selected)}

    remove_when = "upstream's kernels are deterministic, and as fast, on XPU and CUDA"
    return Patch(
        family.name, family.why, family.waits_for, probe, apply, family.upstream, remove_when,
        arm=arm, serves=serves,
    )  # fmt: skip


def _left_to_stock(family: Family, settings: Settings) -> str:
    notes = []
    for row in family.operators:
        if devices := ", ".join(row.devices_fixed_upstream(settings.devices)):
            notes.append(f"upstream's {row.name} is deterministic on {devices}, and is used")
    return "; ".join(notes)


def _silence_python_alerts(errors: set[str], undo: Undo) -> None:
    """From 0.27, torchvision raises for CUDA before it calls the operator that we serve."""
    from .._core.torch_private import python_alert

    def unless_ours(original: Function, caller: str) -> None:
        if caller not in errors:
            original(caller)

    undo.wrap(*python_alert(), unless_ours)


PATCHES = (
    hash_storage.PATCH,
    is_compile_supported.PATCH,
    roi_align_gate.PATCH,
    *map(_patch_of, FAMILIES),
    *compiled.PATCHES,
    autocast.PATCH,
    sparse_embedding.PATCH,
    outer_product.PATCH,
    event_storage.PATCH,
    portable.PATCH,
)
