"""Arithmetic, one rounding at a time.

A stock kernel may fuse a product with a sum, divide by a number through its reciprocal, or round a
number to half precision first. Each does so on some devices only.
"""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor

from ..._core.undo import Function
from ...runtime.floats import leading_bit
from ..fusing import tracing
from ..numerics import exponentials, roots
from ..rows import for_integers
from ..suspension import suspended
from .precision import pointwise

_HALVES = (torch.float16, torch.bfloat16)
_COMPLEX = frozenset([torch.complex32, torch.complex64, torch.complex128, complex])
_WIDE = (torch.float32, torch.float64)


def is_one_operation(a: Any, b: Any, alpha: Any = 1) -> bool:
    """Whether every device's sum or product of these is a single operation of IEEE 754."""
    if alpha != 1:
        return for_integers(a, b, alpha)
    left, right = getattr(a, "dtype", type(a)), getattr(b, "dtype", type(b))
    if left in _HALVES:
        return right == left or (right == torch.float32 and b.dim() > 0)
    if right in _HALVES:
        return left == torch.float32 and a.dim() > 0
    return left not in _COMPLEX and right not in _COMPLEX


def is_one_sum(a: Any, b: Any, alpha: Any) -> bool:
    return is_one_operation(a, b, alpha) or (alpha == 1 and _are_complex(a, b))


def is_true_division(a: Any, b: Any, rounding: str | None = None) -> bool:
    if rounding:
        return for_integers(a, b)
    are_tensors = isinstance(a, Tensor) and isinstance(b, Tensor)
    return are_tensors and a.dtype == b.dtype and a.dtype in _WIDE and a.device == b.device


def is_real(x: Tensor) -> bool:
    return not x.is_complex()


def _are_complex(*values: Any) -> bool:
    return all(isinstance(value, Tensor) and value.is_complex() for value in values)


@pointwise(3)
def add(a: Tensor, b: Tensor, alpha: Tensor) -> Tensor:
    return a + b * alpha


@pointwise(3)
def sub(a: Tensor, b: Tensor, alpha: Tensor) -> Tensor:
    return a - b * alpha


@pointwise(3)
def rsub(a: Tensor, b: Tensor, alpha: Tensor) -> Tensor:
    return b - a * alpha


def mul(a: Any, b: Any) -> Tensor:
    if _are_complex(a, b):
        return torch.complex(a.real * b.real - a.imag * b.imag, a.real * b.imag + a.imag * b.real)
    return _mul(a, b)


_mul = pointwise(2)(torch.mul)


@pointwise(2)
def div(a: Tensor, b: Tensor, rounding: str | None = None) -> Tensor:
    if rounding is None:
        return a / b
    if rounding == "trunc":
        return (a / b).trunc()
    if rounding != "floor":
        raise RuntimeError(f"div expected the rounding_mode 'trunc' or 'floor', not {rounding!r}")
    rest = a.fmod(b)
    quotient = ((a - rest) / b).round() - _is_on_the_wrong_side(rest, b).to(a.dtype)
    return quotient.copysign(a / b).where(b != 0, a / b)


def floor_divide(a: Any, b: Any) -> Tensor:
    return div(a, b, "floor")


@pointwise(2)
def fmod(a: Tensor, b: Tensor) -> Tensor:
    with suspended():  # a remainder is exact
        return a.fmod(b)


@pointwise(2)
def remainder(a: Tensor, b: Tensor) -> Tensor:
    rest = a.fmod(b)
    return (rest + b).where(_is_on_the_wrong_side(rest, b), rest)


def _is_on_the_wrong_side(rest: Tensor, divisor: Tensor) -> Tensor:
    return (rest != 0) & ((rest < 0) != (divisor < 0))


@pointwise(4)
def addcmul(x: Tensor, a: Tensor, b: Tensor, value: Tensor) -> Tensor:
    return x + a * value * b


@pointwise(4)
def addcdiv(x: Tensor, a: Tensor, b: Tensor, value: Tensor) -> Tensor:
    return x + a * value / b


@pointwise(3)
def lerp(start: Tensor, end: Tensor, weight: Tensor) -> Tensor:
    """From the nearer end, so that the weights 0 and 1 give the ends themselves."""
    is_near = weight.abs() < 0.5
    return start.where(is_near, end) + (end - start) * weight.where(is_near, weight - 1)


@pointwise(1)
def reciprocal(x: Tensor) -> Tensor:
    return x.new_ones(()) / x


@pointwise(1)
def sqrt(x: Tensor) -> Tensor:
    return (roots.corrected_root if tracing.here.is_tracing else roots.sqrt)(x)


@pointwise(1)
def rsqrt(x: Tensor) -> Tensor:
    return x.sqrt().reciprocal()


@pointwise(2)
def hypot(a: Tensor, b: Tensor) -> Tensor:
    unit = leading_bit(a.abs().maximum(b.abs())).clamp(min=torch.finfo(a.dtype).tiny)
    length = ((a / unit).square() + (b / unit).square()).sqrt() * unit
    return length.masked_fill(a.isinf() | b.isinf(), math.inf)


_SIMPLE_POWERS: dict[Any, Function] = {
    0: torch.ones_like,
    1: torch.clone,
    2: lambda x: x * x,
    3: lambda x: x * x * x,
    0.5: torch.sqrt,
    -0.5: torch.rsqrt,
    -1: torch.reciprocal,
    -2: lambda x: (x * x).reciprocal(),
}
power = pointwise(2)(exponentials.power)


@pointwise(1)
def _simple_power(base: Tensor, exponent: float) -> Tensor:
    return _SIMPLE_POWERS[exponent](base)


def power_by_number(base: Tensor, exponent: float) -> Tensor:
    return (_simple_power if exponent in _SIMPLE_POWERS else power)(base, exponent)


@pointwise(1)
def round_to_decimals(x: Tensor, decimals: int) -> Tensor:
    unit = float(10 ** abs(decimals))
    return (x * unit).round() / unit if decimals >= 0 else (x / unit).round() * unit


@pointwise(2)
def xlogy(x: Tensor, y: Tensor) -> Tensor:
    return (x * y.log()).masked_fill((x == 0) & ~y.isnan(), 0)


@pointwise(2)
def xlog1py(x: Tensor, y: Tensor) -> Tensor:
    return (x * y.log1p()).masked_fill((x == 0) & ~y.isnan(), 0)


@pointwise(2)
def logaddexp(a: Tensor, b: Tensor) -> Tensor:
    return a.where(a.isinf() & (a == b), a.maximum(b) + (-(a - b).abs()).exp().log1p())


def polar(size: Tensor, angle: Tensor) -> Tensor:
    return torch.complex(size * angle.cos(), size * angle.sin())


def complex_size(x: Tensor) -> Tensor:
    return x.real.hypot(x.imag)


def complex_sign(x: Tensor) -> Tensor:
    size = x.abs()
    return torch.complex(x.real / size, x.imag / size).masked_fill(size == 0, 0)
