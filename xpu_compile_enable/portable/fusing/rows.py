"""Runs a formula with sums. If those are over short rows, a GPU does all of it in one kernel."""

from __future__ import annotations

import math
from collections.abc import Sequence
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from ..._core.undo import Function
from ...runtime.memory import unfilled_anywhere
from ...runtime.routes import Primitive
from ...runtime.tensors import MOST_ELEMENTS, working_dtype
from ..routes import route_for
from . import checking, tracing
from .checking import can_fuse
from .step import Step

_NARROWEST, _WIDEST, _WIDEST_ON_INTEL = 16, 4096, 1024  # a program keeps a row in its registers


def run_by_rows(
    function: Function, operands: Sequence[Any], dims: Sequence[int], dtype: torch.dtype
) -> tuple[Tensor, ...]:
    """The function takes the operands, the dimensions to sum over, and the first result's dtype.

    That result is shaped like the first operand. Any others have a value for each sum.
    """
    first, route = operands[0], route_for(operands[0])
    kept, width = first.dim() - len(dims), math.prod(first.shape[dim] for dim in dims)
    are_rows = bool(dims) and [*dims] == [*range(kept, first.dim())] and first.is_contiguous()
    widest = _WIDEST_ON_INTEL if first.is_xpu else _WIDEST
    fits = 0 < first.numel() < MOST_ELEMENTS and width <= widest
    step = Step(function, ((-1,), torch.float32), working_dtype(first), dtype)
    if route != "torch" and are_rows and fits and can_fuse(step, operands, first.device):
        trace, shape = (
            tracing.trace_of(step, len(operands)),
            (*first.shape[:kept], *[1] * len(dims)),
        )
        assert trace
        by_row = [unfilled_anywhere(shape, step.working, first.device) for _ in trace.results[1:]]
        results = unfilled_anywhere(first.shape, dtype, first.device), *by_row
        if _ROWS.only_with_triton(route, *results, *operands, len(results), width, step):
            return results
    return function(*operands, dims, dtype)


def room_for(width: int) -> int:
    return max(1 << (width - 1).bit_length(), _NARROWEST)


def _triton() -> ModuleType:
    from . import triton

    return triton


def _variant(*args: Any) -> tuple[Any, ...]:
    *tensors, results, width, step = args
    kinds = checking.kinds_of(tensors[results:], tensors[0])
    return step, results, room_for(width), width % 16 == 0, *kinds


def _example(
    step: Step, results: int, room: int, is_aligned: bool, *kinds: checking.TypedKind
) -> tuple[Any, ...]:
    width = room if is_aligned else room - 3
    by_row = [torch.empty(checking.SIDE, 1, dtype=step.working) for _ in range(results - 1)]
    full = torch.empty(checking.SIDE, width, dtype=step.result)
    return full, *by_row, *checking.operands_with_rows(kinds, width), results, width, step


def _plain(*args: Any) -> tuple[Tensor, ...]:
    *tensors, results, _, step = args
    return step.function(*tensors[results:], (1,), step.result)


_ROWS = Primitive(
    "a fused formula with sums",
    _plain,
    lambda: _triton().launch_by_rows,
    _variant,
    _example,
    same_bits=True,
)
