"""Follows NaN and infinity from the call that makes them to the loss."""

from __future__ import annotations

import collections
import enum
import math
import weakref
from collections.abc import Iterable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..recording.fingerprint import is_dense
from .calls import BoundCall
from .findings import Birth

# `backward()` starts with `ones_like(loss)`. The others are how a script looks at its loss.
_LOOKS_AT_THE_LOSS = ("ones_like", "_local_scalar_dense", "isnan", "ne")


class Level(enum.IntEnum):
    """The worst value that some tensors hold."""

    FINITE = 0
    MASKED = 1  # minus infinity, on which every device agrees
    INFINITE = 2
    NAN = 3


class State(NamedTuple):
    """What some tensors hold."""

    level: Level
    birth: Birth | None  # of the worst value, if that was seen
    holders: weakref.WeakSet[Any]  # the storages with a value that is not finite


def level_of_number(value: Any) -> Level:
    if not isinstance(value, float) or math.isfinite(value):
        return Level.FINITE
    return Level.NAN if math.isnan(value) else Level.MASKED if value < 0 else Level.INFINITE


def _can_be_read(tensor: Tensor) -> bool:
    has_memory = is_dense(tensor) and tensor.numel() and tensor.untyped_storage().nbytes()
    return bool(has_memory) and tensor.is_floating_point() and tensor.element_size() > 1


class Tracker:
    def __init__(self) -> None:
        self.at_the_loss: Birth | None = None
        self._births: weakref.WeakKeyDictionary[Any, Birth] = weakref.WeakKeyDictionary()
        self._scratch: weakref.WeakSet[Any] = weakref.WeakSet()

    def note_scratch(self, tensors: Iterable[Tensor]) -> None:
        """Ignore these tensors from now on, as they may hold anything where they are unwritten."""
        self._scratch.update(tensor.untyped_storage() for tensor in filter(is_dense, tensors))

    def state_of(self, tensors: list[Tensor]) -> State:
        """Whether the tensors hold NaN or infinity.

        It waits once for each device and type, and makes no large temporary tensor.
        """
        extremes: dict[Any, list[Any]] = collections.defaultdict(list)
        for tensor in filter(_can_be_read, tensors):
            if (storage := tensor.untyped_storage()) not in self._scratch:
                extremes[tensor.device, tensor.dtype] += [(storage, x) for x in tensor.aminmax()]
        found = []
        for group in extremes.values():
            storages, values = zip(*group)
            levels = map(level_of_number, torch.stack(values).tolist())
            found += [(level, storage) for level, storage in zip(levels, storages) if level]
        worst = max((level for level, _ in found), default=Level.FINITE)
        births = (self._births.get(storage) for level, storage in found if level == worst)
        holders = weakref.WeakSet(storage for _, storage in found)
        return State(worst, next(filter(None, births), None), holders)

    def note(self, state: State, birth: Birth) -> None:
        self._births.update(dict.fromkeys(state.holders, birth))

    def look_for_the_loss(self, call: BoundCall) -> None:
        if self.at_the_loss or call.name not in _LOOKS_AT_THE_LOSS or not self._births:
            return
        value = call.tensors()[0]
        if value.numel() != 1 or not (birth := self.state_of([value]).birth):
            return
        # A gradient's norm may be NaN under `GradScaler`, and a best score may start as infinity.
        if value.requires_grad or (birth.value == "NaN" and not (birth.source or birth).backward):
            self.at_the_loss = birth
