"""Launches the attention kernels. A call's `Variant` alone decides which compiled forms it gets."""

from __future__ import annotations

from typing import Any

import torch
import triton
from torch import Tensor

from ...runtime.memory import unfilled
from ...runtime.tuning import blocks
from . import triton_scores
from .rules import Options, aligned, new_result, statistics_shape
from .tiles import padded, settings_for, sums_apart
from .triton_backward import sum_for_keys, sum_for_mask, sum_for_queries
from .triton_forward import attend
from .variants import Variant, parts_for, parts_for_mask, strides_of

_interpreted = not isinstance(attend.jit, triton.JITFunction)


class _Call:
    """The arguments with which every one of the kernels begins, and their common constants."""

    def __init__(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        mask: Tensor | None,
        draws: Tensor | None,
        options: Options,
        variant: Variant,
    ) -> None:
        self.query, self.key, self.value = query, key, value
        self.options, self.variant, self.device = options, variant, query.device
        (_, heads, queries, _), (_, key_heads, keys, _) = query.shape, key.shape
        if mask is None:
            kind, mask = triton_scores.NONE, query  # a stand-in, which is never read
        elif mask.dtype == torch.bool:
            kind, mask = triton_scores.BOOLEAN, mask.view(torch.int8)
        else:
            kind = triton_scores.ADDITIVE
        self.tensors = query, key, value, mask, query if draws is None else draws
        self.numbers = (
            heads, heads // key_heads, queries, keys, int(options.heads_inner),
            float(options.scale), options.boost, options.threshold,
            *self.strides(query, key, value),
            *(stride // variant.mask_unit for stride in strides_of(mask)[:3]),
        )  # fmt: skip
        self.constants = dict(
            WIDTH=variant.width,
            PADDED=padded(variant.width),
            VALUE_WIDTH=variant.value_width,
            VALUE_PADDED=padded(variant.value_width),
            UNIT=variant.unit,
            PRECISION=_precision(query),
            MASK=kind.value,
            MASK_UNIT=variant.mask_unit,
            MASK_ROWS=int(variant.mask_has_rows),
            MASK_COLUMNS=int(variant.mask_has_columns),
            CAUSAL=int(variant.causal),
            DROPOUT=int(variant.dropout),
        )

    def strides(self, *tensors: Tensor) -> list[int]:
        return [s // self.variant.unit for tensor in tensors for s in strides_of(tensor)[:3]]

    def settings(self, kernel: str) -> dict[str, Any]:
        return {**self.constants, **settings_for(kernel, self.variant, self.device)}

    def grid_of_queries(self, settings: dict[str, Any]) -> tuple[int, int]:
        batch, heads, queries, _ = self.query.shape
        return batch * heads * blocks(queries, settings["QUERIES"]), 1


def _precision(query: Tensor) -> str:
    """On NVIDIA, three TF32 products keep float32's digits, as in torch's own fused kernel."""
    if _interpreted:
        return "ieee"
    if query.dtype == torch.float32:
        return "tf32x3" if query.is_cuda else "ieee"
    return "tf32"  # it means nothing for half precision


def forward(*arguments: Any) -> tuple[Tensor, Tensor]:
    """It takes the arguments of `_Call`."""
    call, mask = _Call(*arguments), arguments[3]
    output = new_result(call.query, call.variant.value_width, call.options)
    statistics = unfilled(statistics_shape(call.query, mask), torch.float32, call.device)
    settings = call.settings("forward")
    grid = call.grid_of_queries(settings)
    attend(grid, *call.tensors, output, statistics, *call.numbers, statistics.stride(0), **settings)
    return output, statistics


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
    variant: Variant,
) -> tuple[Tensor, ...]:
    call = _Call(query, key, value, mask, draws, options, variant)
    lines = *query.shape[:2], triton_scores.NOTES.value, aligned(query.shape[2])
    notes = unfilled(lines, torch.float32, call.device)
    call.tensors += grad, notes  # type: ignore[assignment]
    call.numbers += tuple(call.strides(grad))

    grad_query, settings = new_result(query, variant.width, options), call.settings("queries")
    sum_for_queries(
        call.grid_of_queries(settings), *call.tensors, statistics, output, grad_query,
        *call.numbers, *call.strides(output), statistics.stride(0), **settings,
    )  # fmt: skip
    grads = grad_query, *_key_and_value_gradients(call)
    return (*grads, _mask_gradient(call, mask)) if mask is not None and variant.mask_grad else grads


def _key_and_value_gradients(call: _Call) -> list[Tensor]:
    (batch, key_heads, keys, _), settings = call.key.shape, call.settings("keys")
    grads = [new_result(tensor, tensor.shape[3], call.options) for tensor in (call.key, call.value)]
    parts, sums = 1, grads
    if call.variant.split:
        parts = max(parts_for(call.query, call.key), 2)
        sums = [unfilled((parts, grad.numel()), torch.float32, call.device) for grad in grads]
    share = blocks(call.query.shape[2], parts * settings["QUERIES"]) * settings["QUERIES"]
    grid = batch * key_heads * blocks(keys, settings["KEYS"]), parts
    for for_key, for_value in (
        [(1, 0), (0, 1)] if sums_apart(call.variant, call.device) else [(1, 1)]
    ):
        sum_for_keys(
            grid, *call.tensors, *sums, *call.numbers, share, **settings,
            GROUPED=int(call.variant.grouped), FOR_KEY=for_key, FOR_VALUE=for_value,
        )  # fmt: skip
    for grad, in_parts in zip(grads, sums) if call.variant.split else ():
        grad.copy_(in_parts.sum(0).as_strided(grad.shape, grad.stride()))
    return grads


def _mask_gradient(call: _Call, mask: Tensor) -> Tensor:
    (batch, heads, queries, _), (images, mask_heads, _, keys) = call.query.shape, mask.shape
    settings, by_row = call.settings("mask"), call.variant.mask_grad == "by row"
    readers, down = batch * heads // (images * mask_heads), blocks(queries, settings["QUERIES"])
    parts = parts_for_mask(call.query, call.key, mask) if call.variant.mask_grad_split else 1
    grad = sums = unfilled(mask.shape, mask.dtype, call.device)
    if call.variant.mask_grad_split or not by_row:
        shape = parts, images * mask_heads, queries if by_row else down, keys
        sums = unfilled(shape, torch.float32, call.device)
    sum_for_mask(
        (images * mask_heads * down * blocks(keys, settings["KEYS"]), parts), *call.tensors, sums,
        *call.numbers, images, mask_heads, readers, blocks(readers, parts),
        **settings, BY_ROW=int(by_row),
    )  # fmt: skip
    if sums is not grad:
        grad.copy_(sums.sum(0 if by_row else (0, 2)).view(mask.shape))
    return grad
