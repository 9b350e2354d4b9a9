"""Runs a call again on its device, and leaves the random generators as the program had them."""

from __future__ import annotations

import functools
import math
import pickle
import random
from collections.abc import Iterable
from typing import Any, Callable, NamedTuple

import numpy as np
import torch
from torch import Tensor

from .calls import on_host
from .comparing import flat

REPEATS = 4  # a race need not show in every run
_WORDS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


class Variation(NamedTuple):
    result: int
    differing_elements: int
    largest: float


def variations(first: list[Any], again: Callable[[], list[Any]]) -> dict[int, Variation]:
    """By each result's number, how the first repeat that gave it other bits differed."""
    found: dict[int, Variation] = {}

    def note_differences(repeat: list[Any]) -> None:
        for number, (one, other) in enumerate(zip(first, repeat)):
            if number not in found and (variation := _difference(number, one, other)):
                found[number] = variation

    for _ in range(REPEATS):
        note_differences(again())  # one repeat's results are alive at a time
    return found


def _difference(number: int, one: Any, other: Any) -> Variation | None:
    if not (isinstance(one, Tensor) and isinstance(other, Tensor)):
        return None
    if one.shape != other.shape:
        return Variation(number, one.numel(), math.inf)
    if torch.equal(_bits(one), _bits(other.to(one.device))):
        return None
    one, other = flat(on_host(one)), flat(on_host(other))
    differs = _bits(one) != _bits(other)
    distances = (one[differs].double() - other[differs].double()).abs()
    return Variation(number, len(distances), distances.max().item())


def _bits(tensor: Tensor) -> Tensor:
    tensor = flat(tensor) if tensor.is_complex() else tensor.resolve_neg()
    return tensor.view(_WORDS[tensor.element_size()]) if tensor.is_floating_point() else tensor


class Draws:
    """Which default generators a call draws from. Make it before the call, and `end` it after.

    The other generators are left alone, since another thread may be drawing from them.
    """

    def __init__(self, devices: Iterable[torch.device]) -> None:
        self._generators: dict[Any, tuple[Callable[[], Any], Callable[[Any], Any]]] = {
            "python": (random.getstate, random.setstate),
            "numpy": (np.random.get_state, np.random.set_state),
            torch.device("cpu"): (torch.get_rng_state, torch.set_rng_state),
        }
        for device in devices:
            if device.type in ("cuda", "xpu"):
                gpu = getattr(torch, device.type)
                self._generators[device] = (
                    functools.partial(gpu.get_rng_state, device),
                    functools.partial(gpu.set_rng_state, device=device),
                )
        self._before = {name: get() for name, (get, _) in self._generators.items()}
        self._after: dict[Any, Any] = {}

    def end(self) -> None:
        for name, (get, _) in self._generators.items():
            if _as_bytes(state := get()) != _as_bytes(self._before[name]):
                self._after[name] = state

    @property
    def from_torch(self) -> bool:
        return any(isinstance(name, torch.device) for name in self._after)

    def rewind(self) -> None:
        """Set torch's generators back, so that a repeat draws what the call drew."""
        for name in self._after:
            if isinstance(name, torch.device):
                self._generators[name][1](self._before[name])

    def restore(self) -> None:
        """Set the generators to where the program's own call left them."""
        for name, state in self._after.items():
            self._generators[name][1](state)


def _as_bytes(state: Any) -> bytes:
    return bytes(state.tolist()) if isinstance(state, Tensor) else pickle.dumps(state)
