"""Builds the kernel that sends each call to our function, to the stock kernel, or to the CPU."""

from __future__ import annotations

import collections
import functools
from typing import Any

import torch
from torch import Tensor

from ..._core import torch_private
from ..._core.undo import Function
from ...ops.call import Call
from ...ops.family import Family, Operator
from ...runtime.overloads import Form
from ...runtime.plans import planned, step, unplannable
from ...runtime.tensors import overlaps

_deterministic = torch.are_deterministic_algorithms_enabled

served: collections.Counter[str] = collections.Counter()  # our calls of each catalog operator


def kernel_for(
    family: Family, row: Operator, form: Form, device: str, call: Call, stock: Function
) -> Function:
    no_torch_function = torch_private.torch_function_guard()
    # A stock kernel runs without autocast, and its temporary views are not tracked.
    as_a_kernel = torch_private.excluding_dispatch_keys(
        f"Autocast{device.upper()}", "ADInplaceOrView"
    )
    on_the_cpu, leave_to_stock = row.runs_on_the_cpu(device), unplannable(stock)

    def finish(results: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        step(_count, row.name)
        return form.deliver(results, args, kwargs) if form.writes else results

    def serve(call: Call, *args: Any, **kwargs: Any) -> Any:
        if on_the_cpu:
            return finish(_on_the_cpu(form, args, kwargs), args, kwargs)
        inputs = form.inputs(args, kwargs)
        if row.only_if and not row.only_if(dict(zip(form.names, inputs))):
            return leave_to_stock(*args, **kwargs)
        _require_one_device(row, form, inputs)
        with as_a_kernel():
            results = family.function(row)(call, *inputs)
            if results is NotImplemented:
                if row.only_for_speed or device == "cpu":
                    return leave_to_stock(*args, **kwargs)
                results = _on_the_cpu(form, args, kwargs)
            return finish(results, args, kwargs)

    by_plan: Function = functools.partial(serve, call)
    if not on_the_cpu:
        name = f"{family.name} {form.name} {device}"
        by_plan = planned(by_plan, name, device, call.route, as_a_kernel)

    def kernel(*args: Any, **kwargs: Any) -> Any:
        with no_torch_function():
            if not _deterministic():
                return stock(*args, **kwargs)
            # Plans are not told apart by keywords or by overlaps, so such calls get no plan.
            if form.in_place and overlaps(args[0], args[1:]):
                return serve(call._replace(shares_memory=True), *args, **kwargs)
            return serve(call, *args, **kwargs) if kwargs else by_plan(*args)

    return kernel


def _count(name: str) -> None:
    served[name] += 1


def _require_one_device(row: Operator, form: Form, inputs: tuple[Any, ...]) -> None:
    device = inputs[0].device
    for place in form.tensors[1:]:
        name, value = form.names[place], inputs[place]
        if isinstance(value, Tensor) and value.device != device and name not in row.may_be_on_cpu:
            raise RuntimeError(
                f"Expected all tensors to be on the same device, but the {name} of {form.name} "
                f"is on {value.device}, and its {form.names[0]} on {device}"
            )


def _on_the_cpu(form: Form, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Run the CPU's kernel, which has the right result or error for rare and bad arguments."""

    def move(value: Any, device: torch.device | str) -> Any:
        if isinstance(value, (tuple, list)):
            return type(value)([move(part, device) for part in value])
        return value.to(device) if isinstance(value, Tensor) else value

    operator = torch_private.find_operator(form.name)
    results = operator(*move(args, "cpu"), **{k: move(v, "cpu") for k, v in kwargs.items()})
    return move(results, args[0].device)
