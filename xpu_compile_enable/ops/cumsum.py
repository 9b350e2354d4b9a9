"""cumsum of floating-point values, by additions in a fixed order."""

from __future__ import annotations

import torch
from torch import Tensor

from .call import Call
from .samples import Sample, of_shape


def cumsum(call: Call, input: Tensor, dim: int, dtype: torch.dtype | None) -> Tensor:
    if not -input.dim() <= dim < input.dim() or (
        call.in_place and dtype not in (None, input.dtype)
    ):
        return NotImplemented
    dtype = dtype or input.dtype
    wide = torch.promote_types(dtype, torch.float32)
    result = input.to(dtype).to(wide, memory_format=torch.contiguous_format, copy=True)
    _scan(result.movedim(dim, 0))
    return result.to(dtype)


def _scan(values: Tensor) -> None:
    """Cumulative sums in place: add each pair, scan the pairs' sums, then fill in the rest."""
    if len(values) > 1:
        odd, even = values[1::2], values[2::2]
        odd.copy_(odd + values[:-1:2])
        _scan(odd)
        even.copy_(even + odd[: len(even)])


SAMPLES = (Sample("cumsum", lambda x: x.cumsum(1), of_shape(3, 37, 2)),)
BENCHMARKS = ()
