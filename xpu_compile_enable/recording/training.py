"""The state that an optimizer step starts from. A resumed run has to restore all of it."""

from __future__ import annotations

import random
from typing import Any, Callable

import numpy as np
import torch
from torch import Tensor

from .._engine import ledger
from ..records import events
from . import _torch_private, arguments, unwritten
from .fingerprint import (
    Fingerprint,
    fetch,
    fingerprint,
    fingerprints,
    rough_fingerprint,
    unobserved,
)


def parameters_of(optimizer: torch.optim.Optimizer) -> list[Tensor]:
    return [each for group in optimizer.param_groups for each in group["params"]]


def weights_of(optimizer: torch.optim.Optimizer) -> list[Tensor]:
    return [part for each in parameters_of(optimizer) for part in arguments.unwrapped(each)]


def is_real(tensor: Tensor) -> bool:
    """Whether it has values, unlike a meta, a lazy or a fake tensor."""
    return not (
        tensor.is_meta or torch.nn.parameter.is_lazy(tensor) or _torch_private.is_fake(tensor)
    )


def fingerprints_of_weights(weights: list[Tensor]) -> list[Fingerprint]:
    """The weights' fingerprints. One that nobody wrote makes no difference until it is read."""
    found = fingerprints(weights)
    return [events.UNWRITTEN if unwritten.within(w) else each for w, each in zip(weights, found)]


def fingerprints_now(
    tensors: list[Tensor], take: Callable[[list[Tensor]], list[Any]] = fingerprints
) -> list[int]:
    """One number for each tensor, sharded or not. This waits for the device."""
    with unobserved():
        parts = [take(arguments.unwrapped(tensor)) for tensor in tensors]
        fetch(parts)
    return [*map(events.digest, parts)]


def fingerprints_of_model(tensors: list[Tensor]) -> list[int]:
    return fingerprints_now(tensors, fingerprints_of_weights)


def state_before_step(optimizer: Any, loss_scale: Tensor | None, *, is_first: bool) -> list[Any]:
    """The fields of a `StepState`. Only an optimizer's first step waits for the device."""
    weights = weights_of(optimizer)
    start = 0
    if is_first:
        prints = fingerprints_of_weights(weights)
        fetch([prints])
        start = events.digest(map(int, prints))

    groups = optimizer.param_groups
    rates = [group.get("lr") for group in groups]
    settings = [
        value
        for group in groups
        for name, value in sorted(group.items())
        if name != "params" and "lr" not in name.split("_")
    ]
    moments = [
        value
        for group in groups
        for parameter in group["params"]
        for value in optimizer.state.get(parameter, {}).values()
    ]
    gpu = next((each.device for each in weights if not each.is_cpu), None)
    return [
        start,
        _fingerprint_of_values([settings, moments]),
        _fingerprint_of_values(rates),
        0 if loss_scale is None else fingerprint(loss_scale),
        arguments.state_of(torch.default_generator),
        arguments.state_of(arguments.default_generator(gpu))
        if gpu and not ledger.is_portable()
        else 0,
        hash(random.getstate()[1]),
        _numpy_state(),
    ]


def _fingerprint_of_values(values: list[Any]) -> Fingerprint:
    tensors, plain = arguments.split(values)
    return rough_fingerprint(tensors) + arguments.checksum(plain)


def _numpy_state() -> int:
    state: Any = np.random.get_state(legacy=False)["state"]
    return hash(tuple(np.hstack([*state.values()]).tolist()))
