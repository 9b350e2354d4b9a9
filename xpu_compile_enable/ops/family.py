"""The types that the catalog is written in. This loads inside `import torch`, without torch."""

from __future__ import annotations

import enum
import functools
import importlib
from collections.abc import Collection, Iterable
from types import ModuleType
from typing import Any, Callable

from .._core.undo import Function
from .._core.versions import ALWAYS, NEVER, Span, torch_minor


class Trait(enum.Flag):
    """Why one of the tests that run on every operator does not apply to this operator."""

    NONE = 0
    NO_KERNEL = enum.auto()  # both routes compute it with a few tensor operations
    READS_ON_THE_HOST = enum.auto()  # so it gets no plan, and no CUDA graph can capture it
    UNTRACEABLE = enum.auto()  # stock torch.compile breaks the graph at it
    ROUNDS_OFTEN = enum.auto()  # in half precision, the stock kernels around it round too
    OWN_LAYOUT = enum.auto()  # its result may have other strides than the stock kernel's
    NEEDS_MATRIX_UNITS = enum.auto()  # so on XPU, "auto" launches no kernel for float32


class Compiled:
    """What torch.compile must know about an operator. By default, the graph calls our kernel."""

    def __init__(
        self,
        *,
        leave_to_inductor: bool = False,  # Inductor's own code for it repeats, and is fast
        on_every_device: bool = False,  # keep the call even where the stock kernel serves it
        # A function in the family's module. From the first input, it tells whether the eager
        # result is channels_last, which a `.view` in the compiled graph may count on.
        channels_last_if: str = "",
        forward_is_decomposed: bool = False,  # before autograd sees it: see compiled/resizing.py
        always_aliased: bool = False,  # for every backend: torch's shape rule for it is too weak
        cuda_alert: str = "",  # the name in the determinism error that its shape rule raises
        alerting_decomposition: str = "",  # torch's function that raises such an error anywhere
    ) -> None:
        self.leave_to_inductor = leave_to_inductor
        self.on_every_device = on_every_device
        self.channels_last_if = channels_last_if
        self.forward_is_decomposed = forward_is_decomposed
        self.always_aliased = always_aliased
        self.cuda_alert = cuda_alert
        self.alerting_decomposition = alerting_decomposition


_CALLED_BY_THE_GRAPH = Compiled()


class Operator:
    """A row of the catalog: one of torch's operators, and which calls of it we serve.

    `function` gets a `Call` and then every input, in the schema's order. For arguments that are
    bad or very rare it may return NotImplemented, and the stock CPU kernel then gives the result
    or the error.
    """

    def __init__(
        self,
        name: str,  # with the overload, if not the default. The out= and in-place forms follow
        function: str,  # in the family's module
        stock_error: str = "",  # how that error starts; empty if the stock kernel raises nothing
        *,
        # The versions of torch on which we take over. Only a recorded fact may narrow them: a
        # kernel that does not raise can still vary.
        xpu: Span = ALWAYS,
        cuda: Span = ALWAYS,
        cpu: Span = ALWAYS,  # users select the CPU only to try our operators
        xpu_lacks: Span = NEVER,  # XPU has no usable kernel, so every call goes to the CPU's
        only_if: Callable[[dict[str, Any]], Any] | None = None,  # is given the inputs, by name
        may_be_on_cpu: tuple[str, ...] = (),  # inputs that need not share the first one's device
        adds_second_derivative: bool = False,  # `function` records one; the stock kernel has none
        only_for_speed: bool = False,  # the stock kernel repeats too, and serves what we decline
        compiled: Compiled = _CALLED_BY_THE_GRAPH,
        traits: Trait = Trait.NONE,
    ) -> None:
        self.name = name
        self.function = function
        self.stock_error = stock_error
        self.versions = {"xpu": xpu, "cuda": cuda, "cpu": cpu}
        self.xpu_lacks = xpu_lacks
        self.only_if = only_if
        self.may_be_on_cpu = may_be_on_cpu
        self.adds_second_derivative = adds_second_derivative
        self.only_for_speed = only_for_speed
        self.compiled = compiled
        self.traits = traits

    def devices(self, selected: Iterable[str]) -> list[str]:
        """The selected devices on which we take the operator over."""
        return sorted(
            device
            for device in selected
            if torch_minor() in self.versions[device] or self.runs_on_the_cpu(device)
        )

    def compiled_devices(self, selected: Collection[str]) -> list[str]:
        """The selected devices on which a compiled graph must keep the call of the operator."""
        if self.compiled.leave_to_inductor:
            return []
        return sorted(selected) if self.compiled.on_every_device else self.devices(selected)

    def runs_on_the_cpu(self, device: str) -> bool:
        return device == "xpu" and torch_minor() in self.xpu_lacks

    def devices_fixed_upstream(self, selected: Iterable[str]) -> list[str]:
        """The selected devices on which an earlier torch needed us, and this torch does not."""
        spans = {device: self.versions[device] for device in sorted(selected)}
        return [
            device
            for device, span in spans.items()
            if span.before and span.since < span.before <= torch_minor()
        ]


class Composite(Operator):
    """A row for an operator that torch writes in terms of others, and so has no derivative for.

    `function` runs above autograd, and while torch.compile traces. So it may read no data, and must
    itself call operators that have derivatives. If it returns NotImplemented, torch's code runs.
    """

    def __init__(self, name: str, function: str, *, traits: Trait = Trait.NONE) -> None:
        # No graph holds the operator itself, so the compiler has nothing to keep.
        super().__init__(name, function, compiled=Compiled(leave_to_inductor=True), traits=traits)


def missing_on_xpu(
    name: str, span: Span = ALWAYS, traits: Trait = Trait.NONE, **fields: Any
) -> Operator:
    """An operator for which the CPU's kernel stands in."""
    traits |= Trait.NO_KERNEL
    return Operator(
        name, "", xpu=NEVER, cuda=NEVER, cpu=NEVER, xpu_lacks=span, traits=traits, **fields
    )


def kept_from_inductor(name: str, **facts: Any) -> Operator:
    """An operator whose stock kernel serves, and is better than the code that Inductor writes."""
    compiled = Compiled(on_every_device=True, **facts)
    return Operator(name, "", xpu=NEVER, cuda=NEVER, cpu=NEVER, compiled=compiled)


class Family:
    """One patch. Its operators' functions and its samples are in the module of the same name."""

    def __init__(
        self,
        name: str,
        why: str,
        *operators: Operator,
        upstream: str,
        waits_for: str = "torch",  # the module whose import the patch waits for
        python_fix: Function | None = None,  # from `fixes`: it leads calls to the operators
        private_names: tuple[str, ...] = (),  # of torch, which the module or its primitives use
    ) -> None:
        self.name = name
        self.why = why
        self.operators = operators
        self.upstream = upstream
        self.waits_for = waits_for
        self.python_fix = python_fix
        self.private_names = private_names

    def operators_on(self, selected: Collection[str]) -> list[Operator]:
        """The operators that we take over on any of these devices."""
        return [row for row in self.operators if row.devices(selected)]

    @functools.cached_property
    def module(self) -> ModuleType:
        return importlib.import_module(f"{__package__}.{self.name}")

    def function(self, row: Operator) -> Function:
        return getattr(self.module, row.function)
