"""Turns a formula into lines of Triton, by running it on two elements and noting each operation."""

from __future__ import annotations

import functools
import threading
from array import array
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..._core import torch_private
from ...runtime.overloads import Form
from .. import private
from ..rows import Call, Row
from ..suspension import here as suspension
from ..suspension import suspended
from .step import Step

_TYPES = {torch.float32: "float32", torch.int32: "int32", torch.int64: "int64", torch.bool: "int1"}
_COMPARISONS = dict(eq="==", ne="!=", lt="<", le="<=", gt=">", ge=">=")
# Operations of one step. `runtime/ieee.py` has the functions that they call.
_TEMPLATES = {
    "add": "{0} + {1}",
    "sub": "{0} - {1}",
    "rsub": "{1} - {0}",
    "mul": "product({0}, {1}, zero)",
    "div": "quotient({0}, {1})",
    "sqrt": "root({0})",
    "abs": "tl.abs({0})",
    "neg": "negated({0})",
    "round": "nearest({0})",
    "floor": "floor({0})",
    "copysign": "with_sign({0}, {1})",
    "maximum": "larger({0}, {1})",
    "minimum": "smaller({0}, {1})",
    "where": "tl.where({0} != 0, {1}, {2})",
    "masked_fill": "tl.where({1} != 0, {2}, {0})",
    "threshold": "tl.where({0} <= {1}, {2}, {0})",
    "bitwise_and": "{0} & {1}",
    "bitwise_or": "{0} | {1}",
    "bitwise_not": "~{0}",
    "__lshift__": "{0} << {1}",
    "__rshift__": "{0} >> {1}",
    "clone": "{0}",
    "_to_copy": "{0}",
    "isnan": "{0} != {0}",
    "signbit": "as_bits({0}) < 0",
    # Only a kernel that holds whole rows has these.
    "sum": "row_total({0}, inside)",
    "mean": "quotient(row_total({0}, inside), tl.full([1], width, tl.float32))",
    "amax": "row_largest({0}, inside)",
    **{name: f"{{0}} {sign} {{1}}" for name, sign in _COMPARISONS.items()},
}


def _clamp(x: Tensor, low: Any, high: Any) -> Tensor:
    x = x if low is None else x.maximum(torch.as_tensor(low, dtype=x.dtype))
    return x if high is None else x.minimum(torch.as_tensor(high, dtype=x.dtype))


def _nan_to_num(x: Tensor, *values: Any) -> Tensor:
    limits = torch.finfo(x.dtype)
    cases = x.isnan(), x == torch.inf, x == -torch.inf
    for case, value, default in zip(cases, values, (0, limits.max, limits.min)):
        x = x.masked_fill(case, default if value is None else value)
    return x


# Operations that have only one right answer, in terms of those above.
_EXPANSIONS: dict[str, Any] = {
    "clamp": _clamp,
    "nan_to_num": _nan_to_num,
    "relu": lambda x: torch.threshold(x, 0, 0),
    "isinf": lambda x: x.abs() == torch.inf,
    "ones_like": lambda x, *_: (x == x).to(x.dtype).masked_fill(x != x, 1),
}


class _Here(threading.local):
    is_tracing = False


here = _Here()


class _Untraceable(Exception):
    """The formula reads a table, looks at its values, or has another step that no kernel has."""


class Trace(NamedTuple):
    lines: list[str]  # they start from `x0`, `x1` and so on, in float32
    results: list[str]  # an expression for each


@functools.lru_cache(maxsize=1024)
def trace_of(step: Step, operands: int) -> Trace | None:
    inputs = [torch.ones(2, dtype=torch.float32, device="cpu") for _ in range(operands)]
    tracer, here.is_tracing = _Tracer(inputs), True
    try:
        with torch_private.pushed(tracer):
            output = step.function(*inputs, *step.options)
        results = output if isinstance(output, tuple) else [output]
        return Trace(tracer.lines, [tracer.text_of(each, torch.float32) for each in results])
    except _Untraceable:
        return None
    finally:
        here.is_tracing = False


