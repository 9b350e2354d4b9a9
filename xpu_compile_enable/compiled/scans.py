"""Keeps a long scan in one block, or leaves it to the eager kernel.

Inductor would split the scan among blocks, which combine their totals in the order they finish.
"""

from __future__ import annotations

from types import ModuleType
from typing import Any

import torch

from .._core.settings import Settings
from .._core.undo import Function, Undo
from . import cache_keys, private


class _EagerIsFaster(Exception):
    pass


def probe() -> None:
    private.scan_maker()
    private.scan_splitter()


def apply(module: ModuleType, settings: Settings, undo: Undo) -> None:
    lowered_operator, cumsum = private.lowered_operator_finder(), torch.ops.aten.cumsum.default

    def in_one_block(original: Function, **scan: Any) -> tuple[Any, Any]:
        hint, splits = original(**scan)
        rounds = scan["dtype"].is_floating_point and scan["device"].type in settings.devices
        if splits == 1 or not (rounds and torch.are_deterministic_algorithms_enabled()):
            return hint, splits
        # Of CUDA's eager scans, only the sum has a deterministic form.
        if lowered_operator() is cumsum:
            raise _EagerIsFaster
        return hint, 1

    def unless_eager_is_faster(original: Function, *args: Any, **kwargs: Any) -> Any:
        try:
            return original(*args, **kwargs)
        except _EagerIsFaster:
            return [None]  # the lowering then calls the operator

    _wrap_class_method(undo, *private.scan_maker(), unless_eager_is_faster)
    _wrap_class_method(undo, *private.scan_splitter(), in_one_block)
    cache_keys.mark("scans", settings, undo)


def _wrap_class_method(undo: Undo, owner: type, name: str, wrapper: Function) -> None:
    """Each look-up of a class method makes a new object, which `Undo.wrap` would not recognise."""
    undo.callback(setattr, owner, name, vars(owner)[name])
    setattr(owner, name, getattr(owner, name))
    undo.wrap(owner, name, wrapper)
