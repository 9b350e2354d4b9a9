"""What the attention kernels share: loading rows, and working out one tile of scores.

`rows` number the queries, `columns` the keys, and `index` the heads of the whole batch. A tile at
an EDGE may reach past the last row or column. Other tiles load without bounds, which is faster.
"""

from __future__ import annotations

import triton
import triton.language as tl

from . import rules

LOG2_E = tl.constexpr(rules.LOG2_E)
INFINITY = tl.constexpr(float("inf"))
LINE = tl.constexpr(rules.LINE)
NOTES = tl.constexpr(3)  # the lines that `load_notes` reads
# The kinds of mask.
NONE, BOOLEAN, ADDITIVE = tl.constexpr(0), tl.constexpr(1), tl.constexpr(2)


# fmt: off
@triton.jit
def head_of(
    tensor: tl.tensor, batch: tl.tensor, head: tl.tensor, batch_stride: int, head_stride: int,
    UNIT: tl.constexpr,
) -> tl.tensor:
    """Strides come in units, so that the compiler knows how they are aligned."""
    return tensor + (batch.to(tl.int64) * batch_stride + head.to(tl.int64) * head_stride) * UNIT


@triton.jit
def load_rows(
    head: tl.tensor, rows: tl.tensor, count: int, stride: int,
    WIDTH: tl.constexpr, PADDED: tl.constexpr, EDGE: tl.constexpr,
) -> tl.tensor:
    """With zeros past the width and, in a tile at the edge, past the last row."""
    features = tl.arange(0, PADDED)[None, :]
    places = head + (rows[:, None] * stride + features)
    if EDGE:
        values = tl.load(places, (rows[:, None] < count) & (features < WIDTH), 0.0)
    elif WIDTH < PADDED:
        values = tl.load(places, features < WIDTH, 0.0)
    else:
        values = tl.load(places)
    return values


@triton.jit
def store_rows(
    result: tl.tensor, values: tl.tensor, batch: tl.tensor, head: tl.tensor, heads: int,
    rows: tl.tensor, count: int, heads_inner: int, WIDTH: tl.constexpr, PADDED: tl.constexpr,
) -> None:
    """Into a tensor that `rules.new_result` made."""
    features = tl.arange(0, PADDED)[None, :]
    head_step = tl.where(heads_inner != 0, 1, count)
    first = batch.to(tl.int64) * heads * count + head.to(tl.int64) * head_step
    stride = tl.where(heads_inner != 0, heads, 1) * WIDTH
    places = result + first * WIDTH + (rows[:, None] * stride + features)
    tl.store(places, values, (rows[:, None] < count) & (features < WIDTH))


@triton.jit
def product(
    left: tl.tensor, right: tl.tensor, total: tl.tensor, PRECISION: tl.constexpr
) -> tl.tensor:
    """total + left · right, with `left` rounded to the type of `right`."""
    left = left.to(right.dtype)
    if PRECISION == "ieee":  # Triton's interpreter cannot multiply bfloat16
        left, right = left.to(tl.float32), right.to(tl.float32)
    return tl.dot(left, right, total, input_precision=PRECISION)


@triton.jit
def row_products(left: tl.tensor, right: tl.tensor, PRECISION: tl.constexpr) -> tl.tensor:
    """Each row of `left` times each row of `right`."""
    zeros = tl.zeros([left.shape[0], right.shape[0]], tl.float32)
    return product(left, tl.trans(right), zeros, PRECISION)


@triton.jit
def load_mask(
    mask: tl.tensor, rows: tl.tensor, columns: tl.tensor, queries: int, keys: int, mask_row: int,
    MASK: tl.constexpr, MASK_UNIT: tl.constexpr, MASK_ROWS: tl.constexpr,
    MASK_COLUMNS: tl.constexpr, ROW_EDGE: tl.constexpr, COLUMN_EDGE: tl.constexpr,
) -> tl.tensor:
    """A tile, or one row if all its rows are the same. The mask's last row stands for any later."""
    offsets = columns[None, :] * MASK_COLUMNS
    if MASK_ROWS:
        if ROW_EDGE:
            rows = tl.minimum(rows, queries - 1)
        offsets = rows[:, None] * (mask_row * MASK_UNIT) + offsets
    if MASK == NONE:
        entries = offsets  # not used
    elif COLUMN_EDGE:
        length = keys // MASK_UNIT * MASK_UNIT  # the same number, but seen to be aligned
        entries = tl.load(mask + offsets, columns[None, :] < length, 0)
    else:
        entries = tl.load(mask + offsets)
    return entries


