"""Along one dimension, each output adds a few weighted inputs, its taps, in a fixed order.

That is resizing and average pooling, and with the table turned round, their gradients. A tap of
weight zero does not count, even if its input is infinite. The two forms give the same bits.
"""

from __future__ import annotations

from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from ...runtime.routes import Primitive
from ...runtime.self_check import wave
from ...runtime.tensors import MOST_ELEMENTS, memory_order
from ..axes import Axis, Rule, resizing
from . import plain
from .rules import Table, taps_of

__all__ = ["Table", "along", "linearly", "taps_of"]


def along(x: Tensor, dim: int, table: Table, route: str) -> Tensor:
    """The result has the weights' dtype, and its dimensions lie in memory as those of `x` do."""
    route = route if table.weights.dtype == torch.float32 else "torch"
    return _by_lines(x, dim, len(table.starts) - 1, ALONG, route, *table)


def linearly(x: Tensor, dim: int, axis: Axis, is_turned: bool, route: str) -> Tensor:
    """`along` for linear resizing or its gradient, whose table a kernel can write."""
    outputs = axis.inputs if is_turned else axis.outputs
    route = "torch" if x.dtype == torch.float64 else route
    return _by_lines(x, dim, outputs, LINEARLY, route, axis, is_turned)


def _by_lines(
    x: Tensor, dim: int, outputs: int, primitive: Primitive, route: str, *options: Any
) -> Tensor:
    order = memory_order(x) or [*range(x.dim())]
    place, x = order.index(dim), x.permute(order).contiguous()
    outer, inner = x.shape[:place], x.shape[place + 1 :]
    lines = x.view(outer.numel(), x.shape[place], inner.numel())
    is_small = 0 < outer.numel() * max(outputs, x.shape[place]) * inner.numel() < MOST_ELEMENTS
    result = primitive(route if is_small else "torch", lines, *options)
    return result.view(*outer, outputs, *inner).movedim([*range(x.dim())], order)


def _triton() -> ModuleType:
    from . import triton

    return triton


def _example(dtype: torch.dtype) -> tuple[Any, ...]:
    lines, inputs = wave(dtype, 3, 7, 5), torch.arange(27).view(9, 3) * 5 % 7
    lines[1, 0, 2], lines[2] = torch.inf, lines[2] * 1e-39
    return lines, *Table.of(inputs, wave(torch.float32, 9, 3))


ALONG = Primitive(
    "taps",
    plain.along,
    lambda: _triton().along,
    lambda lines, *_: (lines.dtype,),
    _example,
    same_bits=True,
)


def _linear_example(dtype: torch.dtype, is_turned: bool) -> tuple[Any, ...]:
    lines = wave(dtype, 3, 17 if is_turned else 7, 5)
    return lines, resizing(Rule.LINEAR, 7, 17, 7 / 17, False), is_turned


LINEARLY = Primitive(
    "linear taps",
    plain.linearly,
    lambda: _triton().linearly,
    lambda lines, _, is_turned: (lines.dtype, is_turned),
    _linear_example,
    same_bits=True,
)
