"""Runs an elementwise `Step`: on a GPU as one kernel, and on the CPU in pieces that fit a cache."""

from __future__ import annotations

import collections
from collections.abc import Sequence
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from ...runtime.memory import unfilled_strided
from ...runtime.routes import Primitive
from ...runtime.tensors import MOST_ELEMENTS, memory_order, slices
from ..routes import route_for
from . import checking, layouts
from .checking import can_fuse
from .step import Step

_PIECE = 2**17  # elements
CALLS_IN_A_LAUNCH = 12

Operands = Sequence[Any]


def run(step: Step, operands: Operands, device: torch.device) -> Tensor:
    """On every route, the result lies in memory as the first operand that fills its shape does."""
    tensors = [operand for operand in operands if isinstance(operand, Tensor)]
    route = route_for(tensors[0])
    if route != "torch" and can_fuse(step, operands, device):
        result = layouts.result_for(tensors, step.result)
        fits = 0 < result.numel() < MOST_ELEMENTS
        if fits and _ONE.only_with_triton(route, result, step, *operands):
            return result
    large = [tensor for tensor in tensors if tensor.dim()]
    if device.type == "cpu" and large and large[0].numel() > 2 * _PIECE and _fill_alike(large):
        return _in_pieces(step, operands, large[0])
    return layouts.as_result_of(tensors, step.on_tensors(operands, device))


def _fill_alike(tensors: list[Tensor]) -> bool:
    are_alike = all(layouts.lie_alike(each, tensors[0]) for each in tensors[1:])
    return are_alike and memory_order(tensors[0]) is not None


def _in_pieces(step: Step, operands: Operands, like: Tensor) -> Tensor:
    def piece(operand: Any, part: slice) -> Any:
        is_large = isinstance(operand, Tensor) and operand.dim()
        return operand.as_strided([like.numel()], [1])[part] if is_large else operand

    result = torch.empty_like(like, dtype=step.result)
    for part in slices(like.numel(), _PIECE):
        pieces = [piece(operand, part) for operand in operands]
        piece(result, part).copy_(step.on_tensors(pieces, like.device))
    return result


def run_on_lists(function: Any, calls: Sequence[Operands], in_place: bool) -> dict[int, Tensor]:
    """Run those of the calls that can share launches, and give their results by their places.

    A result is like its call's first operand, or is that operand itself.
    """
    groups = collections.defaultdict(list)
    results: dict[int, Tensor] = {}
    for place, operands in enumerate(calls):
        groups[_likeness(operands)].append(place)
    for likeness, places in groups.items():
        operands = calls[places[0]]
        if not (likeness and _can_share_launches(operands)):
            continue
        first, route = operands[0], route_for(operands[0])
        step = Step(function, (), torch.float32, first.dtype)
        if route == "torch" or not can_fuse(step, operands, first.device):
            continue
        made = [calls[place][0] for place in places]
        if not in_place:
            made = [unfilled_strided((*x.shape,), x.stride(), x.dtype, first.device) for x in made]
        flat = [value for place, result in zip(places, made) for value in (result, *calls[place])]
        if _MANY.only_with_triton(route, *flat, len(operands), step):
            results.update(zip(places, made))
    return results


def _likeness(operands: Operands) -> tuple[Any, ...] | None:
    """What the calls of one launch share. This runs for each tensor, so it asks little."""
    first = operands[0]
    if not (isinstance(first, Tensor) and 0 < first.numel() < MOST_ELEMENTS):
        return None
    shape, is_contiguous = first.shape, first.is_contiguous()
    if not (shape and (is_contiguous or memory_order(first) is not None)):
        return None
    found: list[Any] = []
    for operand in operands:
        if not isinstance(operand, Tensor):
            found.append(type(operand))
            continue
        is_full = operand is first or (
            operand.shape == shape
            and (operand.is_contiguous() if is_contiguous else operand.stride() == first.stride())
        )
        if (not is_full and operand.dim()) or operand.data_ptr() % 16:  # each alignment compiles
            return None
        found.append((operand.dtype, operand.get_device(), is_full))
    return (*found,)


def _can_share_launches(operands: Operands) -> bool:
    first = operands[0]
    full = (each for each in operands if isinstance(each, Tensor) and each.dim())
    has_one_dtype = all(tensor.dtype == first.dtype for tensor in full)
    return first.is_floating_point() and has_one_dtype and complex not in map(type, operands)


def _triton() -> ModuleType:
    from . import triton

    return triton


def _variant(result: Tensor, step: Step, *operands: Any) -> tuple[Any, ...]:
    return step, *checking.kinds_of(operands, result)


def _example(step: Step, *kinds: checking.TypedKind) -> tuple[Any, ...]:
    operands = checking.operands(kinds)
    return torch.empty(checking.SIDE, checking.SIDE, dtype=step.result), step, *operands


def _plain(result: Tensor, step: Step, *operands: Any) -> Tensor:
    return step.on_tensors(operands, result.device).expand_as(result)


def _example_of_many(*variant: Any) -> tuple[Any, ...]:
    """Only the last call's result is compared. To reach it, a program passes all others."""
    result, step, *operands = _example(*variant)
    return *[result, *operands] * CALLS_IN_A_LAUNCH, len(operands), step


def _last_call(*args: Any) -> tuple[Any, ...]:
    *flat, count, step = args
    return flat[-count - 1], step, *flat[-count:]


_ONE = Primitive(
    "a fused formula", _plain, lambda: _triton().launch, _variant, _example, same_bits=True
)
_MANY = Primitive(
    "a fused formula on lists",
    lambda *args: _plain(*_last_call(*args)),
    lambda: _triton().launch_many,
    lambda *args: _variant(*_last_call(*args)),
    _example_of_many,
    same_bits=True,
)