@triton.jit
def masked(
    products: tl.tensor, entries: tl.tensor, rows: tl.tensor, columns: tl.tensor, keys: int,
    scale: float, MASK: tl.constexpr, HIDE_LATER: tl.constexpr, HIDE_PAST_THE_END: tl.constexpr,
) -> tl.tensor:
    """The scores. They are scaled here only for an additive mask: `weights_of` does it for free.

    `rows` and `columns` have two dimensions, so that a transposed tile can pass them transposed.
    """
    if MASK == ADDITIVE:
        products = products * scale + entries.to(tl.float32)
    if MASK == BOOLEAN:
        products = tl.where(entries != 0, products, -INFINITY)
    if HIDE_PAST_THE_END:
        products = tl.where(columns < keys, products, -INFINITY)
    if HIDE_LATER:
        products = tl.where(columns <= rows, products, -INFINITY)
    return products


@triton.jit
def weights_of(
    scores: tl.tensor, log_total: tl.tensor, shift: tl.tensor, scale: float, MASK: tl.constexpr
) -> tl.tensor:
    if MASK == ADDITIVE:
        exponents = (scores - shift) * LOG2_E - log_total
    else:
        exponents = scores * (scale * LOG2_E) - log_total
    return tl.exp2(exponents)


@triton.jit
def aligned(count: int) -> tl.tensor:
    return tl.cdiv(count, LINE) * LINE


@triton.jit
def load_line(
    line: tl.tensor, places: tl.tensor, count: int, other: float, EDGE: tl.constexpr
) -> tl.tensor:
    """One number for each row, or for each column."""
    return tl.load(line + places, places < count, other) if EDGE else tl.load(line + places)


@triton.jit
def load_notes(
    notes: tl.tensor, index: tl.tensor, rows: tl.tensor, queries: int,
    MASK: tl.constexpr, EDGE: tl.constexpr,
) -> tuple[tl.tensor, ...]:
    """Each row's expectation, log_total and shift. Past the last row, they give weights of zero."""
    length = aligned(queries)
    notes += index * NOTES * length
    expected = load_line(notes, rows, queries, 0.0, EDGE)
    log_total = load_line(notes + length, rows, queries, INFINITY, EDGE)
    shift = log_total  # not used
    if MASK == ADDITIVE:
        shift = load_line(notes + 2 * length, rows, queries, 0.0, EDGE)
    return expected, log_total, shift


@triton.jit
def load_draws(
    draws: tl.tensor, index: tl.tensor, rows: tl.tensor, columns: tl.tensor, queries: int,
    keys: int, ROW_EDGE: tl.constexpr, COLUMN_EDGE: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor]:
    """Those of the rows and those of the columns, made odd."""
    draws += index.to(tl.int64) * (aligned(queries) + aligned(keys))
    of_rows = load_line(draws, rows, queries, 0, ROW_EDGE)
    of_columns = load_line(draws + aligned(queries), columns, keys, 0, COLUMN_EDGE)
    return of_rows | 1, of_columns | 1


@triton.jit
def dropout_factors(down: tl.tensor, across: tl.tensor, threshold: int, boost: float) -> tl.tensor:
    return tl.where(down[:, None] * across[None, :] >= threshold, boost, 0.0)


@triton.jit
def block_of_queries(
    queries: int, keys: int, QUERIES: tl.constexpr, KEYS: tl.constexpr, CAUSAL: tl.constexpr
) -> tuple[tl.tensor, ...]:
    """This program's head, counted through the batch, and its rows. Then two numbers of keys:
    those in whole tiles that all of these rows see, and those that any of them sees.
    """
    count = tl.cdiv(queries, QUERIES)
    # With a causal mask the last rows take longest, so they start first.
    first = (count - 1 - tl.program_id(0) % count) * QUERIES
    seen_by_all, seen_by_any = keys, keys
    if CAUSAL:
        seen_by_all, seen_by_any = tl.minimum(first, keys), tl.minimum(first + QUERIES, keys)
    rows = first + tl.arange(0, QUERIES)
    return tl.program_id(0) // count, rows, seen_by_all // KEYS * KEYS, seen_by_any
# fmt: on
