"""The circular functions and their inverses."""

from __future__ import annotations

import functools
import math
from fractions import Fraction
from typing import Callable

import torch
from torch import Tensor

from ...runtime.floats import leading_bit
from ..refusing import NoPortableForm
from .floats import polynomial
from .pairs import Pair, exact_product, exact_sum

_TWO_OVER_PI = 0xA2F9836E_4E441529_FC2757D1_F534DDC0_DB629599_3C439041_FE5163AB_DEBBC561  # / 2**256
_QUARTER_TURN = Fraction(2**256, _TWO_OVER_PI)
_LARGEST_IN_FLOAT64 = 2.0**40


def _taylor(terms: int, coefficient: Callable[[int], float]) -> dict[torch.dtype, list[float]]:
    """An alternating series in powers of x², without its first term. float64 needs more terms."""
    counts = {torch.float32: terms, torch.float64: 2 * terms + 3}
    return {
        dtype: [(-1) ** n * coefficient(n) for n in range(1, count + 1)]
        for dtype, count in counts.items()
    }


_SINE = _taylor(4, lambda n: 1 / math.factorial(2 * n + 1))
_COSINE = _taylor(5, lambda n: 1 / math.factorial(2 * n))
_ARCTANGENT = _taylor(9, lambda n: 1 / (2 * n + 1))


def sin(x: Tensor) -> Tensor:
    value = _turned(*_quadrant_sine_and_cosine(x)).high
    return _unless_infinite(x, (-value).where(x.signbit(), value))


def cos(x: Tensor) -> Tensor:
    quadrant, sine, cosine = _quadrant_sine_and_cosine(x)
    return _unless_infinite(x, _turned(quadrant + 1, sine, cosine).high)


def tan(x: Tensor) -> Tensor:
    quadrant, sine, cosine = _quadrant_sine_and_cosine(x)
    value = (_turned(quadrant, sine, cosine) / _turned(quadrant + 1, sine, cosine)).high
    return _unless_infinite(x, (-value).where(x.signbit(), value))


def _unless_infinite(x: Tensor, value: Tensor) -> Tensor:
    return value.where(x.abs() < math.inf, math.nan)


def _turned(quadrant: Tensor, sine: Pair, cosine: Pair) -> Pair:
    """The sine of an angle that is so many quarter turns larger."""
    value = sine.where(quadrant & 1 == 0, cosine)
    return value.where(quadrant & 2 == 0, -value)


def _quadrant_sine_and_cosine(x: Tensor) -> tuple[Tensor, Pair, Pair]:
    """The whole quarter turns in |x|, and the sine and cosine of what is left."""
    quadrant, rest = (_reduced if x.dtype == torch.float32 else _reduced_float64)(x.abs())
    square = rest.high * rest.high
    sine = exact_sum(rest.high, rest.high * square * polynomial(square, _SINE[x.dtype]) + rest.low)
    tail = square * square * polynomial(square, _COSINE[x.dtype][1:]) - rest.high * rest.low
    return quadrant, sine, Pair.of(square * -0.5) + 1 + tail


def _reduced(size: Tensor) -> tuple[Tensor, Pair]:
    """By the method of Payne and Hanek: in 64-bit integers, whole turns overflow and vanish."""
    bits = size.view(torch.int32).long()
    mantissa, exponent = bits & (2**23 - 1) | 2**23, bits >> 23 & 255
    upper, lower = (torch.take(column.to(size.device), exponent) for column in _turns_per_unit())
    turn = mantissa * upper + (mantissa * lower >> 32)
    quadrant = (turn + 2**61) >> 62
    rest = turn - (quadrant << 62)
    leading = rest.float()
    angle = Pair(leading, (rest - leading.long()).float()) * (_QUARTER_TURN / 2**62)
    is_large = size > 0.78
    return quadrant.where(is_large, 0), angle.where(is_large, size)


def _reduced_float64(size: Tensor) -> tuple[Tensor, Pair]:
    """Take off the quarter turns in three parts, each of which has an exact product."""
    if ((size > _LARGEST_IN_FLOAT64) & (size < math.inf)).any():
        raise NoPortableForm("in float64 beyond 2**40")
    quadrant, rest, left = (size * float(1 / _QUARTER_TURN)).round(), Pair.of(size), _QUARTER_TURN
    for _ in range(3):
        part = exact_product(quadrant, quadrant.new_full((), float(left)))
        rest, left = rest - part.high - part.low, left - Fraction(float(left))
    return quadrant.long(), rest


@functools.cache
def _turns_per_unit() -> tuple[Tensor, Tensor]:
    """For each exponent, the fraction of a turn in the mantissa's last place: 64 bits, then 32."""
    fractions = [_TWO_OVER_PI >> (312 - exponent) for exponent in range(256)]
    upper = [((fraction >> 32) + 2**63) % 2**64 - 2**63 for fraction in fractions]
    lower = [fraction % 2**32 for fraction in fractions]
    return torch.tensor(upper, device="cpu"), torch.tensor(lower, device="cpu")


def atan2(y: Tensor, x: Tensor) -> Tensor:
    opposite, adjacent = y.abs(), x.abs()
    # Only their ratio matters. With the larger one near 1, nothing below can overflow.
    unit = leading_bit(opposite.maximum(adjacent)).clamp(min=torch.finfo(x.dtype).tiny)
    opposite, adjacent = (
        (side / unit).masked_fill(side.isinf(), 1) for side in (opposite, adjacent)
    )
    adjacent = adjacent.masked_fill((opposite == 0) & (adjacent == 0), 1)
    return _angle(Pair.of(opposite), Pair.of(adjacent), x.signbit()).copysign(y)


def atan(x: Tensor) -> Tensor:
    return atan2(x, torch.ones_like(x))


def asin(x: Tensor) -> Tensor:
    is_behind = torch.zeros_like(x, dtype=torch.bool)
    return _angle(Pair.of(x.abs()), _other_side(x), is_behind).copysign(x)


def acos(x: Tensor) -> Tensor:
    return _angle(_other_side(x), Pair.of(x.abs()), x < 0)


def _other_side(x: Tensor) -> Pair:
    return ((Pair.of(x) + 1) * (Pair.of(-x) + 1)).sqrt()


def _angle(opposite: Pair, adjacent: Pair, is_behind: Tensor) -> Tensor:
    """The angle of a right triangle with these sides, or pi less that angle where `is_behind`."""
    is_flat = opposite.high <= adjacent.high
    slope = opposite.where(is_flat, adjacent) / adjacent.where(is_flat, opposite)
    is_small = slope.high < 0.4142
    rest = slope.where(is_small, (slope - 1) / (slope + 1))
    square = rest.high * rest.high
    angle = rest + rest.high * square * polynomial(square, _ARCTANGENT[square.dtype])
    angle = angle.where(is_small, angle + _QUARTER_TURN / 2)
    angle = angle.where(is_flat, -angle + _QUARTER_TURN)
    return angle.where(~is_behind, -angle + _QUARTER_TURN * 2).high
