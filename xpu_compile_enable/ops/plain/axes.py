"""One axis's table, applied by plain operations."""

from __future__ import annotations

import torch
from torch import Tensor

from ..lists import Lists


def apply_table(stack: Tensor, table: Lists, dtype: torch.dtype) -> Tensor:
    """[outer, sources, inner] to a contiguous [outer, lists, inner]."""
    outer, _, inner = stack.shape
    sums = table.sum(stack.transpose(0, 1).flatten(1).to(table.weight.dtype))
    return sums.view(-1, outer, inner).transpose(0, 1).contiguous().to(dtype)
