"""Watches one call of an operator, and writes what it asked of the device as one flat function.

It sees torch's operators as a dispatch mode does. Allocations and launches report themselves.
"""

from __future__ import annotations

import threading
from collections.abc import Sequence
from typing import Any, Callable, NamedTuple, TypeVar

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from .._core import torch_private

Result = TypeVar("Result")

_CONSTANTS = (
    int, float, complex, str, type(None),
    torch.dtype, torch.device, torch.layout, torch.memory_format,
)  # fmt: skip
# After one of these, the shapes of the arguments no longer tell the shapes of the later steps.
_UNFORESEEABLE = {torch.Tag.dynamic_output_shape, torch.Tag.inplace_view}


class _ThisThread(threading.local):
    planner: Planner | None = None
    launches = 0  # of kernels that are compiled already


this_thread = _ThisThread()


def step(function: Callable[..., Result], *args: Any) -> Result:
    """Call it, and have any plan that is being written call it too."""
    planner = this_thread.planner
    return planner.step(function, *args) if planner else function(*args)


def give_up() -> None:
    """The call that is running does something that a plan could not repeat."""
    if this_thread.planner:
        this_thread.planner.failed = True


def unplannable(function: Callable[..., Result]) -> Callable[..., Result]:
    """For a kernel that is called past the dispatcher, where a planner would not see it."""

    def call(*args: Any) -> Result:
        give_up()
        return function(*args)

    return call


class _Step(NamedTuple):
    call: str
    reads: set[str]
    target: str
    makes: set[str]
    is_view: bool


class Planner:
    def __init__(self, inputs: Sequence[Any]) -> None:
        self._inputs, self._device = inputs, inputs[0].device
        self._names = WeakIdKeyDictionary()  # weak, so that scratch memory is freed as usual
        self._bases: dict[str, str] = {}  # of views that a kernel could not tell from their base
        self._constants: dict[str, Any] = {}
        self._steps: list[_Step] = []
        self.failed = False
        for place, value in enumerate(inputs):
            if isinstance(value, Tensor):
                self.failed |= value in self._names or value.device != self._device
                self._names[value] = f"input_{place}"

    def watch(self, function: Callable[..., Any]) -> tuple[Any, Callable[..., Any] | None]:
        """The call's results, and its plan if it can have one."""
        outer, this_thread.planner = this_thread.planner, self
        try:
            with torch_private.below_autograd(), torch_private.pushed(self):
                torch.ops.aten.alias(self._inputs[0])
                self.failed |= not self._steps  # the caller has switched dispatch modes off
                results = function(*self._inputs)
        finally:
            this_thread.planner = outer
        returned: set[str] = set()
        last_line = f"return {self._text(results, returned)}"
        return results, None if self.failed else self._write(last_line, returned)

    def __torch_dispatch__(self, operator: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        if this_thread.planner is not self:  # within a step
            return operator(*args, **kwargs or {})
        self.failed |= not _UNFORESEEABLE.isdisjoint(operator.tags)
        return self.step(operator, *args, **kwargs or {})

    def launch(self, start: Callable[..., None], tensors: Sequence[Tensor]) -> None:
        """A kernel takes only addresses, so most views need not be made again."""
        start(*tensors)
        names = [self._text(tensor, set()) for tensor in tensors]
        names = [self._bases.get(name, name) for name in names]
        call = f"{self._constant(start)}({', '.join(names)})"
        self._steps.append(_Step(call, set(names), "", set(), False))

    def step(self, function: Callable[..., Result], *args: Any, **kwargs: Any) -> Result:
        reads: set[str] = set()
        texts = [self._text(value, reads) for value in args]
        texts += [f"{name}={self._text(value, reads)}" for name, value in kwargs.items()]
        this_thread.planner = None
        try:
            results: Any = function(*args, **kwargs)
        finally:
            this_thread.planner = self

        several = isinstance(results, (tuple, list))
        parts = results if several else [] if results is None else [results]
        if not all(isinstance(part, Tensor) and part.device == self._device for part in parts):
            self.failed = True  # the host has read a value
            return results
        new = [part for part in parts if part not in self._names]
        views = [part for part in new if args and _is_view_of(part, args[0])]
        for place, part in enumerate(new):
            self._names[part] = f"made_{len(self._steps)}_{place}"
        for view in views:
            if (view.data_ptr(), view.dtype) == (args[0].data_ptr(), args[0].dtype):
                self._bases[self._names[view]] = self._bases.get(texts[0], texts[0])
        makes = {self._names[part] for part in new}
        targets = [name if name in makes else "_" for name in map(self._names.get, parts)]
        target = f"{', '.join(targets)}{',' * several} = " if makes else ""
        call = f"{self._constant(function)}({', '.join(texts)})"
        self._steps.append(_Step(call, reads, target, makes, 0 < len(views) == len(parts)))
        return results

    def _text(self, value: Any, reads: set[str]) -> str:
        if isinstance(value, Tensor):
            self.failed |= value not in self._names
            reads.add(name := self._names.get(value, "unknown"))
            return name
        parts = value if isinstance(value, (tuple, list)) else [value]
        if any(isinstance(part, Tensor) for part in parts):
            return f"({''.join(f'{self._text(part, reads)}, ' for part in parts)})"
        self.failed |= not all(isinstance(part, _CONSTANTS) for part in parts)
        return self._constant(value)

    def _constant(self, value: Any) -> str:
        self._constants[name := f"constant_{len(self._constants)}"] = value
        return name

    def _write(self, last_line: str, needed: set[str]) -> Callable[..., Any]:
        """From the end, which shows the views that nothing reads, and each tensor's last use."""
        lines = [last_line]
        for call, reads, target, makes, is_view in reversed(self._steps):
            if is_view and needed.isdisjoint(makes):
                continue
            lines += [f"del {name}" for name in sorted((reads | makes) - needed)]
            lines.append(target + call)
            needed |= reads
        parameters = ", ".join(f"input_{place}" for place in range(len(self._inputs)))
        source = "\n    ".join([f"def plan({parameters}):", *reversed(lines)])
        exec(compile(source, "<a plan of xpu_compile_enable>", "exec"), self._constants)
        return self._constants.pop("plan")


def _is_view_of(tensor: Tensor, other: Any) -> bool:
    return isinstance(other, Tensor) and tensor.untyped_storage() is other.untyped_storage()
