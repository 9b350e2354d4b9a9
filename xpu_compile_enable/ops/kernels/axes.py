"""One axis's table, applied by a kernel in which each output walks its own list."""

from __future__ import annotations

import torch
import triton.language as tl
from torch import Tensor

from ..lists import Lists
from .launching import Kernel
from .memory import unfilled
from .shapes import blocks, shape_of


def apply_table(stack: Tensor, table: Lists, dtype: torch.dtype) -> Tensor:
    """[outer, sources, inner] to a contiguous [outer, lists, inner]."""
    (outer, sources, inner), lists = stack.shape, table.starts.shape[0] - 1
    result = unfilled((outer, lists, inner), dtype, stack.device)
    shape, size = shape_of("apply_table", stack.device), result.numel()
    _apply_table(
        (blocks(size, shape["BLOCK"]), 1),
        stack.contiguous(), table.starts, table.source, table.weight, result, size, sources, lists,
        inner,
        WIDE=max(size, stack.numel()) >= 2**31 - shape["BLOCK"], **shape,
    )  # fmt: skip
    return result


@Kernel
def _apply_table(
    stack: tl.tensor,
    starts: tl.tensor,
    source: tl.tensor,
    weight: tl.tensor,
    result: tl.tensor,
    size: tl.int64,
    sources: int,
    lists: int,
    inner: int,
    WIDE: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    index_type: tl.constexpr = tl.int64 if WIDE else tl.int32  # 64-bit division is slow
    output = tl.program_id(0).to(index_type) * BLOCK + tl.arange(0, BLOCK)
    line = output // inner
    base = line // lists * sources * inner + output % inner
    entry = tl.load(starts + line % lists, output < size, 0).to(index_type)
    end = tl.load(starts + line % lists + 1, output < size, 0).to(index_type)
    total = tl.zeros([BLOCK], weight.dtype.element_ty)
    for _ in range(tl.max(end - entry)):
        live = entry < end
        value = tl.load(
            stack + base + tl.load(source + entry, live, 0).to(index_type) * inner, live, 0
        )
        total += tl.load(weight + entry, live, 0) * value.to(total.dtype)
        entry += 1
    tl.store(result + output, total, output < size)
