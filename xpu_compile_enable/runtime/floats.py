"""The parts of a floating-point number."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor


class Format(NamedTuple):
    integer: torch.dtype  # of the same size
    width: int  # the bits of the mantissa, without the leading one
    bias: int  # of the exponent


FORMATS = {
    torch.float32: Format(torch.int32, 23, 127),
    torch.float64: Format(torch.int64, 52, 1023),
}


def leading_bit(values: Tensor) -> Tensor:
    """The largest power of two that is not above each magnitude. NaN gives infinity."""
    integer, width, bias = FORMATS[values.dtype]
    return (values.view(integer) & (2 * bias + 1) << width).view(values.dtype)
