"""Operators whose derivative has changed between versions of torch, or depends on the device.

While a gradient is recorded, these stand in for them. They give the same values, through operators
whose derivatives have stayed as they were. Each is first given the stock operator.
"""

from __future__ import annotations

from typing import Any

from torch import Tensor

from ..._core.undo import Function
from . import losses


def clamp(stock: Function, x: Tensor, low: Any, high: Any) -> Tensor:
    """At a bound itself, the gradient goes to `x`."""
    if low is None and high is None:
        return stock(x, low, high)
    x = x if low is None else x.where((x >= low) | x.isnan(), low)
    return (x if high is None else x.where((x <= high) | x.isnan(), high)) + 0


def clamp_min(stock: Function, x: Tensor, low: Any) -> Tensor:
    return clamp(stock, x, low, None)


def clamp_max(stock: Function, x: Tensor, high: Any) -> Tensor:
    return clamp(stock, x, None, high)


def fmax(_: Function, a: Tensor, b: Tensor) -> Tensor:
    return a.where((a >= b) | b.isnan(), b) + 0


def fmin(_: Function, a: Tensor, b: Tensor) -> Tensor:
    return a.where((a <= b) | b.isnan(), b) + 0


def of_ties(stock: Function, x: Tensor) -> Tensor:
    """For an extreme or a median of all elements. On CUDA, the others would get gradient × 0."""
    found = stock(x.detach())
    return stock(x.where((x == found) | (x.isnan() & found.isnan()), x.detach()))


def atan2(stock: Function, y: Tensor, x: Tensor) -> Tensor:
    """At the origin, the gradient is zero."""
    is_origin = (y == 0) & (x == 0)
    return stock(y.detach(), x.detach()).where(is_origin, stock(y, x.where(~is_origin, 1)))


def binary_cross_entropy_with_logits(_: Function, *inputs: Any) -> Tensor:
    return losses.binary_cross_entropy_with_logits(*inputs)
