"""Reads back only what an operator wrote into a large tensor, such as a bank of features."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from .fingerprint import is_dense
from .operators import Traits

_SMALL = 2**14  # elements. Up to this many, the whole tensor is read
_LARGEST_SHARE = 1 / 4


def writes_few(operator: Traits, tensors: list[Tensor]) -> bool:
    """Whether the call writes, by index, a small part of the first of these tensors."""
    if not operator.scatters or not is_dense(target := tensors[0]) or target.numel() <= _SMALL:
        return False
    has_mask = operator.name.startswith(("aten::index_put", "aten::_index_put")) and any(
        index.dtype in (torch.bool, torch.uint8) for index in tensors[1:-1]
    )
    return not has_mask and sum(t.numel() for t in tensors[1:]) <= target.numel() * _LARGEST_SHARE


def part_written(operator: Traits, args: Any) -> Tensor:
    """A copy of the values that the call's indices point to."""
    if "index_put" in operator.name:
        return torch.ops.aten.index(args[0], args[1])
    target, dim, index = args[:3]
    if "scatter" in operator.name:
        return target.gather(dim, index)
    return target.index_select(dim, index.remainder(target.shape[dim]))
