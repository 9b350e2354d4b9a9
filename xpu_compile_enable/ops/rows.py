"""What a row of the catalog holds. This loads inside `import torch`, so it imports no torch."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Collection, Iterable
from types import ModuleType
from typing import Any, Callable

from .._core.undo import Function
from .._core.versions import ALWAYS, NEVER, Span, torch_minor


class Call:
    """The first argument of each operator of ours."""

    def __init__(self, route: str, stock: Function, in_place: bool = False) -> None:
        self.route = route
        self.stock = stock  # the device's own kernel for the overload that the catalog names
        self.in_place = in_place  # the result may then be the first input, changed


class Operator:
    """One of torch's operators, and the calls of it that we take under determinism.

    `function` gets a `Call` and then every input, in the schema's order. For arguments that are
    bad or very rare it may return NotImplemented, and the stock CPU kernel then gives the result
    or the error.
    """

    def __init__(
        self,
        name: str,  # with the overload, if not the default. Its out= and in-place forms follow
        function: str,  # in the family's module
        error: str = "",  # how the stock error starts; empty if the stock kernel says nothing
        *,
        # The versions of torch on which we take over. Only a recorded fact may narrow them: a
        # kernel that does not raise can still vary.
        xpu: Span = ALWAYS,
        cuda: Span = ALWAYS,
        cpu: Span = ALWAYS,  # it is selected only to try our operators
        xpu_lacks: Span = NEVER,  # XPU has no usable kernel, so every call goes to the CPU's
        only_if: Callable[[dict[str, Any]], Any] | None = None,  # of the inputs, by name
        anywhere: tuple[str, ...] = (),  # inputs that may be on another device than the first
        differentiable: bool = False,  # `function` records the derivative that stock lacks
        for_speed: bool = False,  # the stock kernel repeats too, and takes what `function` leaves
        fuses: bool = False,  # Inductor's own code for it repeats and is fast, so it may stay
    ) -> None:
        self.name, self.function, self.error = name, function, error
        self.spans = {"xpu": xpu, "cuda": cuda, "cpu": cpu}
        self.xpu_lacks, self.only_if, self.anywhere = xpu_lacks, only_if, anywhere
        self.differentiable, self.for_speed, self.fuses = differentiable, for_speed, fuses

    def devices(self, selected: Iterable[str]) -> list[str]:
        """Those on which we take over."""
        taken = (d for d in selected if torch_minor() in self.spans[d] or self.runs_on_the_cpu(d))
        return sorted(taken)

    def runs_on_the_cpu(self, device: str) -> bool:
        return device == "xpu" and torch_minor() in self.xpu_lacks

    def mended_on(self, selected: Iterable[str]) -> list[str]:
        """Those on which an earlier torch needed us, and this one does not."""
        spans = {device: self.spans[device] for device in sorted(selected)}
        return [d for d, s in spans.items() if s.before and s.since < s.before <= torch_minor()]


def missing_on_xpu(name: str, span: Span = ALWAYS, error: str = "") -> Operator:
    """An operator for which the CPU's kernel stands in."""
    return Operator(name, "", error, xpu=NEVER, cuda=NEVER, cpu=NEVER, xpu_lacks=span)


class Family:
    """One patch. Its operators and samples are in the module of the same name."""

    def __init__(
        self,
        name: str,
        why: str,
        *operators: Operator,
        upstream: str,
        waits_for: str = "torch",
        also: Function | None = None,  # a change in Python that the operators need, from `fixes`
    ) -> None:
        self.name, self.why, self.operators = name, why, operators
        self.upstream, self.waits_for, self.also = upstream, waits_for, also

    def rows_for(self, selected: Collection[str]) -> list[Operator]:
        """Those that we take over on any of these devices."""
        return [row for row in self.operators if row.devices(selected)]

    @functools.cached_property
    def module(self) -> ModuleType:
        return importlib.import_module(f"{__package__}.{self.name}")

    def function(self, row: Operator) -> Function:
        return getattr(self.module, row.function)
