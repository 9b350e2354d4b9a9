"""Spares a call that recurs the Python that checks its arguments and works out its launches.

That work depends only on shapes, layouts and options. A plan is its outcome: the same allocations
and kernels, with the same numbers. It holds no tensor, and cannot change a result.
"""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any, Callable

import torch
from torch import Tensor

from .planner import Planner, this_thread

Function = Callable[..., Any]

CALLS_BEFORE_A_PLAN = 6  # writing one takes about as long as it saves in this many calls
_MOST_KEPT = 1024

plans: dict[Hashable, Function] = {}
calls: dict[Hashable, int] = {}  # of those that have no plan yet


def planned(function: Function, name: Hashable, device: str) -> Function:
    """`function` takes a tensor on the device first. Those with one `name` must do the same."""
    if device == "cpu":
        return function
    backend = getattr(torch, device)

    def run(*inputs: Any) -> Any:
        # `repr` tells 1 from 1.0, and 0.0 from -0.0. Kernels are compiled for an alignment.
        key = name, backend.current_device(), *[
            (value.shape, value.stride(), value.dtype, value.device, value.data_ptr() % 16)
            if isinstance(value, Tensor) else repr(value)
            for value in inputs
        ]  # fmt: skip
        if plan := plans.get(key):
            return plan(*inputs)
        earlier, launches = calls.get(key, 0), this_thread.launches
        if earlier == CALLS_BEFORE_A_PLAN:
            results, plan = Planner(inputs).watch(function)
            if plan:
                _keep(plans, key, plan)
                calls.pop(key, None)
                return results
        else:
            results = function(*inputs)
        if this_thread.launches > launches:
            _keep(calls, key, earlier + 1)
        return results

    return run


def _keep(table: dict[Hashable, Any], key: Hashable, value: Any) -> None:
    if len(table) >= _MOST_KEPT:
        table.clear()  # whatever still recurs is back after a few calls
    table[key] = value
