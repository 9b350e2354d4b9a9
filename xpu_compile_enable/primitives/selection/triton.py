"""Selection with no sort: the wanted value is found one bit at a time, by counting."""

from __future__ import annotations

import torch
import triton
import triton.language as tl
from torch import Tensor

from ...runtime.launching import Kernel
from ...runtime.memory import unfilled
from ...runtime.tuning import Tuning, blocks
from .rules import Rule, block_for

_SELECT = Tuning(nvidia=dict(VALUES=1024, num_warps=8), intel=dict(VALUES=128, num_warps=8))
_RANK = tl.constexpr(int(Rule.RANK))
_MEDIAN = tl.constexpr(int(Rule.MEDIAN))
_NAN = tl.constexpr(2**31 - 2)  # NaN's key. Only places past a line's end have a larger key


def select(lines: Tensor, rule: Rule, rank: int) -> tuple[Tensor, Tensor]:
    (outer, length, inner), tuning = lines.shape, _SELECT.on(lines.device)
    values = unfilled((outer, inner), lines.dtype, lines.device)
    indices = unfilled((outer, inner), torch.int64, lines.device)
    block = min(block_for(length), tuning["VALUES"])
    at_once = tuning["VALUES"] // block
    _select(
        (blocks(outer * inner, at_once), 1),
        lines, values, indices, outer * inner, inner, *lines.stride(), length, int(rule), rank,
        LINES=at_once, BLOCK=block, num_warps=tuning["num_warps"],
    )  # fmt: skip
    return values, indices


@Kernel
def _select(
    lines: tl.tensor,
    values: tl.tensor,
    indices: tl.tensor,
    count: tl.int64,
    inner: tl.int64,
    outer_pitch: tl.int64,
    pitch: tl.int64,
    inner_pitch: tl.int64,
    length: int,
    rule: int,
    rank: int,
    LINES: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    line = tl.minimum(tl.program_id(0).to(tl.int64) * LINES + tl.arange(0, LINES), count - 1)
    lines += line // inner * outer_pitch + line % inner * inner_pitch
    numbers = _count_below(lines, tl.full([LINES], _NAN, tl.int32), pitch, length, LINES, BLOCK)
    middle = tl.maximum(numbers - 1, 0) // 2
    place = tl.where(
        rule == _RANK, rank, tl.where((rule == _MEDIAN) & (numbers < length), numbers, middle)
    )

    # The largest key that has at most `place` others below it is the key at that place.
    key, below = tl.full([LINES], -(2**31), tl.int32), tl.zeros([LINES], tl.int32)
    for bit in range(32):
        trial = key ^ (tl.full([LINES], 1, tl.int32) << (31 - bit))
        smaller = _count_below(lines, trial, pitch, length, LINES, BLOCK)
        key, below = (
            tl.where(smaller <= place, trial, key),
            tl.where(smaller <= place, smaller, below),
        )

    # Several values may equal the key, and a stable sort keeps their order. So count along the line
    # until `place` values come before the next equal one.
    index = tl.zeros([LINES], tl.int32)
    for start in range(0, length, BLOCK):
        equal = (_keys(lines, start, pitch, length, BLOCK) == key[:, None]).to(tl.int32)
        index += tl.sum((below[:, None] + tl.cumsum(equal, 1) <= place[:, None]).to(tl.int32), 1)
        below += tl.sum(equal, 1)
    tl.store(indices + line, index)
    tl.store(values + line, tl.load(lines + index * pitch))


@triton.jit
def _count_below(
    lines: tl.tensor,
    limit: tl.tensor,
    pitch: tl.tensor,
    length: tl.tensor,
    LINES: tl.constexpr,
    BLOCK: tl.constexpr,
) -> tl.tensor:
    counts = tl.zeros([LINES, BLOCK], tl.int32)
    for start in range(0, length, BLOCK):
        counts += (_keys(lines, start, pitch, length, BLOCK) < limit[:, None]).to(tl.int32)
    return tl.sum(counts, 1)


@triton.jit
def _keys(
    lines: tl.tensor, start: tl.tensor, pitch: tl.tensor, length: tl.tensor, BLOCK: tl.constexpr
) -> tl.tensor:
    """Integer keys that sort as the values do. 0.0 and -0.0 have the same key."""
    place = start + tl.arange(0, BLOCK)[None, :]
    value = tl.load(lines[:, None] + place.to(tl.int64) * pitch, place < length, 0).to(tl.float32)
    bits = value.to(tl.int32, bitcast=True)
    size = bits & 0x7FFFFFFF
    key = tl.where(size > 0x7F800000, _NAN, tl.where(bits < 0, -size, size))
    return tl.where(place < length, key, _NAN + 1)