class _Tracer(private.dispatch_mode()):  # type: ignore[misc]
    """The operands have one dimension, so a tensor that has none is a constant."""

    def __init__(self, inputs: list[Tensor]) -> None:
        super().__init__()
        self.lines: list[str] = []
        # By identity. Each is kept, so that its identity is not given to another.
        self._known = {id(tensor): (f"x{place}", tensor) for place, tensor in enumerate(inputs)}

    def trace(self, operator: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        form, kwargs = Form(schema := private.schema(operator.name())), kwargs or {}
        name, inputs = schema.name.partition("::")[2], form.inputs(args, kwargs)
        if form.writes:
            raise _Untraceable
        if name.startswith("new_") or not any(id(value) in self._known for value in inputs):
            return operator(*args, **kwargs)
        if form.name == "aten::view.dtype":
            result = operator(*args)
            return self._note(result, f"{self._name(args[0])}.to({_type(result)}, bitcast=True)")
        if self._is_one_step(name, form, inputs):
            with suspended():
                result = operator(*args, **kwargs)
            return self._note(result, self._expression(name, inputs, result))
        with torch_private.pushed(self):
            return self._in_smaller_steps(name, Call(form, NotImplemented, args, kwargs, inputs))

    def _is_one_step(self, name: str, form: Form, inputs: tuple[Any, ...]) -> bool:
        given = dict(zip(form.names, inputs))
        has_options = (
            given.get("alpha", 1) != 1 or given.get("rounding_mode") or "decimals" in given
        )
        is_stocks_root = name != "sqrt" or suspension.suspensions
        return bool(name in _TEMPLATES and is_stocks_root and not has_options)

    def _in_smaller_steps(self, name: str, call: Call) -> Any:
        from .. import lookup  # the table imports the formulas, which import this

        if name in _EXPANSIONS:
            return _EXPANSIONS[name](*call.inputs)
        if lookup.only_calls_others(call.form.name):
            return private.composite_kernel(call.form.name)(*call.args, **call.kwargs)
        entry = lookup.entry_for(call.form, private.schema(call.form.name))
        if isinstance(entry, Row) and entry.is_elementwise and not suspension.suspensions:
            return entry.serve(call)
        raise _Untraceable

    def _expression(self, name: str, inputs: tuple[Any, ...], result: Tensor) -> str:
        template, dtype = _TEMPLATES[name], result.dtype
        if name in (*_COMPARISONS, "isnan", "signbit"):
            dtype = torch.result_type(inputs[0], inputs[-1])
        used = [value for place, value in enumerate(inputs) if f"{{{place}}}" in template]
        return template.format(*[self.text_of(value, dtype) for value in used])

    def text_of(self, value: Any, dtype: torch.dtype) -> str:
        if isinstance(value, Tensor) and value.dim():
            name = self._name(value)
            if value.dtype == dtype:
                return name
            return f"({name} != 0)" if dtype == torch.bool else f"{name}.to({_type(dtype)})"
        number = value.item() if isinstance(value, Tensor) else value
        if dtype != torch.float32:
            return f"tl.full([1], {int(number)}, {_type(dtype)})"
        return f"as_float(tl.full([1], {bits_of([number])[0]}, tl.int32))"

    def _name(self, tensor: Tensor) -> str:
        if id(tensor) not in self._known:
            raise _Untraceable
        return self._known[id(tensor)][0]

    def _note(self, result: Tensor, expression: str) -> Tensor:
        _type(result)
        self._known[id(result)] = (name := f"v{len(self.lines)}"), result
        self.lines.append(f"{name} = {expression}")
        return result


# Within the class, torch would wrap a method of this name in one that loads Dynamo.
_Tracer.__torch_dispatch__ = _Tracer.trace


def _type(of: Tensor | torch.dtype) -> str:
    dtype = of.dtype if isinstance(of, Tensor) else of
    if dtype not in _TYPES:
        raise _Untraceable
    return f"tl.{_TYPES[dtype]}"


def bits_of(numbers: Sequence[float]) -> list[int]:
    """Those of the nearest float32. As text or as an argument, Triton might round it otherwise."""
    return array("i", array("f", numbers).tobytes()).tolist()
