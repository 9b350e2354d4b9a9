"""The forward kernel: a block of queries goes through the keys, with a running softmax."""

from __future__ import annotations

import triton.language as tl

from ...runtime.launching import Kernel
from .triton_scores import (
    ADDITIVE,
    LOG2_E,
    block_of_queries,
    dropout_factors,
    head_of,
    load_draws,
    load_mask,
    load_rows,
    masked,
    product,
    row_products,
    store_rows,
)

_LOWEST = tl.constexpr(-3.4028234663852886e38)  # finite, so that a masked score minus it is -inf


# fmt: off
@Kernel
def attend(
    query: tl.tensor, key: tl.tensor, value: tl.tensor, mask: tl.tensor, draws: tl.tensor,
    output: tl.tensor, statistics: tl.tensor,
    heads: int, group: int, queries: int, keys: int, heads_inner: int,
    scale: float, boost: float, threshold: int,
    query_batch: int, query_head: int, query_row: int,
    key_batch: int, key_head: int, key_row: int,
    value_batch: int, value_head: int, value_row: int,
    mask_batch: int, mask_head: int, mask_row: int,
    plane: int,
    WIDTH: tl.constexpr, PADDED: tl.constexpr, VALUE_WIDTH: tl.constexpr,
    VALUE_PADDED: tl.constexpr, UNIT: tl.constexpr, PRECISION: tl.constexpr,
    MASK: tl.constexpr, MASK_UNIT: tl.constexpr, MASK_ROWS: tl.constexpr,
    MASK_COLUMNS: tl.constexpr, CAUSAL: tl.constexpr, DROPOUT: tl.constexpr,
    QUERIES: tl.constexpr, KEYS: tl.constexpr, LAST: tl.constexpr,
) -> None:
    index, rows, whole, end = block_of_queries(queries, keys, QUERIES, KEYS, CAUSAL)
    batch, head = index // heads, index % heads
    query = head_of(query, batch, head, query_batch, query_head, UNIT)
    key = head_of(key, batch, head // group, key_batch, key_head, UNIT)
    value = head_of(value, batch, head // group, value_batch, value_head, UNIT)
    mask = head_of(mask, batch, head, mask_batch, mask_head, MASK_UNIT)

    q = load_rows(query, rows, queries, query_row * UNIT, WIDTH, PADDED, True)
    top = tl.full([QUERIES], _LOWEST, tl.float32)
    total = tl.zeros([QUERIES], tl.float32)
    sums = tl.zeros([QUERIES, VALUE_PADDED], tl.float32)
    # Whole tiles need no bounds. The rest go in tiles of LAST keys, which waste less.
    for edge in tl.static_range(2):
        for start in range(whole if edge else 0, end if edge else whole, LAST if edge else KEYS):
            columns = start + tl.arange(0, LAST if edge else KEYS)
            k = load_rows(key, columns, keys, key_row * UNIT, WIDTH, PADDED, edge)
            entries = load_mask(
                mask, rows, columns, queries, keys, mask_row,
                MASK, MASK_UNIT, MASK_ROWS, MASK_COLUMNS, True, edge,
            )
            scores = masked(
                row_products(q, k, PRECISION), entries, rows[:, None], columns[None, :], keys,
                scale, MASK, CAUSAL * edge, edge,
            )
            if MASK == ADDITIVE:
                new_top = tl.maximum(top, tl.max(scores, 1))
                weights = tl.exp2((scores - new_top[:, None]) * LOG2_E)
                fading = tl.exp2((top - new_top) * LOG2_E)
            else:
                new_top = tl.maximum(top, tl.max(scores, 1) * (scale * LOG2_E))
                weights = tl.exp2(scores * (scale * LOG2_E) - new_top[:, None])
                fading = tl.exp2(top - new_top)
            top, total = new_top, total * fading + tl.sum(weights, 1)
            if DROPOUT:
                down, across = load_draws(draws, index, rows, columns, queries, keys, True, edge)
                weights *= dropout_factors(down, across, threshold, boost)
            v = load_rows(value, columns, keys, value_row * UNIT, VALUE_WIDTH, VALUE_PADDED, edge)
            sums = product(weights, v, sums * fading[:, None], PRECISION)

    top, total = tl.where(total == 0, 0.0, top), tl.where(total == 0, 1.0, total)  # it saw no key
    sums *= (1 / total)[:, None]
    store_rows(
        output, sums, batch, head, heads, rows, queries, heads_inner, VALUE_WIDTH, VALUE_PADDED
    )
    statistics += index.to(tl.int64) * queries
    if MASK == ADDITIVE:
        tl.store(statistics + rows, tl.log2(total), rows < queries)
        tl.store(statistics + plane + rows, top, rows < queries)
    else:
        tl.store(statistics + rows, tl.log2(total) + top, rows < queries)
# fmt: on
