"""detectron2's models log as they train, and fail if a harness has opened no EventStorage."""

from __future__ import annotations

from types import ModuleType
from typing import Any

from .._core.patch import Patch, require_names
from .._core.settings import Settings
from .._core.undo import Function, Undo


def probe(events: ModuleType, settings: Settings) -> None:
    require_names(events, "get_event_storage", "EventStorage", "_CURRENT_STORAGE_STACK")


def apply(events: ModuleType, settings: Settings, undo: Undo) -> None:
    import torch

    def device_is_present() -> bool:
        """Looking for a device starts its driver, so ask only where the stock call would fail."""
        return any(getattr(torch, device).is_available() for device in settings.devices)

    def or_a_throwaway(original: Function) -> Any:
        if events._CURRENT_STORAGE_STACK or not device_is_present():
            return original()
        # At iteration 0, a model with a VIS_PERIOD would draw pictures.
        return events.EventStorage(start_iter=1)

    undo.wrap(events, "get_event_storage", or_a_throwaway, copies=True)


PATCH = Patch(
    name="event_storage",
    why="detectron2's models train outside `with EventStorage()`; what they log there is dropped",
    module="detectron2.utils.events",
    probe=probe,
    apply=apply,
    upstream="https://github.com/intel/torch-xpu-ops/issues/724",
    remove_when="detectron2's models log only where there is a storage",
)
