"""Attention by matrix products, a block of queries at a time. The backward computes them again.

As in a fused kernel, the scores and their gradients are worked out in float32, and then rounded to
the inputs' type for the long sums, which so run on the matrix units.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from ...runtime.memory import unfilled_anywhere
from ...runtime.tensors import slices, working_dtype
from .rules import LOG2_E, Options, aligned, is_additive, new_result

SCRATCH_BYTES = 240 * 2**20
_CAUSAL_ROWS = 512  # a block skips the keys past its last query, so short blocks skip more
_MOST_PARTS = 32


class _Block(NamedTuple):
    """Some queries of some heads, with every key that they may see."""

    batch: slice
    heads: slice
    rows: slice
    keys: slice

    def of_keys(self, tensor: Tensor) -> Tensor:
        return tensor if self.keys.stop == tensor.shape[2] else tensor[:, :, self.keys]

    def of_mask(self, mask: Tensor) -> Tensor:
        return mask[tuple(own if size > 1 else slice(1) for own, size in zip(self, mask.shape))]


def forward(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    draws: Tensor | None,
    options: Options,
) -> tuple[Tensor, Tensor]:
    dtype = working_dtype(query)
    output = new_result(query, value.shape[3], options)
    top, largest_weight = unfilled_anywhere((2, *query.shape[:3]), dtype, query.device)

    def attend(block: _Block, keys: Tensor, values: Tensor) -> None:
        rows = block[:3]
        scores = _scores(query[rows].to(dtype), keys, mask, block, options)
        (top[rows], places), weights = scores.max(3), scores.softmax(3)
        del scores
        largest_weight[rows] = weights.gather(3, places[..., None])[..., 0]
        weights = _converted(weights, query.dtype)
        if draws is not None:
            weights.masked_fill_(_dropped(draws, query.shape[2], block, options), 0)
        output[rows] = _product(weights, values, options.boost)

    for shared, blocks in _blocks(query, key, value, options):
        keys, values = key[shared].to(dtype), value[shared]
        for block in blocks:
            attend(block, block.of_keys(keys), block.of_keys(values))

    log_total, has_no_key = -largest_weight.log2(), top == -math.inf
    planes = [log_total, top] if is_additive(mask) else [log_total + top * LOG2_E]
    if mask is not None:
        output.masked_fill_(has_no_key[..., None], 0)
    return output, torch.stack(planes).masked_fill_(has_no_key, 0)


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
) -> tuple[Tensor, ...]:
    """A block holds whole rows, so one softmax is faster here than a use of the statistics."""
    dtype = working_dtype(query)
    grad_query, grad_key, grad_value = (
        new_result(tensor, tensor.shape[3], options) for tensor in (query, key, value)
    )
    grad_mask = None
    if mask is not None and mask_needs_grad:
        is_shared = mask.shape[:3] != query.shape[:3]
        grad_mask = mask.new_zeros(mask.shape, dtype=dtype if is_shared else mask.dtype)

    # Rows with no key would have NaN for weights. A padding mask is small enough to search for
    # them: they then see every key but get no gradient, which spares a pass over the weights.
    hides_all = None
    if mask is not None and mask.shape[2] == 1 and not options.causal:
        hides_all = (mask == -math.inf if is_additive(mask) else ~mask).all(3, keepdim=True)
        mask = torch.where(hides_all, True, mask)

    def add_up(block: _Block, keys: Tensor, wide_keys: Tensor, *others: Tensor) -> None:
        rows, (wide_values, key_sums, value_sums) = block[:3], others
        queries, grads, key_heads = query[rows], grad[rows], keys.shape[1]
        weights = _scores(queries.to(dtype), wide_keys, mask, block, options).softmax(3)
        if hides_all is not None:
            grads = torch.where(block.of_mask(hides_all), 0, grads)
        elif mask is not None:
            weights.nan_to_num_(0)  # in rows with no key. Any other NaN comes back in `expected`
        dropped = None if draws is None else _dropped(draws, query.shape[2], block, options)
        used = _converted(weights, query.dtype)
        if dropped is not None:
            used = torch.where(dropped, 0, used)
        value_sums += _summed_over_queries(used, grads, key_heads, options.boost)
        del used

        grads = grads.to(dtype)
        expected = (grads * output[rows]).sum(3, keepdim=True)
        grad_scores = _product(grads, wide_values.mT, options.boost)
        if dropped is not None:
            grad_scores.masked_fill_(dropped, 0)
        grad_scores.sub_(expected).mul_(weights)
        del weights
        if grad_mask is not None:
            block.of_mask(grad_mask).add_(grad_scores.sum_to_size(block.of_mask(grad_mask).shape))
        grad_scores = _converted(grad_scores, query.dtype)
        key_sums += _summed_over_queries(grad_scores, queries, key_heads, options.scale)
        grad_query[rows] = _product(grad_scores, keys, options.scale)

    for shared, blocks in _blocks(query, key, value, options):
        keys = key[shared]
        inputs = keys, keys.to(dtype), value[shared].to(dtype)
        # Several blocks add up in the working type. A single one writes its results in place.
        results = grad_key[shared], grad_value[shared]
        sums = [
            t.zero_() if len(blocks) == 1 else t.new_zeros(t.shape, dtype=dtype) for t in results
        ]
        for block in blocks:
            add_up(block, *(block.of_keys(tensor) for tensor in (*inputs, *sums)))
        for result, total in zip(results, sums):
            result.copy_(total)
        del inputs, sums
    if mask is None or grad_mask is None:
        return grad_query, grad_key, grad_value
    return grad_query, grad_key, grad_value, grad_mask.to(mask.dtype)


def differentiable(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    draws: Tensor | None,
    options: Options,
) -> Tensor:
    """The output in one block, by operations that have every derivative. It keeps the scores."""
    dtype = working_dtype(query)
    block = _Block(*(slice(0, size) for size in (*query.shape[:3], key.shape[2])))
    scores = _scores(query.to(dtype), key.to(dtype), mask, block, options)
    has_no_key = scores.amax(3, keepdim=True) == -math.inf
    weights = scores.masked_fill(has_no_key, 0).softmax(3).masked_fill(has_no_key, 0)
    if draws is not None:
        weights = weights.masked_fill(_dropped(draws, query.shape[2], block, options), 0)
    return _product(weights, value.to(dtype), options.boost).to(query.dtype)


def _blocks(
    query: Tensor, key: Tensor, value: Tensor, options: Options
) -> Iterator[tuple[tuple[slice, slice], list[_Block]]]:
    """Slices of the key's batch and heads, each with the blocks that read it."""
    (batch, key_heads, keys, _), queries = key.shape, query.shape[2]
    group, widths = query.shape[1] // key_heads, key.shape[3] + value.shape[3]
    # These count working floats. Two tensors of scores exist at a time, and dropout needs more.
    room = SCRATCH_BYTES // working_dtype(query).itemsize
    for_a_row = group * (math.ceil(keys * (2.25 if options.dropout else 2)) + 2 * widths)
    for_the_keys = 3 * keys * widths
    most_rows = max(room - for_the_keys, room // 4) // for_a_row
    rows = _even_step(queries, min(most_rows, _CAUSAL_ROWS) if options.causal else most_rows)
    heads = room // (rows * for_a_row + for_the_keys)
    for images, shared in itertools.product(
        slices(batch, _even_step(batch, heads // key_heads)),
        slices(key_heads, _even_step(key_heads, heads)),
    ):
        own = slice(shared.start * group, shared.stop * group)
        blocks = [
            _Block(images, own, part, slice(0, min(part.stop, keys) if options.causal else keys))
            for part in slices(queries, rows)
        ]
        yield (images, shared), blocks


def _even_step(length: int, most: int) -> int:
    """The step that cuts a length into as few pieces as `most` does, but of like sizes."""
    return math.ceil(length / math.ceil(length / max(most, 1)))


def _scores(
    queries: Tensor, keys: Tensor, mask: Tensor | None, block: _Block, options: Options
) -> Tensor:
    scores = _product(queries, keys.mT, options.scale)
    if mask is not None and is_additive(mask):
        scores += block.of_mask(mask)
    elif mask is not None:
        scores.masked_fill_(~block.of_mask(mask), -math.inf)
    if options.causal:
        diagonal = scores[..., block.rows.start :]
        later = diagonal.new_ones(diagonal.shape[2:], dtype=torch.bool).triu_(1)
        diagonal.masked_fill_(later, -math.inf)
    return scores


def _dropped(draws: Tensor, queries: int, block: _Block, options: Options) -> Tensor:
    odd = draws[block.batch, block.heads] | 1
    of_rows, of_keys = odd[..., block.rows], odd[..., aligned(queries) :][..., block.keys]
    return of_rows[..., :, None] * of_keys[..., None, :] < options.threshold


def _converted(scores: Tensor, dtype: torch.dtype) -> Tensor:
    """As `to`, without the fill with NaN that determinism turns on."""
    if scores.dtype == dtype:
        return scores
    return unfilled_anywhere(scores.shape, dtype, scores.device).copy_(scores)


def _product(rows: Tensor, matrices: Tensor, factor: float) -> Tensor:
    """The heads of a group are stacked as more rows, so that their matrix is not copied."""
    matrices = matrices.flatten(0, 1)
    stacked = rows.reshape(len(matrices), -1, rows.shape[3])
    return _scaled_product(stacked, matrices, factor).view(*rows.shape[:3], -1)


def _summed_over_queries(scores: Tensor, rows: Tensor, key_heads: int, factor: float) -> Tensor:
    """scoresᵀ · rows. With few keys, one long sum would leave most of the device idle."""
    batch, heads, queries, keys = scores.shape
    length = heads // key_heads * queries
    is_long = length >= _MOST_PARTS * max(keys, rows.shape[3])
    parts = math.gcd(length, _MOST_PARTS) if is_long else 1
    scores, rows = (t.reshape(-1, length // parts, t.shape[3]) for t in (scores, rows))
    sums = _scaled_product(scores.mT, rows, factor).view(batch, key_heads, parts, keys, -1)
    return sums.sum(2, dtype=working_dtype(sums)) if parts > 1 else sums[:, :, 0]


def _scaled_product(left: Tensor, right: Tensor, factor: float) -> Tensor:
    """The factor comes before the rounding to half precision, where the sum might overflow."""
    if factor == 1:
        return torch.bmm(left, right)
    ignored = left[:1, :1, :1]
    return torch.baddbmm(ignored, left, right, beta=0, alpha=factor)
