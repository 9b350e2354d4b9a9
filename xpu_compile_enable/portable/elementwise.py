"""Runs a formula that computes each element by itself. Every way of running it has the same bits."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._core.undo import Function
from ..runtime.tensors import slices

_PIECE = 2**17  # elements, which with a formula's temporaries fit in a CPU's cache


class Step(NamedTuple):
    function: Function  # takes the operands as tensors, and then the options
    options: tuple[Any, ...]
    working: torch.dtype
    result: torch.dtype


def whole(step: Step, operands: Sequence[Any], device: torch.device) -> Tensor:
    """Run the formula on whole tensors. An operand may be a number."""
    tensors = [_as_tensor(operand, step.working, device) for operand in operands]
    return step.function(*tensors, *step.options).to(step.result)


def fastest(step: Step, operands: Sequence[Any], device: torch.device) -> Tensor:
    large = [each for each in operands if isinstance(each, Tensor) and each.dim()]
    if device.type == "cpu" and large and large[0].numel() > 2 * _PIECE and _lie_alike(large):
        return _in_pieces(step, operands, large[0])
    return whole(step, operands, device)


def _as_tensor(value: Any, dtype: torch.dtype, device: torch.device) -> Tensor:
    if isinstance(value, Tensor):
        return value.to(dtype)
    if abs(value) > torch.finfo(dtype).max:  # torch would refuse to round it
        value *= torch.inf
    return torch.scalar_tensor(value, dtype=dtype, device=device)


def _lie_alike(tensors: list[Tensor]) -> bool:
    """Whether they have one shape and one layout, with no gaps."""
    first = tensors[0]
    are_alike = all((each.shape, each.stride()) == (first.shape, first.stride()) for each in tensors)
    order = sorted(range(first.dim()), key=first.stride, reverse=True)
    return are_alike and first.permute(order).is_contiguous()


def _in_pieces(step: Step, operands: Sequence[Any], like: Tensor) -> Tensor:
    def piece(operand: Any, part: slice) -> Any:
        if not (isinstance(operand, Tensor) and operand.dim()):
            return operand
        return operand.as_strided([like.numel()], [1])[part]

    result = torch.empty_like(like, dtype=step.result)
    for part in slices(like.numel(), _PIECE):
        piece(result, part).copy_(whole(step, [piece(each, part) for each in operands], like.device))
    return result
