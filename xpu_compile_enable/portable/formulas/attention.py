"""Attention in linear memory.

The scores are computed a tile at a time. A tile holds whole rows or whole columns, so every sum is
whole, and the size of a tile changes no bit.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..._core import torch_private
from ...ops import attention_math
from ...runtime.tensors import slices
from .. import stream
from ..kernels import kernel_guard
from ..numerics import sums
from ..planning import with_plans
from .composites import with_one_batch
from .precision import by_rows, elementwise, wide, working
from .products import matrices
from .reductions import share, times, weight

_SCORES_ON_CPU, _SCORES_ON_GPU = 2**20, 2**25  # of one tile
_ALL = slice(None)

# Defined once and never destroyed. As operators, these are single steps to `check` and `audit`.
_library = torch.library.Library("xpu_compile_enable", "FRAGMENT")
_INPUTS = "Tensor query, Tensor key, Tensor value, Tensor? mask, float dropout, int draw, "
_INPUTS += "bool causal, float scale"
_library.define(f"portable_attention({_INPUTS}) -> (Tensor, Tensor, Tensor)")
_library.define(
    f"portable_attention_backward(Tensor grad, Tensor output, Tensor top, Tensor total, {_INPUTS},"
    " bool learns_mask) -> (Tensor, Tensor, Tensor, Tensor?)"
)
_FORWARD = torch.ops.xpu_compile_enable.portable_attention.default
_BACKWARD = torch.ops.xpu_compile_enable.portable_attention_backward.default


def attend(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, *options: Any) -> Tensor:
    """`scaled_dot_product_attention`, above autograd."""
    dropout, causal, scale, grouped = options
    _check(query, key, value, mask, dropout)
    tensors = [query, key, value]
    # Those who ask for torch's math want its second derivative, and torch.func needs it.
    wants_math = attention_math.only_math_is_allowed() or torch_private.inside_torch_func()()
    if wants_math or not all(t.numel() and torch_private.is_ordinary(t) for t in tensors):
        return attention_math.attend(query, key, value, mask, *options)
    if grouped:
        tensors[1:] = [t.repeat_interleave(query.shape[-3] // t.shape[-3], -3) for t in tensors[1:]]
    query, key, value = with_one_batch(*tensors)
    if mask is not None:
        mask = mask.expand(*mask.shape[:-2], query.shape[-2], key.shape[-2])
    if dropout:
        stream.require_fresh_keys(query.device)
    draw = stream.next_key(torch.default_generator) if dropout else 0
    scale = 1 / math.sqrt(query.shape[-1]) if scale is None else scale
    return _FORWARD(query, key, value, mask, dropout, draw, causal, scale)[0]


def _check(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, dropout: float) -> None:
    if not (query.dtype == key.dtype == value.dtype and query.device == key.device == value.device):
        raise RuntimeError("Expected query, key, and value to have the same dtype and device")
    has_dims = min(query.dim(), key.dim(), value.dim()) >= 2
    if not (has_dims and query.shape[-1] == key.shape[-1] and key.shape[-2] == value.shape[-2]):
        shapes = f"{list(query.shape)}, {list(key.shape)} and {list(value.shape)}"
        raise RuntimeError(f"attention's query, key and value do not fit together: {shapes}")
    if mask is not None and mask.dtype not in (torch.bool, torch.float32, query.dtype):
        raise RuntimeError(f"Expected attn_mask to be bool, float or {query.dtype}: {mask.dtype}")
    if not 0 <= dropout <= 1:
        raise RuntimeError(f"dropout probability has to be between 0 and 1, but got {dropout}")


class _Scores(NamedTuple):
    """The inputs of a call. Its methods take the rows and the columns of a tile."""

    query: Tensor  # [heads, rows, width], where the heads are those of the whole batch
    key: Tensor
    value: Tensor
    mask: Tensor | None  # [*batch, rows, columns]
    dropout: float
    draw: int
    causal: bool
    scale: float

    @classmethod
    def of(cls, query: Tensor, key: Tensor, value: Tensor, mask: Any, *options: Any) -> _Scores:
        if mask is not None:
            mask = mask.expand(*query.shape[:-1], key.shape[-2])
        return cls(_by_head(query), _by_head(key), _by_head(value), mask, *options)

    @property
    def factor_dtype(self) -> torch.dtype:
        """That of a tile which goes into a product. In bfloat16, the product is half the work."""
        return torch.bfloat16 if self.query.dtype == torch.bfloat16 else working(self.query.dtype)

    def bands(self, along: Tensor, across: Tensor) -> list[slice]:
        scores = _SCORES_ON_CPU if along.is_cpu else _SCORES_ON_GPU
        return [*slices(along.shape[1], scores // across.shape[:2].numel())]

    def tile(self, rows: slice, columns: slice) -> tuple[Tensor, float]:
        """The scores, and the factor that they still lack. A later kernel takes that in."""
        scores = matrices(self.query[:, rows], self.key[:, columns].mT)
        if self.mask is None and not self.causal:
            return scores, self.scale
        scores *= self.scale
        if self.mask is not None:
            mask = self.mask[..., rows, columns].reshape(scores.shape)
            scores = scores.where(mask, -math.inf) if mask.dtype == torch.bool else scores + mask
        if self.causal:
            row, column = (torch.arange(t.shape[1], device=t.device) for t in self[:2])
            scores = scores.masked_fill(column[columns] > row[rows, None], -math.inf)
        return scores, 1.0

    def dropped(self, rows: slice, columns: slice, *tiles: Tensor) -> list[Tensor]:
        """The tiles after dropout, with the mask that dropout would draw for all scores."""
        if not self.dropout:
            return [*tiles]
        height, width, kept = self.query.shape[1], self.key.shape[1], 1 - self.dropout
        first = (rows.start or 0) * width + (columns.start or 0)
        places = stream.Places(first, (height * width, width))
        drawn = stream.uniforms(self.draw, tiles[0].shape, places, self.query.device)
        return [_dropped(x, drawn, kept, 1 / kept if kept else 0, dtype=x.dtype) for x in tiles]


@elementwise
def _dropped(x: Tensor, drawn: Tensor, kept: Tensor, factor: Tensor) -> Tensor:
    return x * factor.where(drawn < kept, 0)


@by_rows
def _attention_weights(
    scores: Tensor, factor: Any, dims: Sequence[int], dtype: torch.dtype
) -> tuple[Tensor, ...]:
    """The weights before their division, and each row's largest score and total weight."""
    scores = times(scores, factor)
    top = scores.amax([*dims], keepdim=True)
    top = top.masked_fill(top == -math.inf, 0)  # a wholly masked row gives zeros
    weights = weight(scores, top)
    total = sums.along(weights, dims)
    return weights.to(dtype), top, total.masked_fill(total == 0, 1)


