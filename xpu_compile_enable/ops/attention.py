"""scaled_dot_product_attention: our fused operator where it can serve, and else torch's math."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from typing import Any, Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from .._core import torch_private
from .._core.versions import Span, torch_minor
from ..primitives import attention
from ..runtime.tensors import FLOATS
from . import attention_math, fused_attention
from .call import Call
from .samples import Sample, learned, uniform

_ONEDNN = "aten::_scaled_dot_product_fused_attention_overrideable"
_XPU_CHOOSES_ONEDNN = Span((2, 7), (2, 15))  # even under determinism, if no gradient is needed


def scaled_dot_product(
    call: Call,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    dropout: float,
    causal: bool,
    scale: float | None,
    grouped: bool = False,  # from torch 2.5
) -> Tensor:
    tensors = (query, key, value) if mask is None else (query, key, value, mask)
    if not _is_valid(query, key, value, mask):
        return NotImplemented
    can_fuse = (
        0 <= dropout < 1
        and all(torch_private.is_ordinary(tensor) for tensor in tensors)
        and not fused_attention.needs_every_derivative(*tensors)
        and not attention_math.only_math_is_allowed()
        and not torch_private.is_recording_a_model()
    )
    learns = torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors)
    # Programs count on what the kernel that stock torch chooses lets them do. Math gives a new
    # contiguous result, and its backward needs none of the caller's tensors.
    is_math_on_stock = query.is_xpu and (
        learns or bool(dropout) or query.dim() != 4 or torch_minor() not in _XPU_CHOOSES_ONEDNN
    )
    if can_fuse:
        if learns and is_math_on_stock:
            query, key, value, mask = map(_own_copy, (query, key, value, mask))
        elif learns and mask is not None and mask.dtype == torch.bool:
            mask = _own_copy(mask)  # on every device, torch turns it into a new tensor
        if results := _fused(call, query, key, value, mask, dropout, causal, scale, grouped):
            if learns and is_math_on_stock:
                return results[0].clone(memory_format=torch.contiguous_format)
            return results[0].contiguous() if is_math_on_stock else results[0]
    output = attention_math.attend(query, key, value, mask, dropout, causal, scale, grouped)
    if _has_heads_inner(query) and not (is_math_on_stock or attention_math.only_math_is_allowed()):
        # A model that views the fused output must still run when it is exported or transformed.
        return output.transpose(-3, -2).contiguous().transpose(-3, -2)
    return output


def _own_copy(tensor: Any) -> Any:
    """A copy for the backward pass to keep, in which an expanded dimension takes no memory."""
    if tensor is None:
        return None
    if all(stride or size == 1 for size, stride in zip(tensor.shape, tensor.stride())):
        return tensor.clone()
    if tensor.requires_grad:  # a slice would get the whole gradient
        return tensor
    distinct = tensor[tuple(slice(None if stride else 1) for stride in tensor.stride())]
    return distinct.clone().expand(tensor.shape)


def in_place_of_onednn(
    call: Call,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    dropout: float,
    causal: bool,
    _debug: bool,
    scale: float | None,
) -> tuple[Any, ...]:
    """torch still gets here in graphs that were traced without us, and inside older torch.func."""
    results = None
    if _is_valid(query, key, value, mask) and query.dim() == 4 and not dropout:
        results = _fused(call, query, key, value, mask, 0.0, causal, scale, True)
    if not results:
        raise RuntimeError(
            "under determinism, the overrideable attention operator takes no dropout, and needs "
            "4-D inputs of one type that fit each other; call scaled_dot_product_attention"
        )
    output, (log_total, *shift) = results
    strides = _strides_promised_for_onednn(query, key, value)
    if output.stride() != strides:
        output = output.new_empty_strided(output.shape, strides).copy_(output)
    log_sum = (log_total / attention.LOG2_E + sum(shift)).float()
    seed, offset = (torch.zeros((), dtype=torch.int64, device="cpu") for _ in range(2))
    return output, log_sum, None, None, query.shape[2], key.shape[2], seed, offset, None


def _strides_promised_for_onednn(*inputs: Tensor) -> tuple[int, ...]:
    """Compiled code trusts torch's shape rule, whose layout differs between versions."""
    stand_ins = [t.new_empty_strided(t.shape, t.stride(), device="meta") for t in inputs]
    return torch_private.find_operator(_ONEDNN)(*stand_ins)[0].stride()


