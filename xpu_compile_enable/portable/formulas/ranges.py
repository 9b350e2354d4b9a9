"""Evenly spaced values. They are computed in float64 on the CPU, and then rounded once."""

from __future__ import annotations

import torch
from torch import Tensor

from ..refusing import NoPortableForm


def _steps(count: int) -> Tensor:
    return torch.arange(count, device="cpu").double()


def arange(result: Tensor, start: float, _end: float, step: float = 1) -> Tensor:
    if not result.is_floating_point():
        return result
    return (_steps(result.numel()) * step + start).to(result.dtype).view(result.shape)


def linspace(result: Tensor, start: float, end: float, count: int) -> Tensor:
    """Each half is counted from its own end, so that both ends are exact."""
    if not (result.is_floating_point() or result.is_complex()):
        start, end = int(start), int(end)
    steps, step = _steps(count), (end - start) / max(count - 1, 1)
    values = (steps * step + start).where(steps < max(count // 2, 1), end - steps.flip(0) * step)
    return values.to(result.dtype).view(result.shape)


def logspace(result: Tensor, start: float, end: float, count: int, base: float) -> Tensor:
    if not result.is_floating_point():
        raise NoPortableForm("for integers")
    exponents = linspace(torch.empty(count, dtype=result.dtype, device="cpu"), start, end, count)
    return (base**exponents).view(result.shape)
