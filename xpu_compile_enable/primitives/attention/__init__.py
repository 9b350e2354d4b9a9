"""Attention that keeps no scores, and adds every sum in a fixed order.

`rules.py` describes the tensors. The caller has checked their shapes, and none is empty.
"""

from __future__ import annotations

from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from ...runtime import matrix_units
from ...runtime.routes import Primitive
from . import plain, variants
from .plain import differentiable
from .rules import LOG2_E, Options, draw, statistics_shape
from .variants import Variant

__all__ = ["LOG2_E", "Options", "backward", "differentiable", "draw", "forward", "statistics_shape"]

_MAX_WIDTH = 256
_WIDEST_ON_XPU = 64
_WIDEST_FLOAT32 = 128


def forward(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    draws: Tensor | None,
    options: Options,
    route: str,
) -> tuple[Tensor, Tensor]:
    """The output, and the statistics for the backward."""
    query, key, value = map(_with_dense_rows, (query, key, value))
    mask, draws = _readable(mask, draws)
    variant = Variant.of(query, key, value, mask, options)
    route = route if _kernels_take(variant, options, query, key, value, mask) else "torch"
    return FORWARD(route, query, key, value, mask, draws, options, variant)


def backward(
    grad: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    draws: Tensor | None,
    output: Tensor,
    statistics: Tensor,
    options: Options,
    mask_needs_grad: bool,
    route: str,
) -> tuple[Tensor, ...]:
    """The gradients of the query, the key and the value, and of the mask if it needs one."""
    grad, output, query, key, value = map(_with_dense_rows, (grad, output, query, key, value))
    mask, draws = _readable(mask, draws)
    variant = Variant.of(query, key, value, mask, options, grad, output)._replace(
        grouped=query.shape[1] > key.shape[1], split=variants.parts_for(query, key) > 1
    )
    zeros = []
    if mask is not None and mask_needs_grad:
        if mask.shape[3] == 1:  # adding one number to a whole row changes no weight
            zeros = [mask.new_zeros(mask.shape)]
        else:
            variant = variant._replace(
                mask_grad="by row" if mask.shape[2] > 1 else "summed",
                mask_grad_split=variants.parts_for_mask(query, key, mask) > 1,
            )
    tensors = grad, query, key, value, mask
    route = route if _kernels_take(variant, options, *tensors, output) else "torch"
    grads = BACKWARD(route, *tensors, draws, output, statistics.contiguous(), options, variant)
    return *grads, *zeros


def _with_dense_rows(tensor: Tensor) -> Tensor:
    """Any strides will do, as long as the last is 1."""
    if tensor.stride(3) == 1 or tensor.shape[3] == 1:
        return tensor
    distinct = tensor[tuple(slice(None if stride else 1) for stride in tensor.stride()[:3])]
    return distinct.contiguous().expand(tensor.shape)


def _readable(mask: Tensor | None, draws: Tensor | None) -> tuple[Tensor | None, Tensor | None]:
    if mask is not None and mask.stride(3):  # a stride of 0 broadcasts
        mask = _with_dense_rows(mask)
    return mask, draws if draws is None else draws.contiguous()


def _kernels_take(variant: Variant, options: Options, *tensors: Tensor | None) -> bool:
    """They sum in float32, take the largest score before scaling, and count in int32 in a head."""
    widest = max(variant.width, variant.value_width)

    def fits(tensor: Tensor) -> bool:
        batch_stride, head_stride, row_stride, _ = variants.strides_of(tensor)
        batch, heads, rows, width = tensor.shape
        reach = rows * max(row_stride, heads * widest) + width  # results have rows of all heads
        return max(batch_stride, head_stride, reach, batch * heads * rows) < 2**31

    return (
        variant.dtype != torch.float64
        and widest <= _MAX_WIDTH
        and options.scale > 0
        and all(fits(tensor) for tensor in tensors if tensor is not None)
    )


def _why_plain_is_faster(first: Tensor, *others: Any) -> str | None:
    """Without the matrix units, `tl.dot` is scalar code. torch's own products do use them."""
    variant = others[-1]
    width, is_half = max(variant.width, variant.value_width), variant.dtype.itemsize == 2
    if first.is_xpu and not is_half:
        return "Intel's matrix units take no float32"
    if width > (_WIDEST_ON_XPU if first.is_xpu else _MAX_WIDTH if is_half else _WIDEST_FLOAT32):
        return "heads this wide do not fit in the kernels' registers"
    if not matrix_units.used_by_triton(first.device):
        return "Triton does not use this GPU's matrix units"
    return None


def _triton() -> ModuleType:
    from . import triton

    return triton


FORWARD = Primitive(
    "attention",
    lambda *args: plain.forward(*args[:-1]),
    lambda: _triton().forward,
    lambda *args: args[-1:],
    variants.forward_example,
    _why_plain_is_faster,
)
BACKWARD = Primitive(
    "attention's backward",
    lambda *args: plain.backward(*args[:-1], bool(args[-1].mask_grad)),  # type: ignore[call-arg]
    lambda: _triton().backward,
    lambda *args: args[-1:],
    variants.backward_example,
    _why_plain_is_faster,
)
