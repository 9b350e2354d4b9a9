"""Where the result of a fused kernel lies in memory, and how it finds each operand's elements."""

from __future__ import annotations

import enum
import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...runtime.memory import unfilled_anywhere, unfilled_strided
from ...runtime.tensors import memory_order


class Kind(enum.Enum):
    NUMBER = enum.auto()
    FULL = enum.auto()  # it has an element for each of the result's, in the same order
    SPREAD = enum.auto()  # like a bias: the result's element `i` reads `i // run % length`


def result_for(tensors: list[Tensor], dtype: torch.dtype) -> Tensor:
    try:  # torch's own would be a step of each plan
        shape = torch.Size(np.broadcast_shapes(*[tensor.shape for tensor in tensors]))
    except (ValueError, RuntimeError):  # the shapes do not fit, or are too long for NumPy
        shape = torch.broadcast_tensors(*tensors)[0].shape
    if (like := _leader(tensors, shape)) is not None:
        return unfilled_strided((*shape,), like.stride(), dtype, like.device)
    return unfilled_anywhere(shape, dtype, tensors[0].device)


def as_result_of(tensors: list[Tensor], values: Tensor) -> Tensor:
    """The values, laid out as `result_for` would have them."""
    like = _leader(tensors, values.shape)
    if like is None:
        return values.contiguous()
    is_alike = like.stride() == values.stride()
    return values if is_alike else torch.empty_like(like, dtype=values.dtype).copy_(values)


def _leader(tensors: list[Tensor], shape: torch.Size) -> Tensor | None:
    fills = (each for each in tensors if each.shape == shape and memory_order(each) is not None)
    return next(fills, None)


def kind_of(operand: Any, result: Tensor) -> Kind:
    if not isinstance(operand, Tensor):
        return Kind.NUMBER
    if not operand.dim():
        return Kind.SPREAD
    is_smaller = operand.numel() < result.numel()
    return Kind.SPREAD if is_smaller and run_of(operand, result) else Kind.FULL


def run_of(operand: Tensor, result: Tensor) -> int:
    """How many of the result's elements in a row read one of the operand's. 0 if irregular."""
    if not operand.dim():
        return 1
    axes = zip(result.shape, result.stride(), operand.expand_as(result).stride())
    moving = [(size, pitch, own) for size, pitch, own in axes if size > 1 and own]
    run = min((pitch for _, pitch, _ in moving), default=1)
    is_regular = all(pitch == own * run for _, pitch, own in moving)
    length = math.prod(size for size, _, _ in moving)
    reach = max((size * own for size, _, own in moving), default=1)
    return run if is_regular and length == reach == operand.numel() else 0


def lie_alike(one: Tensor, other: Tensor) -> bool:
    return one.shape == other.shape and one.stride() == other.stride()


def in_the_order_of(result: Tensor, operand: Tensor) -> Tensor:
    if lie_alike(operand, result) or (
        operand.numel() == result.numel() and run_of(operand, result) == 1
    ):
        return operand
    return torch.empty_like(result, dtype=operand.dtype).copy_(operand)
