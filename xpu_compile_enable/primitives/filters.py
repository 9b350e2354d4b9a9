"""Interpolation weights, as functions of the distance from the sample."""

from __future__ import annotations

from torch import Tensor

CUBIC = -0.75  # the parameter `a` of Keys' cubic filter, in torch's bicubic modes
ANTIALIASED_CUBIC = -0.5  # the same parameter with antialiasing, where torch follows Pillow


def triangle(distance: Tensor) -> Tensor:
    return (1 - distance.abs()).clamp(min=0)


def cubic(distance: Tensor, a: float = CUBIC) -> Tensor:
    d = distance.abs().clamp(max=2)
    near = ((a + 2) * d - (a + 3)) * d * d + 1
    return near.where(d <= 1, a * (((d - 5) * d + 8) * d - 4))


def cubic_slope(distance: Tensor) -> Tensor:
    d = distance.abs()
    near = (3 * (CUBIC + 2) * d - 2 * (CUBIC + 3)) * d
    return distance.sign() * near.where(d <= 1, CUBIC * ((3 * d - 10) * d + 8))
