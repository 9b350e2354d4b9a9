"""The CPU's own product of bytes, which with VNNI is several times as fast as that of float32."""

from __future__ import annotations

import functools

import torch
from torch import Tensor

from ..._core.private_names import optional

_FEWEST = 16  # rows, columns and terms


def can_multiply(*sizes: int) -> bool:
    return min(sizes) >= _FEWEST and bool(torch.backends.mkldnn.enabled) and _is_fast_and_exact()


def multiply(a: Tensor, b: Tensor) -> Tensor:
    """As `torch.bmm`, from int8 to int32."""
    if not can_multiply(*a.shape[1:], b.shape[2]):  # a piece at an edge
        return torch.bmm(a.float(), b.float()).int()
    result = a.new_empty(*a.shape[:2], b.shape[2], dtype=torch.int32)
    for left, right, out in zip(a, b, result):
        optional("torch:_int_mm")(_without_gaps(left), _without_gaps(right), out=out)
    return result


def _without_gaps(matrix: Tensor) -> Tensor:
    return matrix.T.contiguous().T if matrix.stride(0) == 1 else matrix.contiguous()


@functools.cache
def _is_fast_and_exact() -> bool:
    """Without VNNI, torch either loops slowly, or lets oneDNN add pairs of products in 16 bits."""
    product, has_vnni = optional("torch:_int_mm"), optional("torch.cpu:_is_vnni_supported")
    if not (product and has_vnni and has_vnni() and torch.backends.mkldnn.is_available()):
        return False
    extremes = torch.tensor([-128, 127, 1, -127], dtype=torch.int8, device="cpu")
    rows = extremes.repeat(_FEWEST)[:, None].repeat(1, 1024)
    return torch.equal(product(rows, rows.T), rows[:, :1].int() * rows.T[:1].int() * 1024)
