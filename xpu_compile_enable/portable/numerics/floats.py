"""Powers of two, and polynomials."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Callable

import torch
from torch import Tensor

from ...runtime.floats import FORMATS
from ..refusing import NoPortableForm


def two_to(power: Tensor) -> Tensor:
    """For whole numbers, given as floats, whose power of two is a normal number."""
    integer, width, bias = FORMATS[power.dtype]
    return ((power + bias).to(integer) << width).view(power.dtype)


def times_two_to(values: Tensor, power: Tensor) -> Tensor:
    """Multiply in two steps, so that the power may have twice the range of `two_to`."""
    half = (power * 0.5).floor()
    return values * two_to(half) * two_to(power - half)


def polynomial(x: Tensor, coefficients: Sequence[float]) -> Tensor:
    """The coefficients begin with the constant one."""
    total = x * coefficients[-1]
    for coefficient in coefficients[-2:0:-1]:
        total = (total + coefficient) * x
    return total + coefficients[0]


def only_float32(function: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
    @functools.wraps(function)
    def checked(x: Tensor) -> Tensor:
        if x.dtype != torch.float32:
            raise NoPortableForm("in float64")
        return function(x)

    return checked