@elementwise
def _attention_shares(scores: Tensor, factor: Tensor, top: Tensor, total: Tensor) -> Tensor:
    return (scores * factor - top).exp() / total


@elementwise
def _of_scores(weights: Tensor, of_weights: Tensor, expected: Tensor) -> Tensor:
    return weights * (of_weights - expected)


def _joined(parts: Sequence[Tensor]) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.cat([*parts], -2)


def _by_head(tensor: Tensor) -> Tensor:
    return tensor.reshape(-1, *tensor.shape[-2:])


def _forward(query: Tensor, *inputs: Any) -> tuple[Tensor, Tensor, Tensor]:
    """The output, and each row's largest score and total weight."""
    scores, parts = _Scores.of(query, *inputs), []
    for rows in scores.bands(scores.query, scores.key):
        tile, factor = scores.tile(rows, _ALL)
        weights, top, total = _attention_weights(tile, factor, dims=(2,), dtype=scores.factor_dtype)
        (weights,) = scores.dropped(rows, _ALL, weights)
        parts.append((share(matrices(weights, scores.value), total, dtype=query.dtype), top, total))
    output, top, total = map(_joined, zip(*parts))
    return output.view(*query.shape[:-1], -1), top, total


def _backward(grad: Tensor, output: Tensor, top: Tensor, total: Tensor, *inputs: Any) -> Any:
    *inputs, learns_mask = inputs  # type: ignore[assignment]
    (query, key, value, mask), scores, grad = inputs[:4], _Scores.of(*inputs), _by_head(grad)
    expected = sums.along(times(grad, _by_head(output)), [2])

    def weights_and_gradient(rows: slice, columns: slice) -> tuple[Tensor, Tensor]:
        """A tile's weights after dropout, and the gradient of its scores."""
        by_row = [each[:, rows].contiguous() for each in (top, total, expected)]
        weights = _attention_shares(*scores.tile(rows, columns), *by_row[:2])
        of_weights = matrices(grad[:, rows], scores.value[:, columns].mT)
        used, of_weights = scores.dropped(rows, columns, weights, of_weights)
        dtype = working(query.dtype) if learns_mask else scores.factor_dtype
        return used.to(scores.factor_dtype), _of_scores(weights, of_weights, by_row[2], dtype=dtype)

    of_query, of_key, of_value, of_mask = [], [], [], []
    for rows in (bands := scores.bands(scores.query, scores.key)):
        weights, of_scores = weights_and_gradient(rows, _ALL)
        of_query.append(times(matrices(of_scores, scores.key), scores.scale, dtype=query.dtype))
        if learns_mask:
            by_batch = of_scores.view(*query.shape[:-2], *of_scores.shape[1:])
            of_mask.append(by_batch.sum_to_size(*mask.shape[:-2], *of_scores.shape[1:]))
    for columns in scores.bands(scores.key, scores.query) if len(bands) > 1 else [_ALL]:
        if len(bands) > 1:
            weights, of_scores = weights_and_gradient(_ALL, columns)
        of_key.append(times(matrices(of_scores.mT, scores.query), scores.scale, dtype=key.dtype))
        of_value.append(matrices(weights.mT, grad, value.dtype))
    pairs = zip((of_query, of_key, of_value, of_mask), (query, key, value, mask))
    return tuple(
        _joined(parts).to(like.dtype).view(like.shape) if parts else None for parts, like in pairs
    )


