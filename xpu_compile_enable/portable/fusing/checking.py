"""Whether a call can have a fused kernel, and the operands on which that kernel checks itself."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Optional

import torch
from torch import Tensor

from ...runtime.self_check import wave
from ..suspension import suspended
from . import layouts, tracing
from .layouts import Kind
from .step import Step

TypedKind = tuple[Kind, Optional[torch.dtype]]

_EDGES = (0.0, torch.inf, torch.nan, 1e-40, 1e-30, 1e-6, 0.5, 1.0, 3.0, 20.0, 90.0, 1e20)
_USUAL = [(n * 29 % 47 - 23) / 7.3 for n in range(48)]
_VALUES = (*_EDGES, *[-edge for edge in _EDGES], *_USUAL)
SIDE = len(_VALUES)


def can_fuse(step: Step, operands: Sequence[Any], device: torch.device) -> bool:
    tensors = (operand for operand in operands if isinstance(operand, Tensor))
    is_plain = all(each.device == device and each.dtype != torch.float64 for each in tensors)
    is_plain = is_plain and step.working == torch.float32 and not tracing.here.is_tracing
    return is_plain and tracing.trace_of(step, len(operands)) is not None


def kinds_of(operands: Sequence[Any], result: Tensor) -> list[TypedKind]:
    return [(layouts.kind_of(each, result), getattr(each, "dtype", None)) for each in operands]


def operands(kinds: Sequence[TypedKind]) -> list[Any]:
    """For a square result: usual values, and each pair of edge cases."""
    squares = [_line(place).expand(SIDE, -1) for place in range(len(kinds))]
    return _of_kinds(kinds, [x.T if place % 2 else x for place, x in enumerate(squares)])


def operands_with_rows(kinds: Sequence[TypedKind], width: int) -> list[Any]:
    """Usual values, with at most one edge case in a row, and a row of subnormal numbers."""
    with suspended():
        tensors = [wave(torch.float32, SIDE, width).roll(n) * 3 for n in range(len(kinds))]
    for place, tensor in enumerate(tensors):
        tensor[:, place] = _line(place)
    tensors[0][-1] *= 1e-39
    return _of_kinds(kinds, tensors)


def _line(place: int) -> Tensor:
    return torch.tensor(_VALUES, dtype=torch.float32).roll(5 * place)


def _of_kinds(kinds: Sequence[TypedKind], full: list[Tensor]) -> list[Any]:
    found: list[Any] = []
    for place, ((kind, dtype), tensor) in enumerate(zip(kinds, full)):
        tensor = tensor.contiguous() if kind is Kind.FULL else _line(place)[:, None]
        if dtype and not dtype.is_floating_point:
            tensor = tensor.nan_to_num(0).clamp(0, 100)
        found.append(tensor.to(dtype) if dtype else 0.37 + place)
    return found
