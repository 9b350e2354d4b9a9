"""Products whose bits depend on neither the order of the sums nor the device.

The factors are cut into bytes, whose products are summed exactly in integers. `rules.py` says how.
Unlike in the other primitives, the two forms give the same bits.
"""

from __future__ import annotations

from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from ...runtime import matrix_units
from ...runtime.routes import Primitive
from ...runtime.self_check import wave
from . import plain
from .rules import LONG, MATRICES, Arrangement

__all__ = ["MATRICES", "Arrangement", "multiply"]


def multiply(
    left: Tensor, right: Tensor, of_left: Arrangement, of_right: Arrangement, route: str
) -> Tensor:
    """For each group, the sum of products of each left row with each right row.

    The result is a float32 [groups, left rows, right rows]. Neither factor may be empty.
    """
    terms = of_left.view(left).shape[-of_left.term_dims :].numel()
    digits = (2 if left.dtype == right.dtype == torch.bfloat16 else 3) + (terms > LONG)
    return MULTIPLY(route, left, right, of_left, of_right, digits)


def _triton() -> ModuleType:
    from . import triton

    return triton


def _example(left_dtype: torch.dtype, right_dtype: torch.dtype, digits: int) -> tuple[Any, ...]:
    """Long enough for a split sum, with rows of many sizes, and with an infinity."""
    left, right = wave(left_dtype, 2, 37, 1100), wave(right_dtype, 2, 1100, 19).mT
    left *= torch.logspace(-4, 4, 37)[:, None]
    left[1, 3, 5] = torch.inf
    return left, right, MATRICES, MATRICES, digits


def _why_plain_is_faster(left: Tensor, right: Tensor, *_: Any) -> str | None:
    if max(left.numel(), right.numel()) >= 2**31:
        return "the kernels count in int32"
    if not matrix_units.used_by_triton(left.device):
        return "Triton does not use this GPU's matrix units"
    return None


MULTIPLY = Primitive(
    "products",
    plain.multiply,
    lambda: _triton().multiply,
    lambda left, right, *rest: (left.dtype, right.dtype, rest[-1]),
    _example,
    _why_plain_is_faster,
    same_bits=True,
)
