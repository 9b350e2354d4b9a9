"""The error function and its inverse."""

from __future__ import annotations

import math
from collections.abc import Sequence

from torch import Tensor

from .exponentials import exp, precise_log_of_pair
from .floats import only_float32, polynomial
from .pairs import Pair

# fmt: off
# erf(x) / x - 1, in powers of x², for x up to 1.
_NEAR = (
    0.12837917, -0.3761263, 0.11283618, -0.026855126, 0.005190734, -0.00080307614, 7.920368e-05,
)
# log(1 - erf(x)) / x + 1, in powers of x - 1, for x from 1 to 4.
_FAR = (
    -0.8496055, -0.78936255, -0.053740893, 0.012177102, -0.0021675287, 0.00023512017,
    -6.2403956e-06,
)
# erfinv(x) / x, with w = -log(1 - x²): in powers of w - 2.5 for w up to 5, and then of √w - 3.
_INVERSE_NEAR = (
    1.5014093535, 0.2466402876, -0.0041773394, -0.0012527446, 0.00021828261, -4.961958e-06,
    -3.4346083e-06, 4.659017e-07, 1.8037072e-08, -8.773491e-09, 3.3552647e-10,
)
_INVERSE_FAR = (
    2.8329768002, 1.0016752348, 0.009445392, -0.0076426608, 0.005686749, -0.0035679534,
    0.0014786713, -0.00011782789, -0.00028306464, 0.00015880648, -2.6344209e-05,
)
# fmt: on


@only_float32
def erf(x: Tensor) -> Tensor:
    size = x.abs().clamp(max=4)
    near = size * polynomial(size * size, _NEAR) + size
    far = 1 - exp(size * polynomial(size - 1, _FAR) - size)
    return near.where(size < 1, far).copysign(x)


@only_float32
def erfinv(x: Tensor) -> Tensor:
    depth = -precise_log_of_pair((Pair.of(x) + 1) * (Pair.of(-x) + 1))
    near = _precise_polynomial(depth - 2.5, _INVERSE_NEAR)
    far = _precise_polynomial(depth.sqrt() - 3, _INVERSE_FAR)
    value = (near.where(depth.high < 5, far) * x).high.copysign(x)
    return value.where(x.abs() < 1, (x * math.inf).where(x.abs() == 1, math.nan))


def _precise_polynomial(x: Pair, coefficients: Sequence[float]) -> Pair:
    constant, slope, *rest = coefficients
    return x * (Pair.of(x.high * polynomial(x.high, rest)) + slope) + constant
