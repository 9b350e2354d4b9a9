"""Formulas compute in float32, or in float64 if that is what they are given, and round once."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, Callable

import torch
from torch import Tensor

from ..._core.undo import Function
from ...runtime.tensors import FLOATS
from .. import fusing
from ..refusing import NoPortableForm

Decorator = Callable[[Function], Function]

# It is an operator, so a call would cost its formula the plan.
_promote_types = functools.cache(torch.promote_types)


def working(dtype: torch.dtype) -> torch.dtype:
    if dtype not in FLOATS:
        raise NoPortableForm(f"for {str(dtype).removeprefix('torch.')}")
    return dtype if dtype == torch.float64 else torch.float32


def wide(tensor: Tensor) -> Tensor:
    return tensor.to(working(tensor.dtype))


def widened(function: Function) -> Function:
    """Widen the floating-point inputs, and round the result to the first input's dtype."""

    @functools.wraps(function)
    def rounding_once(first: Tensor, *rest: Any) -> Any:
        if not (first.is_floating_point() or first.is_complex()):
            return NotImplemented
        result = function(wide(first), *[wide(x) if _is_inexact(x) else x for x in rest])
        return result if result is NotImplemented else result.to(first.dtype)

    return rounding_once


def _is_inexact(value: Any) -> bool:
    return isinstance(value, Tensor) and (value.is_floating_point() or value.is_complex())


def promoted(operands: int) -> Decorator:
    """For an operator whose first inputs follow torch's rules of type promotion.

    The function gets those as tensors of the working dtype on one device, even the numbers. If they
    are all integers, the result has the default dtype.
    """
    return functools.partial(_with_promotion, operands, fusing.Step.on_tensors)


def pointwise(operands: int) -> Decorator:
    """As `promoted`, for a function that computes each element from those in the same place."""
    return functools.partial(_with_promotion, operands, fusing.run)


def _with_promotion(operands: int, run: Function, function: Function) -> Function:
    @functools.wraps(function)
    def rounding_once(*inputs: Any) -> Tensor:
        dtype, device = _promoted(inputs[:operands])
        options = inputs[operands:]
        step = fusing.Step(function, options, working(dtype), dtype, repr(options))
        return run(step, [_on(device, value) for value in inputs[:operands]], device)

    rounding_once.is_elementwise = run is fusing.run  # type: ignore[attr-defined]
    return rounding_once


def elementwise(function: Function) -> Function:
    """For such a function within a formula, whose caller names the result's dtype.

    The first operand is a tensor, and sets the working dtype. That is the default of the result.
    """

    @functools.wraps(function)
    def rounding_once(first: Tensor, *others: Any, dtype: torch.dtype | None = None) -> Tensor:
        inner = working(first.dtype)
        step = fusing.Step(function, (), inner, dtype or inner)
        return fusing.run(step, (first, *others), first.device)

    return rounding_once


def by_rows(function: Function) -> Function:
    """For a function that also takes sums. `fusing.run_by_rows` says what it takes and gives."""

    @functools.wraps(function)
    def fused(*operands: Any, dims: Sequence[int], dtype: torch.dtype) -> tuple[Tensor, ...]:
        working(operands[0].dtype)  # it refuses other types
        return fusing.run_by_rows(function, operands, dims, dtype)

    return fused


def _promoted(operands: Sequence[Any]) -> tuple[torch.dtype, torch.device]:
    tensors = [value for value in operands if isinstance(value, Tensor)]
    device = next((tensor.device for tensor in tensors if not tensor.is_cpu), tensors[0].device)
    # Tensors with dimensions decide, unless a scalar is of a higher kind than all of them.
    for group in ([tensor for tensor in tensors if tensor.dim()], tensors):
        dtypes = [tensor.dtype for tensor in group if _is_inexact(tensor)]
        if dtypes:
            dtype = functools.reduce(_promote_types, dtypes)
            break
    else:
        dtype = torch.get_default_dtype()
    if any(isinstance(value, complex) for value in operands) or any(
        map(Tensor.is_complex, tensors)
    ):
        dtype = torch.promote_types(dtype, torch.complex64)
    return dtype, device


def _on(device: torch.device, value: Any) -> Any:
    """A scalar on the CPU may join tensors of any device. There it is only a number."""
    if not isinstance(value, Tensor) or value.device == device:
        return value
    if value.dim() or not value.is_cpu:
        devices = f"{device} and {value.device}"
        raise RuntimeError(f"Expected all tensors to be on the same device, but found {devices}")
    return value.item()
