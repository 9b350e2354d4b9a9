"""Gives formulas plans, so that a call that recurs on a GPU skips their Python."""

from __future__ import annotations

import functools
from typing import Any

import torch
from torch import Tensor

from .._core.undo import Function
from ..runtime.plans import planned
from . import routes
from .suspension import here, suspended


def with_plans(function: Function) -> Function:
    """The function takes no list of tensors, and only the default dtype is its global setting.

    If the data decide one of its shapes, it has to use an operator that torch tags as such.
    """

    @functools.cache
    def on(device: str, route: str) -> Function:
        name = f"portable {id(function)}"
        return planned(lambda *given: function(*given[:-1]), name, device, route, None, _as_now)

    def run(*inputs: Any) -> Any:
        first = inputs[0]
        if not (isinstance(first, Tensor) and (first.is_cuda or first.is_xpu)):
            return function(*inputs)
        device = "cuda" if first.is_cuda else "xpu"
        return on(device, routes.chosen)(*inputs, torch.get_default_dtype())

    return run


def _as_now(operator: Any) -> Function:
    """What runs on its stock kernel now has to do so in the plan too."""
    if operator.is_view or not here.suspensions:
        return operator

    def on_stock(*args: Any, **kwargs: Any) -> Any:
        with suspended():
            return operator(*args, **kwargs)

    return on_stock
