"""The value that a stable sort would put at one place of a line, and where it came from."""

from __future__ import annotations

from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from ...runtime.routes import Primitive
from ...runtime.self_check import wave
from ...runtime.tensors import FLOATS, INTEGERS
from . import plain
from .plain import stable_order
from .rules import Rule, block_for

__all__ = ["DTYPES", "Rule", "select", "stable_order"]

DTYPES = (*FLOATS, *INTEGERS)
_KERNEL_DTYPES = FLOATS[:3]
# The kernel gives a whole line to one program. For longer lines, a sort is faster.
_LONGEST = 2**16


def select(lines: Tensor, rule: Rule, rank: int, route: str) -> tuple[Tensor, Tensor]:
    """From [outer, length, inner], select each line's value and its index, as [outer, inner]."""
    if lines.dtype not in _KERNEL_DTYPES or lines.shape[1] > _LONGEST:
        return plain.select(lines, rule, rank)
    return SELECT(route, lines, rule, rank)


def _triton() -> ModuleType:
    from . import triton

    return triton


def _variant(lines: Tensor, *_: Any) -> tuple[Any, ...]:
    return lines.dtype, block_for(lines.shape[1])


def _example(dtype: torch.dtype, block: int) -> tuple[Any, ...]:
    return (wave(dtype, 3, block - 3, 2) * 9).round(), Rule.MEDIAN, 0


SELECT = Primitive("selection", plain.select, lambda: _triton().select, _variant, _example)