def _is_valid(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None) -> bool:
    """The conditions that torch checks before it chooses a kernel. Its math skips them."""
    dtype, device = query.dtype, query.device
    if mask is not None and (
        mask.device != device or mask.dtype not in (torch.bool, torch.float32, dtype)
    ):
        return False
    return dtype in FLOATS and all(
        tensor.dtype == dtype and tensor.device == device and tensor.dim() >= 2
        for tensor in (query, key, value)
    )


def _fused(
    call: Call,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    dropout: float,
    causal: bool,
    scale: float | None,
    grouped: bool,
) -> tuple[Tensor, Tensor] | None:
    """The output and the statistics, or None if a tensor is empty or the shapes do not fit."""
    leading = _leading_shape(query, key, value, mask, grouped)
    if leading is None:
        return None
    *batch, heads = leading or [1]
    key_heads = max(_heads(key), _heads(value))
    query = _in_four_dimensions(query, batch, heads)
    key, value = (_in_four_dimensions(tensor, batch, key_heads) for tensor in (key, value))
    if mask is not None:
        mask = mask if mask.dim() >= 2 else mask.view(1, -1)
        is_shared = all(size == 1 for size in mask.shape[:-3])
        mask = _in_four_dimensions(mask, [1] * len(batch) if is_shared else batch, _heads(mask))
    draws = attention.draw(query, key) if dropout else None
    heads_inner = _has_heads_inner(query)
    output, statistics = fused_attention.attend(
        query, key, value, mask, draws, scale, causal, dropout, heads_inner, call.route
    )
    return output if len(leading) == 2 else output.view(*leading, *output.shape[2:]), statistics


def _heads(tensor: Tensor) -> int:
    return tensor.shape[-3] if tensor.dim() > 2 else 1


def _has_heads_inner(query: Tensor) -> bool:
    """Whether it lies in memory as a model's projection leaves it: [..., tokens, heads, width]."""
    return bool(_heads(query) > 1 and query.stride(-3) < query.stride(-2))


def _leading_shape(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, grouped: bool
) -> Sequence[int] | None:
    """The output's shape without its last two dimensions, if our operator takes these inputs."""
    (*of_query, queries, width), (*of_key, keys, key_width) = query.shape, key.shape
    *of_value, values, _ = value.shape
    if (width, keys) != (key_width, values) or 0 in (*query.shape, *key.shape, *value.shape):
        return None
    if grouped:
        if not (of_query and of_key and of_value):
            return None
        if of_key[-1] != of_value[-1] or of_query[-1] % of_key[-1]:
            return None
        of_key[-1] = of_value[-1] = of_query[-1]
    of_scores = _broadcast(of_query, of_key)
    if of_scores is None:
        return None
    scores = [*of_scores, queries, keys]
    if mask is not None and _broadcast(scores, list(mask.shape)) != scores:
        return None
    return _broadcast(of_scores, of_value)


def _broadcast(first: list[int], second: list[int]) -> list[int] | None:
    """As torch.broadcast_shapes, which takes longer than a small call's kernels."""
    extra = len(first) - len(second)
    pairs = list(zip([1] * -extra + first, [1] * extra + second))
    if any(a != b and a != 1 and b != 1 for a, b in pairs):
        return None
    return [b if a == 1 else a for a, b in pairs]


def _in_four_dimensions(tensor: Tensor, batch: list[int], heads: int) -> Tensor:
    """A view, unless several dimensions of the batch do not merge into one."""
    shape = (*batch, heads, *tensor.shape[-2:])
    if len(shape) == tensor.dim() == 4 and tensor.shape == shape:
        return tensor
    return tensor.expand(shape).reshape(math.prod(batch), *shape[-3:])


def _inputs(
    batch: int, heads: int, queries: int, keys: int, width: int, *mask: Callable[[], Tensor]
) -> Callable[[], tuple[Tensor, ...]]:
    return lambda: (
        learned(batch, heads, queries, width),
        learned(batch, heads, keys, width, seed=1),
        learned(batch, heads, keys, width, seed=2),
        *(make() for make in mask),
    )


_attend = F.scaled_dot_product_attention

SAMPLES = (
    Sample("attention", _attend, _inputs(2, 2, 19, 23, 16, partial(learned, 1, 2, 19, 23, seed=3))),
    Sample(
        "attention, no gradient",
        partial(_attend, is_causal=True),
        lambda: tuple(uniform(2, 2, 19, 16, seed=seed) for seed in range(3)),
    ),
)
# benchmarks/attention.py has many more.
BENCHMARKS = (Sample("attention", _attend, _inputs(8, 12, 1024, 1024, 64)),)
