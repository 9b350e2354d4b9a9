"""The backward kernels. Each works the weights out again, and is the only writer of its results.

A score's gradient is weight * (grad · value - expected), where a row's `expected` is grad · output.
"""

from __future__ import annotations

import triton.language as tl

from ...runtime.launching import Kernel
from .triton_scores import (
    ADDITIVE,
    LINE,
    NOTES,
    aligned,
    block_of_queries,
    dropout_factors,
    head_of,
    load_draws,
    load_mask,
    load_notes,
    load_rows,
    masked,
    product,
    row_products,
    store_rows,
    weights_of,
)


# fmt: off
@Kernel
def sum_for_queries(
    query: tl.tensor, key: tl.tensor, value: tl.tensor, mask: tl.tensor, draws: tl.tensor,
    grad: tl.tensor, notes: tl.tensor,
    statistics: tl.tensor, output: tl.tensor, grad_query: tl.tensor,
    heads: int, group: int, queries: int, keys: int, heads_inner: int,
    scale: float, boost: float, threshold: int,
    query_batch: int, query_head: int, query_row: int,
    key_batch: int, key_head: int, key_row: int,
    value_batch: int, value_head: int, value_row: int,
    mask_batch: int, mask_head: int, mask_row: int,
    grad_batch: int, grad_head: int, grad_row: int,
    output_batch: int, output_head: int, output_row: int, plane: int,
    WIDTH: tl.constexpr, PADDED: tl.constexpr, VALUE_WIDTH: tl.constexpr,
    VALUE_PADDED: tl.constexpr, UNIT: tl.constexpr, PRECISION: tl.constexpr,
    MASK: tl.constexpr, MASK_UNIT: tl.constexpr, MASK_ROWS: tl.constexpr,
    MASK_COLUMNS: tl.constexpr, CAUSAL: tl.constexpr, DROPOUT: tl.constexpr,
    QUERIES: tl.constexpr, KEYS: tl.constexpr, LAST: tl.constexpr,
) -> None:
    """The query's gradient. It runs first, and leaves notes on each row for the other two."""
    index, rows, whole, end = block_of_queries(queries, keys, QUERIES, KEYS, CAUSAL)
    batch, head = index // heads, index % heads
    query = head_of(query, batch, head, query_batch, query_head, UNIT)
    key = head_of(key, batch, head // group, key_batch, key_head, UNIT)
    value = head_of(value, batch, head // group, value_batch, value_head, UNIT)
    mask = head_of(mask, batch, head, mask_batch, mask_head, MASK_UNIT)
    grad = head_of(grad, batch, head, grad_batch, grad_head, UNIT)
    output = head_of(output, batch, head, output_batch, output_head, UNIT)

    q = load_rows(query, rows, queries, query_row * UNIT, WIDTH, PADDED, True)
    g = load_rows(grad, rows, queries, grad_row * UNIT, VALUE_WIDTH, VALUE_PADDED, True)
    o = load_rows(output, rows, queries, output_row * UNIT, VALUE_WIDTH, VALUE_PADDED, True)
    expected = tl.sum(g.to(tl.float32) * o.to(tl.float32), 1)
    statistics += index.to(tl.int64) * queries + rows
    notes += index.to(tl.int64) * NOTES * aligned(queries) + rows
    log_total = tl.load(statistics, rows < queries, 0.0)
    tl.store(notes, expected, rows < queries)
    tl.store(notes + aligned(queries), log_total, rows < queries)
    shift = log_total  # not used
    if MASK == ADDITIVE:
        shift = tl.load(statistics + plane, rows < queries, 0.0)
        tl.store(notes + 2 * aligned(queries), shift, rows < queries)

    sums = tl.zeros([QUERIES, PADDED], tl.float32)
    for edge in tl.static_range(2):
        for start in range(whole if edge else 0, end if edge else whole, LAST if edge else KEYS):
            columns = start + tl.arange(0, LAST if edge else KEYS)
            k = load_rows(key, columns, keys, key_row * UNIT, WIDTH, PADDED, edge)
            v = load_rows(value, columns, keys, value_row * UNIT, VALUE_WIDTH, VALUE_PADDED, edge)
            products = row_products(q, k, PRECISION)
            pulls = row_products(g, v, PRECISION)
            entries = load_mask(
                mask, rows, columns, queries, keys, mask_row,
                MASK, MASK_UNIT, MASK_ROWS, MASK_COLUMNS, True, edge,
            )
            scores = masked(
                products, entries, rows[:, None], columns[None, :], keys, scale,
                MASK, CAUSAL * edge, edge,
            )
            weights = weights_of(scores, log_total[:, None], shift[:, None], scale, MASK)
            if DROPOUT:
                down, across = load_draws(draws, index, rows, columns, queries, keys, True, edge)
                pulls *= dropout_factors(down, across, threshold, boost)
            sums = product(weights * (pulls - expected[:, None]), k, sums, PRECISION)
    sums *= scale
    store_rows(grad_query, sums, batch, head, heads, rows, queries, heads_inner, WIDTH, PADDED)


@Kernel
def sum_for_keys(
    query: tl.tensor, key: tl.tensor, value: tl.tensor, mask: tl.tensor, draws: tl.tensor,
    grad: tl.tensor, notes: tl.tensor,
    grad_key: tl.tensor, grad_value: tl.tensor,
    heads: int, group: int, queries: int, keys: int, heads_inner: int,
    scale: float, boost: float, threshold: int,
    query_batch: int, query_head: int, query_row: int,
    key_batch: int, key_head: int, key_row: int,
    value_batch: int, value_head: int, value_row: int,
    mask_batch: int, mask_head: int, mask_row: int,
    grad_batch: int, grad_head: int, grad_row: int, share: int,
    WIDTH: tl.constexpr, PADDED: tl.constexpr, VALUE_WIDTH: tl.constexpr,
    VALUE_PADDED: tl.constexpr, UNIT: tl.constexpr, PRECISION: tl.constexpr,
    MASK: tl.constexpr, MASK_UNIT: tl.constexpr, MASK_ROWS: tl.constexpr,
    MASK_COLUMNS: tl.constexpr, CAUSAL: tl.constexpr, DROPOUT: tl.constexpr,
    QUERIES: tl.constexpr, KEYS: tl.constexpr, LAST: tl.constexpr, GROUPED: tl.constexpr,
    FOR_KEY: tl.constexpr, FOR_VALUE: tl.constexpr,
) -> None:
    """The gradients of a block of keys and values, from one share of the queries of their group.

    Its tiles are transposed: keys down, and queries across. Where registers are too few for both
    sums, it is launched once for each.
    """
    count, key_heads, part = tl.cdiv(keys, KEYS), heads // group, tl.program_id(1)
    first, shared = tl.program_id(0) % count * KEYS, tl.program_id(0) // count
    batch, own_head = shared // key_heads, shared % key_heads
    columns = first + tl.arange(0, KEYS)
    key = head_of(key, batch, own_head, key_batch, key_head, UNIT)
    value = head_of(value, batch, own_head, value_batch, value_head, UNIT)
    k = load_rows(key, columns, keys, key_row * UNIT, WIDTH, PADDED, True)
    v = load_rows(value, columns, keys, value_row * UNIT, VALUE_WIDTH, VALUE_PADDED, True)

    # Three stretches of queries: on a causal mask's diagonal, in whole tiles, and the rest.
    low, end = part * share, tl.minimum(part * share + share, queries)
    clear = low
    if CAUSAL:
        low = tl.maximum(low, first // QUERIES * QUERIES)
        clear = tl.minimum(low + tl.cdiv(tl.maximum(first + KEYS - low, 0), QUERIES) * QUERIES, end)
        clear = tl.maximum(clear, low)
    whole = clear + tl.maximum(end - clear, 0) // QUERIES * QUERIES

    key_sums = tl.zeros([KEYS, PADDED], tl.float32)
    value_sums = tl.zeros([KEYS, VALUE_PADDED], tl.float32)
    for member in range(group if GROUPED else 1):
        head = own_head * group + member
        index = batch.to(tl.int64) * heads + head
        its_query = head_of(query, batch, head, query_batch, query_head, UNIT)
        its_grad = head_of(grad, batch, head, grad_batch, grad_head, UNIT)
        its_mask = head_of(mask, batch, head, mask_batch, mask_head, MASK_UNIT)
        for stretch in tl.static_range(0 if CAUSAL else 1, 3):
            for start in range(
                low if stretch == 0 else clear if stretch == 1 else whole,
                clear if stretch == 0 else whole if stretch == 1 else end,
                LAST if stretch == 2 else QUERIES,
            ):
                rows = start // LINE * LINE + tl.arange(0, LAST if stretch == 2 else QUERIES)
                q = load_rows(
                    its_query, rows, queries, query_row * UNIT, WIDTH, PADDED, stretch != 1
                )
                expected, log_total, shift = load_notes(
                    notes, index, rows, queries, MASK, stretch != 1
                )
                products = row_products(k, q, PRECISION)
                entries = load_mask(
                    its_mask, rows, columns, queries, keys, mask_row,
                    MASK, MASK_UNIT, MASK_ROWS, MASK_COLUMNS, stretch != 1, True,
                )
                scores = masked(
                    products, tl.trans(entries), rows[None, :], columns[:, None], keys, scale,
                    MASK, stretch == 0, False,
                )
                weights = weights_of(scores, log_total[None, :], shift[None, :], scale, MASK)
                factors = 1.0
                if DROPOUT:
                    across, down = load_draws(
                        draws, index, rows, columns, queries, keys, stretch != 1, True
                    )
                    factors = dropout_factors(down, across, threshold, boost)
                g = load_rows(
                    its_grad, rows, queries, grad_row * UNIT, VALUE_WIDTH, VALUE_PADDED,
                    stretch != 1,
                )
                if FOR_VALUE:
                    value_sums = product(weights * factors, g, value_sums, PRECISION)
                if FOR_KEY:
                    pulls = row_products(v, g, PRECISION) * factors - expected[None, :]
                    key_sums = product(weights * pulls, q, key_sums, PRECISION)

    batch += part * (tl.num_programs(0) // count // key_heads)  # each part has a batch of its own
    if FOR_KEY:
        store_rows(
            grad_key, key_sums * scale, batch, own_head, key_heads, columns, keys, heads_inner,
            WIDTH, PADDED,
        )
    if FOR_VALUE:
        store_rows(
            grad_value, value_sums, batch, own_head, key_heads, columns, keys, heads_inner,
            VALUE_WIDTH, VALUE_PADDED,
        )


@Kernel
def sum_for_mask(
    query: tl.tensor, key: tl.tensor, value: tl.tensor, mask: tl.tensor, draws: tl.tensor,
    grad: tl.tensor, notes: tl.tensor, grad_mask: tl.tensor,
    heads: int, group: int, queries: int, keys: int, heads_inner: int,
    scale: float, boost: float, threshold: int,
    query_batch: int, query_head: int, query_row: int,
    key_batch: int, key_head: int, key_row: int,
    value_batch: int, value_head: int, value_row: int,
    mask_batch: int, mask_head: int, mask_row: int,
    grad_batch: int, grad_head: int, grad_row: int,
    mask_images: int, mask_heads: int, readers: int, share: int,
    WIDTH: tl.constexpr, PADDED: tl.constexpr, VALUE_WIDTH: tl.constexpr,
    VALUE_PADDED: tl.constexpr, UNIT: tl.constexpr, PRECISION: tl.constexpr,
    MASK: tl.constexpr, MASK_UNIT: tl.constexpr, MASK_ROWS: tl.constexpr,
    MASK_COLUMNS: tl.constexpr, CAUSAL: tl.constexpr, DROPOUT: tl.constexpr,
    QUERIES: tl.constexpr, KEYS: tl.constexpr, BY_ROW: tl.constexpr,
) -> None:
    """A tile of the mask's gradient, from one share of the images and heads that read the tile.

    Unless BY_ROW, the tile's rows are added up, and it writes one row.
    """
    across, down, part = tl.cdiv(keys, KEYS), tl.cdiv(queries, QUERIES), tl.program_id(1)
    tile_row, own = tl.program_id(0) // across % down, tl.program_id(0) // across // down
    rows = tile_row * QUERIES + tl.arange(0, QUERIES)
    columns = tl.program_id(0) % across * KEYS + tl.arange(0, KEYS)
    mask = head_of(mask, own // mask_heads, own % mask_heads, mask_batch, mask_head, MASK_UNIT)
    # The tile's own part of each score, which all its readers share.
    entries = load_mask(
        mask, rows, columns, queries, keys, mask_row,
        MASK, MASK_UNIT, MASK_ROWS, MASK_COLUMNS, True, True,
    )
    sums = tl.zeros([QUERIES, KEYS], tl.float32)
    bias = masked(sums, entries, rows[:, None], columns[None, :], keys, scale, MASK, CAUSAL, True)
    reading_heads = heads // mask_heads
    for reader in range(part * share, tl.minimum(part * share + share, readers)):
        batch = own // mask_heads + reader // reading_heads
        head = own % mask_heads + reader % reading_heads
        index = batch.to(tl.int64) * heads + head
        its_query = head_of(query, batch, head, query_batch, query_head, UNIT)
        its_key = head_of(key, batch, head // group, key_batch, key_head, UNIT)
        its_value = head_of(value, batch, head // group, value_batch, value_head, UNIT)
        its_grad = head_of(grad, batch, head, grad_batch, grad_head, UNIT)
        q = load_rows(its_query, rows, queries, query_row * UNIT, WIDTH, PADDED, True)
        k = load_rows(its_key, columns, keys, key_row * UNIT, WIDTH, PADDED, True)
        v = load_rows(its_value, columns, keys, value_row * UNIT, VALUE_WIDTH, VALUE_PADDED, True)
        g = load_rows(its_grad, rows, queries, grad_row * UNIT, VALUE_WIDTH, VALUE_PADDED, True)
        expected, log_total, shift = load_notes(notes, index, rows, queries, MASK, True)
        scores = row_products(q, k, PRECISION) * scale + bias
        weights = weights_of(scores, log_total[:, None], shift[:, None], scale, MASK)
        pulls = row_products(g, v, PRECISION)
        if DROPOUT:
            of_rows, of_columns = load_draws(draws, index, rows, columns, queries, keys, True, True)
            pulls *= dropout_factors(of_rows, of_columns, threshold, boost)
        sums += weights * (pulls - expected[:, None])

    matrix = part.to(tl.int64) * mask_images * mask_heads + own
    length = keys // MASK_UNIT * MASK_UNIT
    if BY_ROW:
        places = grad_mask + (matrix * queries + rows[:, None]) * length + columns[None, :]
        tl.store(places, sums, (rows[:, None] < queries) & (columns[None, :] < length))
    else:
        places = grad_mask + (matrix * down + tile_row) * length + columns
        tl.store(places, tl.sum(sums, 0), columns < length)
# fmt: on
