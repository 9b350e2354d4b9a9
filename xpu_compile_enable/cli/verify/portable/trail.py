"""The trail of a training: for each call of an operator, a digest of the call and of its results.

Calls are matched by what they were given, not by their order, which varies with torch's version.
"""

from __future__ import annotations

import hashlib
from typing import Any, Callable

import torch

from ...._core.torch_private import pushed
from ....recording import _torch_private, operators

_DIGITS = 6  # of a call's digest, and of its results'


def digest(values: Any, digits: int = 16) -> str:
    """Of tensors and numbers, wherever they are and however they are laid out."""
    hashed = hashlib.sha256()
    for leaf in _torch_private.leaves(values):
        if isinstance(leaf, torch.Tensor):
            flat = leaf.detach().cpu().flatten().clone(memory_format=torch.contiguous_format)
            hashed.update(str(list(leaf.shape)).encode() + flat.view(torch.uint8).numpy().tobytes())
        elif isinstance(leaf, (str, int, float, torch.dtype)):
            hashed.update(str(leaf).encode())
    return hashed.hexdigest()[:digits]


def of(train: Callable[[], object]) -> str:
    return " ".join(dict.fromkeys(given + made for _, given, made in _calls(train)))


def first_to_differ(train: Callable[[], object], trail: str) -> str | None:
    """The first operator that gives other results than the trail has for the same call."""
    known = {word[:_DIGITS]: word[_DIGITS:] for word in trail.split()}
    return next(
        (name for name, given, made in _calls(train) if known.get(given, made) != made), None
    )


def _calls(train: Callable[[], object]) -> list[tuple[str, str, str]]:
    with pushed(watcher := _Watcher()):
        train()
    return watcher.calls


class _Watcher(_torch_private.DispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.calls: list[tuple[str, str, str]] = []

    def __torch_dispatch__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        traits, kwargs = operators.describe(function), kwargs or {}
        if traits.role is not operators.Role.COMPUTES:
            return function(*args, **kwargs)
        read = [args[0].shape, *args[1:]] if traits.overwritten else args
        state = torch.get_rng_state() if traits.is_random else None
        given = digest([traits.name, [*read], kwargs, state], _DIGITS)
        results = function(*args, **kwargs)
        made = digest(args[0] if results is None else results, _DIGITS)
        self.calls.append((traits.name, given, made))
        return results
