"""The nearest square root. A stock kernel may give one of its neighbours."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

from ...runtime.floats import FORMATS
from ..suspension import suspended


def sqrt(x: Tensor) -> Tensor:
    if not x.is_cpu:
        return corrected_root(x)
    with np.errstate(invalid="ignore"):  # NumPy's root is the processor's own instruction
        root = np.sqrt(np.from_dlpack(x.detach()))
    return torch.empty_like(x).copy_(torch.as_tensor(root))


def corrected_root(x: Tensor) -> Tensor:
    """Move the stock root by a last place if its square, in integers, shows that to be nearer."""
    integer, width, bias = FORMATS[x.dtype]
    is_subnormal = x < torch.finfo(x.dtype).tiny
    normal = (x * 4.0**width).where(is_subnormal, x)
    with suspended():
        root = normal.sqrt()
    bits, root_bits, one = normal.view(integer), root.view(integer), 2**width
    mantissa, root_mantissa = (each & (one - 1) | one for each in (bits, root_bits))
    shift = (bits >> width) - (root_bits >> width) * 2 + (bias + width)
    # Both terms overflow, but their difference is small.
    excess = (mantissa << shift) - root_mantissa * root_mantissa
    room_below = root_mantissa.where(root_mantissa != one, one // 2)
    step = (excess > root_mantissa).to(integer) - (excess <= -room_below).to(integer)
    # As a test of floats, this becomes an instruction that Intel's GPU compiler can fail to build.
    is_positive_and_finite = (bits > 0) & (bits < (2 * bias + 1) << width)
    root = (root_bits + step).view(x.dtype).where(is_positive_and_finite, root)
    return (root * 0.5**width).where(is_subnormal, root)
