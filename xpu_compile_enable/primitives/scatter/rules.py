"""Which kernels add the terms. The shapes alone decide."""

from __future__ import annotations

import enum

import torch
from torch import Tensor

from ...runtime.tensors import FLOATS
from ...runtime.tuning import FEW_CHANNELS

MAX_TERMS = 2**30  # along the indexed dimension
FEW_TERMS = 512
_WIDEST_ROW = 32 * 65535  # its blocks lie along a launch's second axis, which CUDA limits
BITS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}  # by size


class Way(enum.Enum):
    ALONE = "no two terms can meet"
    SHORT_LISTS = "a wide row shares one index, and a line has few terms"
    SORTED = "a wide row shares one index"
    FIXED_POINT = "each term has an index of its own"


def way_to_add(result: Tensor, index: Tensor) -> Way | None:
    """None if no kernel takes these."""
    outer, terms, inner = index.shape
    if result.dtype not in FLOATS:
        return None
    if terms == 1:
        return Way.ALONE
    wide = FEW_CHANNELS <= inner <= _WIDEST_ROW and index.stride(2) == 0
    if wide and outer * max(terms, result.shape[1]) <= MAX_TERMS:
        return Way.SHORT_LISTS if terms <= FEW_TERMS else Way.SORTED
    return None if result.dtype == torch.float64 else Way.FIXED_POINT
