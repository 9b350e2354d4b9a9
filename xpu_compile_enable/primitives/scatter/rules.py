"""Which kernels add the terms. Shapes, strides and the dtype decide, and never the values."""

from __future__ import annotations

import enum

import torch
from torch import Tensor

from ...runtime.tensors import FLOATS
from ...runtime.tuning import FEW_CHANNELS

MAX_TERMS = 2**30  # along the indexed dimension
FEW_TERMS = 512
_WIDEST_ROW = 32 * 65535  # a row's blocks lie along the grid's second axis, which CUDA limits
INTEGER_OF_SIZE = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}  # in bytes


class Method(enum.Enum):
    ONE_TERM = "no two terms can meet"
    SHORT_LISTS = "a wide row shares one index, and a line has few terms"
    SORTED = "a wide row shares one index"
    FIXED_POINT = "each term has an index of its own"


def method_of_adding(result: Tensor, index: Tensor) -> Method | None:
    """The method for these tensors, or None if only the plain form can take them."""
    outer, terms, inner = index.shape
    if result.dtype not in FLOATS:
        return None
    if terms == 1:
        return Method.ONE_TERM
    wide = FEW_CHANNELS <= inner <= _WIDEST_ROW and index.stride(2) == 0
    if wide and outer * max(terms, result.shape[1]) <= MAX_TERMS:
        return Method.SHORT_LISTS if terms <= FEW_TERMS else Method.SORTED
    return None if result.dtype == torch.float64 else Method.FIXED_POINT
