"""Exponentials, logarithms, powers and the hyperbolic functions."""

from __future__ import annotations

import math
from fractions import Fraction
from typing import NamedTuple

import torch
from torch import Tensor

from ...runtime.floats import FORMATS
from .floats import only_float32, polynomial, times_two_to, two_to
from .pairs import Pair, exact_sum

_LN_2 = Fraction("0.6931471805599453094172321214581765680755")
_LN_10 = Fraction("2.3025850929940456840179914546843642076011")
_PER_DOUBLING = float(1 / _LN_2)
# (tanh(x) / x - 1) / x², in powers of x², for x up to 0.8.
_TANH = (-0.333333, 0.13332249, -0.053854413, 0.02130962, -0.0074190833, 0.0015898325)


class _Constants(NamedTuple):
    limit: float  # beyond this, the exponential is zero or infinite
    ln_2_high: float  # it has so few bits that its product with an exponent is exact
    exp: list[float]  # (exp(r) - 1 - r) / r², for r within ln(2) / 2 of zero
    log: list[float]  # (log((1 + s) / (1 - s)) - 2s) / s³, in powers of s²
    root_of_a_half: int  # as bits

    @property
    def ln_2_low(self) -> float:
        return float(_LN_2 - Fraction(self.ln_2_high))


_CONSTANTS = {
    torch.float32: _Constants(
        limit=104,
        ln_2_high=355 / 2**9,
        exp=[0.49999994, 0.16666521, 0.041668262, 0.00836867, 0.0013821025],
        log=[2 / odd for odd in range(3, 15, 2)],
        root_of_a_half=0x3F3504F3,
    ),
    torch.float64: _Constants(
        limit=746,
        ln_2_high=2977044471 / 2**32,
        exp=[1 / math.factorial(order) for order in range(2, 14)],
        log=[2 / odd for odd in range(3, 27, 2)],
        root_of_a_half=0x3FE6A09E667F3BCD,
    ),
}


def exp(x: Tensor, low: Tensor | None = None, doublings: int = 0) -> Tensor:
    """exp(x + low) * 2**doublings, where `low` is tiny."""
    constants = _CONSTANTS[x.dtype]
    x = x.clamp(-constants.limit, constants.limit)
    power = (x * _PER_DOUBLING).round()
    rest = power * -constants.ln_2_low
    rest = (x - power * constants.ln_2_high) + (rest if low is None else rest + low)
    value = (rest * rest * polynomial(rest, constants.exp) + rest) + 1
    return times_two_to(value, power + doublings if doublings else power)


def exp2(x: Tensor) -> Tensor:
    exponent = Pair.of(x.clamp(-2000, 2000)) * _LN_2
    return exp(exponent.high, exponent.low)


def expm1(x: Tensor) -> Tensor:
    constants = _CONSTANTS[x.dtype]
    bounded = x.clamp(-40, constants.limit)
    power = (bounded * _PER_DOUBLING).round()
    rest = exact_sum(bounded - power * constants.ln_2_high, power * -constants.ln_2_low)
    tail = rest.high * rest.high * polynomial(rest.high, constants.exp) + rest.low
    leading = exact_sum(1 - two_to(-power.clamp(max=126)), rest.high)
    return times_two_to(leading.high + (leading.low + tail), power).copysign(x)


def log(x: Tensor) -> Tensor:
    constants, (power, mantissa) = _CONSTANTS[x.dtype], _power_and_mantissa(x)
    excess = mantissa - 1
    ratio = excess / (mantissa + 1)
    square, half_square = ratio * ratio, excess * excess * 0.5
    series = square * polynomial(square, constants.log[:-2])  # only `precise_log` needs all terms
    small = ratio * (half_square + series) + power * constants.ln_2_low
    return _with_limits_of_log(x, power * constants.ln_2_high + (excess - (half_square - small)))


def log1p(x: Tensor) -> Tensor:
    rounded = x + 1
    lost = (x - (rounded - 1)) / rounded
    return (log(rounded) + lost.nan_to_num(0, 0, 0)).copysign(x)


def log2(x: Tensor) -> Tensor:
    return _with_limits_of_log(x, (precise_log(x) * (1 / _LN_2)).high)


def log10(x: Tensor) -> Tensor:
    return _with_limits_of_log(x, (precise_log(x) * (1 / _LN_10)).high)


def precise_log(x: Tensor) -> Pair:
    """For values that are positive and finite."""
    power, mantissa = _power_and_mantissa(x)
    ratio = Pair.of(mantissa - 1) / (Pair.of(mantissa) + 1)
    square = ratio * ratio
    tail = square.high * polynomial(square.high, _CONSTANTS[x.dtype].log[1:])
    series = square * (Pair.of(tail) + Fraction(2, 3)) + 2
    return ratio * series + Pair.of(power) * _LN_2


def _power_and_mantissa(x: Tensor) -> tuple[Tensor, Tensor]:
    """The mantissa is within a factor of the root of two from one."""
    integer, width, _ = FORMATS[x.dtype]
    is_subnormal = x < torch.finfo(x.dtype).tiny
    bits = (x * 2.0**width).where(is_subnormal, x).view(integer)
    power = (bits - _CONSTANTS[x.dtype].root_of_a_half) >> width
    mantissa = (bits - (power << width)).view(x.dtype)
    return (power - width).where(is_subnormal, power).to(x.dtype), mantissa


def _with_limits_of_log(x: Tensor, value: Tensor) -> Tensor:
    return value.where(x < math.inf, x).masked_fill(x == 0, -math.inf).masked_fill(x < 0, math.nan)


def power(base: Tensor, exponent: Tensor) -> Tensor:
    size = base.abs()
    rough, precise = log(size) * exponent, precise_log(size) * exponent
    is_in_range = (rough.abs() < _CONSTANTS[base.dtype].limit) & (size != 1)
    value = exp(precise.high.where(is_in_range, rough), precise.low.where(is_in_range, 0))
    value = value.masked_fill((size == 1) & exponent.isinf(), 1)
    is_whole = exponent.floor() == exponent
    is_odd = is_whole & ((exponent * 0.5).floor() != exponent * 0.5)
    value = (-value).where(base.signbit() & is_odd, value)
    value = value.masked_fill((base < 0) & (size < math.inf) & ~is_whole, math.nan)
    return value.masked_fill((base == 1) | (exponent == 0), 1)


def sinh(x: Tensor) -> Tensor:
    size = x.abs()
    near = (expm1(size) - expm1(-size)) * 0.5
    return near.where(size < 20, exp(size, doublings=-1)).copysign(x)


def cosh(x: Tensor) -> Tensor:
    return exp(x, doublings=-1) + exp(-x, doublings=-1)


@only_float32
def tanh(x: Tensor) -> Tensor:
    size, square = x.abs(), x * x
    near = size * (square * polynomial(square, _TANH)) + size
    far = 1 - (exp(size * 2) + 1).reciprocal() * 2
    return near.where(size < 0.8, far).copysign(x)


def atanh(x: Tensor) -> Tensor:
    near = (precise_log_of_pair(Pair.of(x) + 1) - precise_log_of_pair(Pair.of(-x) + 1)).high * 0.5
    near = x.where(x.abs() < 2.0**-27, near)
    return near.where(x.abs() < 1, (x * math.inf).where(x.abs() == 1, math.nan))


def precise_log_of_pair(x: Pair) -> Pair:
    return precise_log(x.high) + x.low / x.high
