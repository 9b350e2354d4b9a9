"""Numbers with nearly twice the digits, each held as the sum of two floats."""

from __future__ import annotations

import dataclasses
from fractions import Fraction
from typing import Union

import torch
from torch import Tensor

from ...runtime.floats import FORMATS

Number = Union["Pair", Tensor, Fraction, float]


@dataclasses.dataclass(frozen=True)
class Pair:
    high: Tensor
    low: Tensor

    @classmethod
    def of(cls, values: Tensor) -> Pair:
        return cls(values, _constant(0, values))

    def _like(self, number: Number) -> Pair:
        if isinstance(number, (Pair, Tensor)):
            return number if isinstance(number, Pair) else Pair.of(number)
        high = _constant(number, self.high)
        return Pair(high, _constant(Fraction(number) - Fraction(high.item()), high))

    def __neg__(self) -> Pair:
        return Pair(-self.high, -self.low)

    def __add__(self, number: Number) -> Pair:
        other = self._like(number)
        highs = exact_sum(self.high, other.high)
        return _tidied(highs.high, highs.low + (self.low + other.low))

    def __sub__(self, number: Number) -> Pair:
        return self + -self._like(number)

    def __mul__(self, number: Number) -> Pair:
        other = self._like(number)
        highs = exact_product(self.high, other.high)
        return _tidied(highs.high, highs.low + (self.high * other.low + self.low * other.high))

    def __truediv__(self, number: Number) -> Pair:
        other = self._like(number)
        quotient = self.high / other.high
        return _tidied(quotient, (self - other * quotient).high / other.high)

    def sqrt(self) -> Pair:
        root = self.high.sqrt()
        correction = (self - exact_product(root, root)).high / (root * 2)
        return _tidied(root, correction.nan_to_num(0))

    def where(self, condition: Tensor, number: Number) -> Pair:
        other = self._like(number)
        return Pair(self.high.where(condition, other.high), self.low.where(condition, other.low))


def exact_sum(a: Tensor, b: Tensor) -> Pair:
    total = a + b
    from_b = total - a
    return Pair(total, (a - (total - from_b)) + (b - from_b))


def exact_product(a: Tensor, b: Tensor) -> Pair:
    """By Dekker's method, since not every device has an instruction for the product's error."""
    product = a * b
    (a_high, a_low), (b_high, b_low) = _halves(a), _halves(b)
    error = (a_high * b_high - product) + a_high * b_low + a_low * b_high
    return Pair(product, error + a_low * b_low)


def _halves(values: Tensor) -> tuple[Tensor, Tensor]:
    integer, width, _ = FORMATS[values.dtype]
    high = (values.view(integer) & -(2 ** (width // 2 + 1))).view(values.dtype)
    return high, values - high


def _tidied(large: Tensor, small: Tensor) -> Pair:
    total = large + small
    return Pair(total, small - (total - large))


def _constant(number: Fraction | float, like: Tensor) -> Tensor:
    return torch.scalar_tensor(float(number), dtype=like.dtype, device="cpu")
