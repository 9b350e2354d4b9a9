"""Attention by its definition, for the fused operators of the CPU, CUDA, XPU and the plugin."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from ..._core.versions import torch_minor
from ...primitives.attention import rules
from .. import effects
from ..calls import OUR_NAMESPACES, BoundCall
from ..findings import CannotJudge

_FUSED = (
    "_scaled_dot_product_flash_attention",
    "_scaled_dot_product_flash_attention_for_cpu",
    "_scaled_dot_product_efficient_attention",
    "_scaled_dot_product_cudnn_attention",
    "_scaled_dot_product_fused_attention_overrideable",
    "attention",  # the plugin's
)


def _scale(call: BoundCall) -> float:
    scale = call.get("scale")
    return float(call.get("query").shape[-1] ** -0.5 if scale is None else scale)


def _bias(call: BoundCall) -> Any:
    return call.get("attn_bias", "attn_mask", "mask")


def _heads(call: BoundCall) -> Iterator[tuple[int, int, Tensor, Tensor | float]]:
    """Each head, the head of the keys that it uses, its weights, and dropout's factors on them.

    One head at a time saves memory.
    """
    query, key, bias = call.get("query"), call.get("key"), _bias(call)
    for head in range(query.shape[1]):
        factors = _dropout(call, head)
        shared = head * key.shape[1] // query.shape[1]
        scores = query[:, head] @ key[:, shared].mT * _scale(call)
        if bias is not None:
            own = bias.expand(*query.shape[:3], key.shape[2])[:, head]
            scores = scores.where(own, -torch.inf) if own.dtype == torch.bool else scores + own
        if call.get("is_causal", "causal"):
            scores = scores.where(scores.new_ones(scores.shape[1:]).tril().bool(), -torch.inf)
        weights = scores.softmax(-1)
        # Before 2.5, torch's operators gave NaN for a row that is wholly masked.
        if torch_minor() >= (2, 5) or call.function.namespace in OUR_NAMESPACES:
            weights = weights.masked_fill(scores.isneginf().all(-1, keepdim=True), 0)
        yield head, shared, weights, factors


def _dropout(call: BoundCall, head: int) -> Tensor | float:
    """The plugin's operator is given its random draws, and `rules` says what they mean."""
    if not effects.has_dropout(call):
        return 1.0
    if call.get("draws") is None:
        raise CannotJudge("its dropout is the device's own")
    query, keys, share = call.get("query"), call.get("key").shape[2], call.get("dropout")
    odd, queries = call.get("draws")[:, head] | 1, query.shape[2]
    of_rows, of_keys = odd[:, :queries], odd[:, rules.aligned(queries) :][:, :keys]
    is_kept: Tensor = of_rows[:, :, None] * of_keys[:, None, :] >= int(share * 2**32) - 2**31
    return is_kept.to(query.dtype) / (1 - float(share))


def _forward(call: BoundCall) -> tuple[Tensor]:
    value = call.get("value")
    heads = [weights * factors @ value[:, shared] for _, shared, weights, factors in _heads(call)]
    return (torch.stack(heads, 1),)


def _backward(call: BoundCall) -> tuple[Tensor | None, ...]:
    """Attention's gradients, from the forward's rounded output, which the kernels read too."""
    inputs = query, key, value = [call.get(name) for name in ("query", "key", "value")]
    grad, output = call.get("grad_out", "grad_out_", "grad"), call.get("out", "output")
    to_query, to_key, to_value = (torch.zeros_like(each) for each in inputs)
    is_asked = call.get("mask_needs_grad") or call.get("grad_input_mask", default=[False])[-1]
    wants_bias, to_bias = is_asked and _bias(call) is not None, []
    for head, shared, weights, factors in _heads(call):
        mean = (grad[:, head] * output[:, head]).sum(-1, keepdim=True)
        to_scores = weights * (grad[:, head] @ value[:, shared].mT * factors - mean)
        to_query[:, head] = to_scores @ key[:, shared] * _scale(call)
        to_key[:, shared] += to_scores.mT @ query[:, head] * _scale(call)
        to_value[:, shared] += (weights * factors).mT @ grad[:, head]
        to_bias += [to_scores] if wants_bias else []
    if not wants_bias:
        return to_query, to_key, to_value
    return to_query, to_key, to_value, torch.stack(to_bias, 1).sum_to_size(_bias(call).shape)


TWINS: dict[str, Any] = {
    **dict.fromkeys(_FUSED, _forward),
    **{f"{name}_backward": _backward for name in _FUSED},
}