def _shapes(query: Tensor, key: Tensor, value: Tensor, *_: Any) -> tuple[Tensor, Tensor, Tensor]:
    top = wide(_by_head(query)[:, :, :1]).clone(memory_format=torch.contiguous_format)
    return query.new_empty(*query.shape[:-1], value.shape[-1]), top, top.clone()


def _remember(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    # The caller may change the result in place, as it may that of torch's math.
    ctx.save_for_backward(output[0].clone(), *output[1:], *inputs[:4])
    ctx.mark_non_differentiable(*output[1:])
    ctx.options = inputs[4:]


def _derivative(ctx: Any, grad: Tensor, *_: Tensor) -> tuple[Tensor | None, ...]:
    saved = ctx.saved_tensors
    learns_mask = saved[-1] is not None and ctx.needs_input_grad[3]
    return *_BACKWARD(grad, *saved, *ctx.options, learns_mask), *[None] * len(ctx.options)


def _no_second_derivative(*_: Any) -> None:
    raise RuntimeError("for attention's second derivative, use sdpa_kernel(SDPBackend.MATH)")


def _as_a_kernel(function: Any, *args: Any) -> Any:
    with kernel_guard(writes=False)(), torch_private.torch_function_guard()():
        return function(*args)


for _operator, _kernel in {
    _FORWARD: with_plans(_forward),
    _BACKWARD: with_plans(_backward),
}.items():
    _library.impl(_operator, partial(_as_a_kernel, _kernel), "CompositeExplicitAutograd")
torch.library.register_fake(_FORWARD, _shapes, lib=_library)
torch.library.register_autograd(_FORWARD, _derivative, setup_context=_remember, lib=_library)
torch.library.register_autograd(_BACKWARD, _no_second_derivative, lib=_library)
