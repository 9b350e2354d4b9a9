"""Adds wide rows with no sort, for lines so short that each term can scan all the other terms."""

from __future__ import annotations

import triton.language as tl
from torch import Tensor

from ...runtime.launching import Kernel
from ...runtime.tuning import Tuning, blocks

_ROWS = Tuning(
    nvidia=dict(CHANNELS=256, TERMS=128, num_warps=1),
    intel=dict(CHANNELS=64, TERMS=32, num_warps=1),
)
_NOTHING = tl.constexpr(2**30)


def add_rows(result: Tensor, index: Tensor, source: Tensor, flag: Tensor) -> None:
    outer, terms, inner = index.shape
    tuning = _ROWS.on(result.device, inner)
    _add_short_lists(
        (outer * terms, blocks(inner, tuning["CHANNELS"])),
        result, index, source.contiguous(), flag, inner, terms, result.shape[1],
        *index.stride()[:2], **tuning,
    )  # fmt: skip


@Kernel.specialised_on("channels")
def _add_short_lists(
    result: tl.tensor,
    index: tl.tensor,
    source: tl.tensor,
    flag: tl.tensor,
    channels: int,
    terms: int,
    slots: tl.int64,
    index_outer: tl.int64,
    index_term: tl.int64,
    CHANNELS: tl.constexpr,
    TERMS: tl.constexpr,
) -> None:
    """The program of a slot's first term adds all of that slot's terms, in their order."""
    line, term = (tl.program_id(0) // terms).to(tl.int64), tl.program_id(0) % terms
    index += line * index_outer
    slot = tl.load(index + term * index_term)
    in_range = (slot >= 0) & (slot < slots)
    tl.store(flag, 0, ~in_range)
    earlier = tl.zeros([TERMS], tl.int32)
    for start in range(0, term, TERMS):
        other = start + tl.arange(0, TERMS)
        earlier += (tl.load(index + other * index_term, other < term, -1) == slot).to(tl.int32)
    if in_range & (tl.sum(earlier) == 0):
        channel = tl.program_id(1) * CHANNELS + tl.arange(0, CHANNELS)
        target, wanted = result + (line * slots + slot) * channels + channel, channel < channels
        wide: tl.constexpr = tl.float64 if result.dtype.element_ty == tl.float64 else tl.float32
        total = tl.zeros([CHANNELS], wide)
        for start in range(term, terms, TERMS):
            other = start + tl.arange(0, TERMS)
            same = tl.load(index + other * index_term, other < terms, -1) == slot
            waiting = tl.where(same, other, _NOTHING)
            turn = tl.min(waiting)
            while turn < _NOTHING:
                total += tl.load(source + (line * terms + turn) * channels + channel, wanted, 0).to(
                    wide
                )
                waiting = tl.where(waiting == turn, _NOTHING, waiting)
                turn = tl.min(waiting)
        tl.store(target, tl.load(target, wanted, 0).to(wide) + total, wanted)
