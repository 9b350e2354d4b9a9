"""Watches one call of an operator, and lists what it asks of the device.

The planner sees torch's operators as a dispatch mode. Our own allocations and launches do not pass
the dispatcher, so the code that makes them tells the planner.
"""

from __future__ import annotations

import threading
from collections.abc import Sequence
from typing import Any, Callable, TypeVar

import torch
from torch import Tensor

from ..._core import torch_private
from .source import Layout, Step, Variable, View, as_function, rebuilt

Result = TypeVar("Result")

_CONSTANTS = (
    int, float, complex, str, type(None),
    torch.dtype, torch.device, torch.layout, torch.memory_format,
)  # fmt: skip
# After an operator with such a tag, the arguments' shapes no longer fix the later steps' shapes.
_UNFORESEEABLE = {torch.Tag.dynamic_output_shape, torch.Tag.inplace_view}


class _ThisThread(threading.local):
    planner: Planner | None = None
    launches = 0  # of kernels that are compiled already
    refusals = 0  # calls of `forbid_plan`


this_thread = _ThisThread()


def step(function: Callable[..., Result], *args: Any) -> Result:
    """Call the function. If a plan is being written, the plan will make the same call."""
    planner = this_thread.planner
    return planner.step(function, *args) if planner else function(*args)


def allocate(allocator: Callable[..., Tensor], *layout: Any) -> Tensor:
    """As `step`, for a function that takes a shape, strides and a dtype."""
    planner = this_thread.planner
    return planner.allocate(allocator, *layout) if planner else allocator(*layout)


def forbid_plan() -> None:
    """Keep the running call from getting a plan: it does something that a plan cannot repeat."""
    this_thread.refusals += 1
    if this_thread.planner:
        this_thread.planner.failed = True


def unplannable(function: Callable[..., Result]) -> Callable[..., Result]:
    """Wrap a kernel that is called without the dispatcher, so that its callers get no plan."""

    def call(*args: Any, **kwargs: Any) -> Result:
        forbid_plan()
        return function(*args, **kwargs)

    return call


class Planner:
    def __init__(self, inputs: Sequence[Any], repeated: Callable[..., Any] | None = None) -> None:
        self._inputs, self._device, self._repeated = inputs, inputs[0].device, repeated
        self._views = torch_private.weak_table_by_tensor()  # weak, so scratch is freed as usual
        self._steps: list[Step] = []
        self.failed = False
        self.computes = False  # whether a step is one of torch's operators, and more than a view
        for place, value in enumerate(inputs):
            if isinstance(value, Tensor):
                self.failed |= value in self._views or value.device != self._device
                self._hold(value, f"input_{place}")

    def watch(self, function: Callable[..., Any]) -> tuple[Any, Callable[..., Any] | None]:
        """The call's results, and its plan if it can have one."""
        outer, this_thread.planner = this_thread.planner, self
        try:
            with torch_private.below_autograd(), torch_private.pushed(self):
                # If the caller has turned dispatch modes off, we miss this alias and so fail.
                self._look_up(torch.ops.aten.alias(self._inputs[0]))
                results = function(*self._inputs)
        finally:
            this_thread.planner = outer
        returned = self._look_up(results)
        plan = None if self.failed else as_function(len(self._inputs), self._steps, returned)
        return results, plan

    def __torch_dispatch__(self, operator: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        if this_thread.planner is not self:  # within a step
            return operator(*args, **kwargs or {})
        self.failed |= not _UNFORESEEABLE.isdisjoint(operator.tags)
        function = self._repeated(operator) if self._repeated else operator
        return self.step(function, *args, **kwargs or {})

    def allocate(self, allocator: Callable[..., Tensor], *layout: Any) -> Tensor:
        tensor = self._unwatched(allocator, *layout)
        variable = self._hold(tensor, f"made_{len(self._steps)}")
        variable.is_allocated = True
        self._steps.append(Step(allocator, (), {}, variable))
        return tensor

    def launch(self, start: Callable[..., None], tensors: Sequence[Tensor]) -> None:
        """A kernel takes only addresses, so the plan passes each view's variable in its place."""
        self._unwatched(start, *tensors)
        views = self._look_up(tensors)
        if not self.failed:
            self._steps.append(Step(start, [view.variable for view in views], {}))

    def step(self, function: Callable[..., Result], *args: Any, **kwargs: Any) -> Result:
        named = {name: self._look_up(value) for name, value in kwargs.items()}
        step = Step(function, [self._look_up(value) for value in args], named)
        results = self._unwatched(function, *args, **kwargs)
        if not self.failed:
            self._note(step, args[0] if args else None, results)
        return results

    def _unwatched(self, function: Callable[..., Result], *args: Any, **kwargs: Any) -> Result:
        this_thread.planner = None
        try:
            return function(*args, **kwargs)
        finally:
            this_thread.planner = self

    def _note(self, step: Step, first: Any, results: Any) -> None:
        several = isinstance(results, (tuple, list))
        parts = results if several else [] if results is None else [results]
        if not all(isinstance(part, Tensor) and part.device == self._device for part in parts):
            self.failed = True  # the host has read a value
        elif all(part in self._views for part in parts):
            if not getattr(step.function, "is_view", False):  # a needless `to` counts as a view
                self._steps.append(step)
        elif not several and _starts_where(results, first):
            self._views[results] = View(step.args[0].variable, Layout.of(results))
        else:
            made = [
                self._hold(part, f"made_{len(self._steps)}_{i}") for i, part in enumerate(parts)
            ]
            only_views = all(_shares_memory(part, first) for part in parts)
            self._steps.append(
                step._replace(makes=made if several else made[0], only_views=only_views)
            )
            self.computes |= not only_views

    def _hold(self, tensor: Tensor, name: str) -> Variable:
        variable = Variable(name, Layout.of(tensor))
        self._views[tensor] = View(variable, variable.layout)
        return variable

    def _look_up(self, value: Any) -> Any:
        """The value with a View in place of each tensor. Anything unknown fails the plan."""
        if isinstance(value, Tensor):
            self.failed |= value not in self._views
            return self._views.get(value)
        if isinstance(value, (tuple, list)):
            return rebuilt(type(value), *map(self._look_up, value))
        self.failed |= not isinstance(value, _CONSTANTS)
        return value


def _shares_memory(tensor: Tensor, other: Any) -> bool:
    return isinstance(other, Tensor) and tensor.untyped_storage() is other.untyped_storage()


def _starts_where(tensor: Tensor, other: Any) -> bool:
    """Whether both start at one address. Complex views never count, as they may also conjugate."""
    if not _shares_memory(tensor, other) or tensor.is_complex():
        return False
    return (tensor.storage_offset(), tensor.itemsize) == (other.storage_offset(), other.itemsize)
