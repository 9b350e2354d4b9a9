"""Attention by its definition, for the fused operators of the CPU, CUDA and XPU."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from ..._core.versions import torch_minor
from .. import effects
from ..calls import Call
from ..findings import CannotJudge

_FUSED = (
    "_scaled_dot_product_flash_attention",
    "_scaled_dot_product_flash_attention_for_cpu",
    "_scaled_dot_product_efficient_attention",
    "_scaled_dot_product_cudnn_attention",
    "_scaled_dot_product_fused_attention_overrideable",
)


def _scale(call: Call) -> float:
    scale = call.get("scale")
    return float(call.get("query").shape[-1] ** -0.5 if scale is None else scale)


def _heads(call: Call) -> Iterator[tuple[int, int, Tensor]]:
    """Each head, the head of the keys that it uses, and its weights. One at a time saves memory."""
    if effects.has_dropout(call):
        raise CannotJudge("its dropout is the device's own")
    query, key, bias = call.get("query"), call.get("key"), call.get("attn_bias", "attn_mask")
    for head in range(query.shape[1]):
        shared = head * key.shape[1] // query.shape[1]
        scores = query[:, head] @ key[:, shared].mT * _scale(call)
        if bias is not None:
            own = bias.expand(*query.shape[:3], key.shape[2])[:, head]
            scores = scores.where(own, -torch.inf) if own.dtype == torch.bool else scores + own
        if call.get("is_causal"):
            scores = scores.where(scores.new_ones(scores.shape[1:]).tril().bool(), -torch.inf)
        weights = scores.softmax(-1)
        if torch_minor() >= (2, 5):  # before, a row that is wholly masked gave NaN
            weights = weights.masked_fill(scores.isneginf().all(-1, keepdim=True), 0)
        yield head, shared, weights


def _forward(call: Call) -> tuple[Tensor]:
    value = call.get("value")
    return (torch.stack([weights @ value[:, shared] for _, shared, weights in _heads(call)], 1),)


def _backward(call: Call) -> tuple[Tensor | None, ...]:
    """From the forward's rounded output, as the kernels do. That rounding is an input of theirs."""
    inputs = query, key, value = [call.get(name) for name in ("query", "key", "value")]
    grad, output = call.get("grad_out", "grad_out_"), call.get("out")
    to_query, to_key, to_value = (torch.zeros_like(each) for each in inputs)
    wants_bias = call.get("attn_bias") is not None and call.get("grad_input_mask", default=[0])[-1]
    to_bias = []
    for head, shared, weights in _heads(call):
        mean = (grad[:, head] * output[:, head]).sum(-1, keepdim=True)
        to_scores = weights * (grad[:, head] @ value[:, shared].mT - mean)
        to_query[:, head] = to_scores @ key[:, shared] * _scale(call)
        to_key[:, shared] += to_scores.mT @ query[:, head] * _scale(call)
        to_value[:, shared] += weights.mT @ grad[:, head]
        to_bias += [to_scores] if wants_bias else []
    if not wants_bias:
        return to_query, to_key, to_value
    return (
        to_query,
        to_key,
        to_value,
        torch.stack(to_bias, 1).sum_to_size(call.get("attn_bias").shape),
    )


TWINS: dict[str, Any] = {
    **dict.fromkeys(_FUSED, _forward),
    **{f"{name}_backward": _backward for name in _FUSED},
}
