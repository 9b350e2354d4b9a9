"""Runs a `Step` quickly: on a GPU as one kernel, and on the CPU in pieces that fit a cache.

The kernel is traced from the formula, so the formula alone defines the bits.
"""

from __future__ import annotations

from collections.abc import Sequence
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from ...runtime.routes import Primitive
from ...runtime.tensors import memory_order, slices
from ..routes import route_for
from . import layouts, tracing
from .step import Step

__all__ = ["Step", "run"]

_PIECE = 2**17  # elements
_EDGES = (0, torch.inf, torch.nan, 1e-40, 1e-30, 1e-6, 0.5, 1, 3, 20, 90, 1e20)


def run(step: Step, operands: Sequence[Any], device: torch.device) -> Tensor:
    """On every route, the result lies in memory as the first operand that fills its shape does."""
    tensors = [operand for operand in operands if isinstance(operand, Tensor)]
    route = route_for(tensors[0])
    if route != "torch" and _can_fuse(step, operands, tensors, device):
        result = layouts.result_for(tensors, step.result)
        if 0 < result.numel() < 2**31 and _FUSED.only_with_triton(route, result, step, *operands):
            return result
    large = [tensor for tensor in tensors if tensor.dim()]
    if device.type == "cpu" and large and large[0].numel() > 2 * _PIECE and _lie_alike(large):
        return _in_pieces(step, operands, large[0])
    return layouts.as_result_of(tensors, step.on_tensors(operands, device))


def _can_fuse(step: Step, operands: Sequence[Any], tensors: list[Tensor], device: Any) -> bool:
    is_plain = all(each.device == device and each.dtype != torch.float64 for each in tensors)
    is_plain = is_plain and step.working == torch.float32 and not tracing.here.is_tracing
    return is_plain and tracing.lines_of(step, len(operands)) is not None


def _lie_alike(tensors: list[Tensor]) -> bool:
    layout = tensors[0].shape, tensors[0].stride()
    are_alike = all((each.shape, each.stride()) == layout for each in tensors)
    return are_alike and memory_order(tensors[0]) is not None


def _in_pieces(step: Step, operands: Sequence[Any], like: Tensor) -> Tensor:
    def piece(operand: Any, part: slice) -> Any:
        is_large = isinstance(operand, Tensor) and operand.dim()
        return operand.as_strided([like.numel()], [1])[part] if is_large else operand

    result = torch.empty_like(like, dtype=step.result)
    for part in slices(like.numel(), _PIECE):
        pieces = [piece(operand, part) for operand in operands]
        piece(result, part).copy_(step.on_tensors(pieces, like.device))
    return result


def _triton() -> ModuleType:
    from . import triton

    return triton


def _variant(result: Tensor, step: Step, *operands: Any) -> tuple[Any, ...]:
    kinds = ((layouts.kind_of(each, result), getattr(each, "dtype", None)) for each in operands)
    return step, *kinds


def _example(step: Step, *kinds: tuple[layouts.Kind, Any]) -> tuple[Any, ...]:
    """Usual values, and each pair of edge cases."""
    edges = torch.tensor([*_EDGES, *[-float(edge) for edge in _EDGES]], dtype=torch.float32)
    usual = (torch.arange(2 * len(edges), dtype=torch.float32) * 29 % 47 - 23) / 7.3
    values, operands = torch.cat([edges, usual]), []
    for place, (kind, dtype) in enumerate(kinds):
        line = values.roll(5 * place)
        square = line.expand(len(line), -1)
        tensor = (square.T if place % 2 else square).contiguous()
        tensor = tensor if kind is layouts.Kind.FULL else line[:, None]
        if kind is not layouts.Kind.NUMBER and not dtype.is_floating_point:
            tensor = tensor.nan_to_num(0).clamp(0, 100)
        operands.append(0.37 + place if kind is layouts.Kind.NUMBER else tensor.to(dtype))
    return torch.empty(len(values), len(values), dtype=step.result), step, *operands


_FUSED = Primitive(
    "a fused formula",
    lambda result, step, *operands: step.on_tensors(operands, result.device).expand_as(result),
    lambda: _triton().launch,
    _variant,
    _example,
    same_bits=True,
)
