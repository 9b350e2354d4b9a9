"""Makes Inductor's deterministic mode hold in every thread, as torch's own switch does.

From torch 2.12, a setting of Inductor's belongs to the thread that made it. Other threads see the
default, and autograd's thread is one of them when a reentrant checkpoint computes again.
"""

from __future__ import annotations

from types import ModuleType
from typing import Any

import torch

from .._core.patch import NotNeeded
from .._core.settings import Settings
from .._core.undo import Undo
from . import private


def probe() -> None:
    if private.deterministic_setting_of_a_thread() is None:
        raise NotNeeded("Inductor's settings hold for every thread")


def apply(module: ModuleType, settings: Settings, undo: Undo) -> None:
    setting = private.deterministic_setting_of_a_thread()
    kind: Any = type(setting)

    def default(_: Any) -> bool:
        is_on = torch.are_deterministic_algorithms_enabled()
        return vars(setting)["default"] or (is_on and any(map(_is_in_use, settings.devices)))

    undo.callback(setattr, setting, "__class__", kind)
    setting.__class__ = type(kind.__name__, (kind,), {"default": property(default)})


def _is_in_use(device: str) -> bool:
    return device == "cpu" or getattr(torch, device).is_initialized()
