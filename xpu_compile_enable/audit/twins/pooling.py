"""Inductor's max pooling, which keeps each maximum's offset within its window.

In torch 2.4, the eager kernels of these two operators are placeholders with other values.
"""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from ..._core.versions import torch_minor
from ..calls import BoundCall


def _corners(call: BoundCall, pooled: Tensor) -> tuple[Tensor, Tensor]:
    """The row and the column at which each window starts."""
    stride, padding = call.get("stride"), call.get("padding")
    rows, columns = (torch.arange(pooled.shape[d]) * stride[d] - padding[d] for d in (-2, -1))
    return rows[:, None], columns


def _with_offsets(call: BoundCall) -> tuple[Tensor, Tensor]:
    values, indices = call.run(torch.ops.aten.max_pool2d_with_indices)
    (top, left), width = _corners(call, indices), call.get("self").shape[-1]
    offsets = (indices // width - top) * call.get("kernel_size")[1] + indices % width - left
    return values, offsets.to(torch.int8)


def _to_indices(call: BoundCall) -> Tensor:
    offsets, window, width = call.get("self").long(), call.get("kernel_w"), call.get("input_w")
    top, left = _corners(call, offsets)
    indices: Tensor = (top + offsets // window) * width + left + offsets % window
    return indices


TWINS: dict[str, Any] = {}
if torch_minor() < (2, 6):
    TWINS["prims::_low_memory_max_pool2d_with_offsets"] = _with_offsets
    TWINS["prims::_low_memory_max_pool2d_offsets_to_indices"] = _to_indices
