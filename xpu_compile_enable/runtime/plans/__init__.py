"""Plans let a call that recurs skip the Python that checks arguments and works out launches.

That work depends only on shapes, layouts and options. A plan is a generated function that repeats
the call's allocations and launches directly. It holds no tensor, and cannot change a result.
"""

from __future__ import annotations

import functools
from collections.abc import Hashable
from typing import Any, Callable

import torch
from torch import Tensor

from .planner import Planner, allocate, forbid_plan, step, this_thread, unplannable

__all__ = ["allocate", "forbid_plan", "planned", "step", "this_thread", "unplannable"]

Function = Callable[..., Any]

CALLS_BEFORE_A_PLAN = 6  # a plan takes about as long to write as it saves in this many calls
_CALLS_AFTER_A_FAILURE = 200  # then try again: the cause may have been a tensor passed twice
_MOST_KEPT = 4096

written: dict[Hashable, Function] = {}
calls: dict[Hashable, int] = {}  # how often each kind of call without a plan has come


def planned(
    function: Function,
    name: str,
    device: str,
    route: str,
    guard: Callable[[], Any] | None,
    repeated: Function | None = None,
) -> Function:
    """Wrap `function`, whose first argument is a tensor on the device, so that it gains plans.

    Functions that share a `name` and a `route` share their plans, so they must behave alike.
    `guard` makes the context manager that `function` puts around its tensor operations, if any.
    `repeated` is given each of torch's operators as it runs, and gives what the plan should call.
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
            planner = Planner(inputs, repeated)
            results, plan = planner.watch(function)
            if plan:
                _keep(written, key, _guarded(plan, guard) if guard and planner.computes else plan)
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
    """Whether the planner works on this torch, whose private names it uses. If not, no plans."""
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
