"""Spares a call that recurs the Python that checks its arguments and works out its launches.

That work depends only on shapes, layouts and options. A plan is its outcome: the same allocations
and kernels, with the same numbers. It holds no tensor, and cannot change a result.
"""

from __future__ import annotations

import functools
from collections.abc import Hashable
from typing import Any, Callable

import torch
from torch import Tensor

from .planner import Planner, allocate, give_up, step, this_thread, unplannable

__all__ = ["allocate", "give_up", "planned", "step", "this_thread", "unplannable"]

Function = Callable[..., Any]

CALLS_BEFORE_A_PLAN = 6  # writing one takes about as long as it saves in this many calls
_CALLS_AFTER_A_FAILURE = 200  # its cause may pass, such as one tensor in two places
_MOST_KEPT = 1024

written: dict[Hashable, Function] = {}
calls: dict[Hashable, int] = {}  # of those that have no plan yet


def planned(
    function: Function, name: str, device: str, route: str, guard: Callable[[], Any]
) -> Function:
    """Wrap `function`, whose first argument is a tensor on the device, so that it gains plans.

    Functions that share a `name` and a `route` share their plans, so they must behave alike.
    `guard` makes the context manager that `function` puts around its tensor operations.
    """
    if device == "cpu" or route == "torch":  # no compiled kernel is launched, so no plan can come
        return function
    backend = getattr(torch, device)

    def run(*inputs: Any) -> Any:
        # Kernels are compiled for an alignment, and `repr` tells 0.0 from -0.0.
        key = name, route, backend.current_device(), *[
            (value.shape, value.stride(), value.dtype, value.get_device(), value.data_ptr() % 16)
            if isinstance(value, Tensor)
            else value if type(value) is int
            else tuple(value) if type(value) is list
            else repr(value)
            for value in inputs
        ]  # fmt: skip
        if plan := written.get(key):
            return plan(*inputs)
        earlier, launches, refusals = calls.get(key, 0), this_thread.launches, this_thread.refusals
        if earlier == CALLS_BEFORE_A_PLAN and _can_watch():
            planner = Planner(inputs)
            results, plan = planner.watch(function)
            if plan:
                _keep(written, key, _guarded(plan, guard) if planner.computes else plan)
                calls.pop(key, None)
            else:
                _keep(calls, key, -_CALLS_AFTER_A_FAILURE)
            return results
        results = function(*inputs)
        if this_thread.launches > launches and this_thread.refusals == refusals:
            _keep(calls, key, earlier + 1)
        return results

    return run


@functools.cache
def _can_watch() -> bool:
    """Watching rests on private parts of torch. If they change, calls just go without a plan."""
    try:
        Planner([torch.ones(1, device="cpu")]).watch(torch.neg)
    except Exception:
        return False
    return True


def _guarded(plan: Function, guard: Callable[[], Any]) -> Function:
    def run(*inputs: Any) -> Any:
        with guard():
            return plan(*inputs)

    return run


def _keep(table: dict[Hashable, Any], key: Hashable, value: Any) -> None:
    if len(table) >= _MOST_KEPT:
        table.clear()  # whatever still recurs is back after a few calls
    table[key] = value
