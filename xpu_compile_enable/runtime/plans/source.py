"""The steps of a plan, and the code that turns them into a Python function."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, Callable, NamedTuple

import torch
from torch import Tensor


class Layout(NamedTuple):
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: torch.dtype

    @classmethod
    def of(cls, tensor: Tensor) -> Layout:
        return cls(tuple(tensor.shape), tensor.stride(), tensor.dtype)

    def fills(self, other: Layout) -> bool:
        """Whether this layout has no gaps, and as many elements as `other`, which has none."""
        extent = 1 + sum((size - 1) * stride for size, stride in zip(self.shape, self.strides))
        return extent == math.prod(self.shape) == math.prod(other.shape)


@dataclasses.dataclass(eq=False)
class Variable:
    """A local variable of the plan: an input tensor, or the result of a step."""

    name: str
    layout: Layout
    is_allocated: bool = False  # the plan allocates it, and can do so in any layout


@dataclasses.dataclass
class View:
    """A tensor that starts where a variable does, with elements of the same size."""

    variable: Variable
    layout: Layout


class Step(NamedTuple):
    function: Callable[..., Any]
    args: Sequence[Any]
    kwargs: dict[str, Any]
    makes: Variable | list[Variable] | None = None
    only_views: bool = False  # so the step can be dropped if nothing uses those views


def rebuilt(kind: Any, *parts: Any) -> Any:
    """A list or a tuple of this very type, which may be a named tuple."""
    return getattr(kind, "_make", kind)(parts)


def as_function(inputs: int, steps: Sequence[Step], results: Any) -> Callable[..., Any]:
    """Generate the plan. It skips needless views, and frees each tensor after its last use."""
    for view in results if isinstance(results, tuple) else [results]:
        allocated = isinstance(view, View) and view.variable.is_allocated
        if allocated and view.layout.fills(view.variable.layout):
            view.variable.layout = view.layout
    parameters = [f"input_{place}" for place in range(inputs)]
    text = _Text(needed=set(parameters))
    lines = [f"return {text.of(results)}"]  # written backwards, to know what later lines need
    for step in reversed(steps):
        made = [step.makes] if isinstance(step.makes, Variable) else step.makes or []
        names, later = {variable.name for variable in made}, set(text.needed)
        if not step.only_views or names & later:
            line = text.of_step(step)
            lines += [*(f"del {name}" for name in (text.needed | names) - later), line]
    source = "\n    ".join([f"def plan({', '.join(parameters)}):", *reversed(lines)])
    exec(compile(source, "<a plan of xpu_compile_enable>", "exec"), text.constants)
    return text.constants.pop("plan")


def _holds_a_view(value: Any) -> bool:
    if isinstance(value, (tuple, list)):
        return any(map(_holds_a_view, value))
    return isinstance(value, View)


class _Text:
    def __init__(self, needed: set[str]) -> None:
        self.needed = needed  # the variables that the text so far reads
        self.constants: dict[str, Any] = {}

    def of_step(self, step: Step) -> str:
        function, args, kwargs, makes, _ = step
        if isinstance(makes, Variable):
            targets, args = f"{makes.name} = ", makes.layout if makes.is_allocated else args
        else:
            targets = f"[{', '.join(variable.name for variable in makes)}] = " if makes else ""
        named = [f"{name}={self.of(value)}" for name, value in kwargs.items()]
        return f"{targets}{self.of(function)}({', '.join([*map(self.of, args), *named])})"

    def of(self, value: Any) -> str:
        if isinstance(value, Variable):
            self.needed.add(value.name)
            return value.name
        if isinstance(value, View):
            text, own, whole = self.of(value.variable), value.layout, value.variable.layout
            if own.dtype != whole.dtype:
                text += f".view({self.of(own.dtype)})"
            return text if own[:2] == whole[:2] else f"{text}.as_strided{own[:2]}"
        if _holds_a_view(value):
            parts = ", ".join(map(self.of, value))
            if type(value) in (tuple, list):
                return f"({parts},)" if type(value) is tuple else f"[{parts}]"
            return f"{self.of(rebuilt)}({self.of(type(value))}, {parts})"
        name = f"constant_{len(self.constants)}"
        self.constants[name] = value
        return name
