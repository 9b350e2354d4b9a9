"""Sums with no sort: integer atomics are associative, so their order cannot change a bit.

A first pass finds each destination's *peak*: the largest exponent among its terms. A second pass
adds the terms as 64-bit integers at that scale, and `finish` rounds each total once.
"""

from __future__ import annotations

import torch
import triton
import triton.language as tl
from torch import Tensor

from ...runtime.launching import Kernel
from ...runtime.memory import unfilled
from ...runtime.tuning import Tuning, blocks

# A destination takes 12 bytes of scratch. So that is 36 MiB, or for one long line, up to 192 MiB.
_AT_ONCE, MAX_WINDOW = 3 * 2**20, 2**24

_FINISH = Tuning(nvidia=dict(BLOCK=512, num_warps=4), intel=dict(BLOCK=128, num_warps=4))
_NOT_FINITE = tl.constexpr(255)  # the exponent of Inf and NaN


def lines_at_once(outer: int, inner: int, length: int) -> tuple[int, int]:
    """How many outer and how many inner lines fit the scratch at once, split into even shares."""
    lines = max(_AT_ONCE // length, 1)
    if lines < inner:
        return 1, blocks(inner, blocks(inner, lines))
    return blocks(outer, blocks(outer, lines // inner)), inner


class Sums:
    """Scratch for `size` destinations, each of which gets at most `terms` terms."""

    def __init__(self, size: int, terms: int, device: torch.device) -> None:
        size += -size % _FINISH.on(device)["BLOCK"]  # so that `_finish` needs no mask
        self._memory = unfilled((3 * size,), torch.int32, device)
        self._scratch = self._memory[:size], self._memory[size:].view(torch.int64)
        # A total's 63 bits hold a 24-bit mantissa, shifted left by this, and the terms' carries.
        self.shift = 39 - terms.bit_length()

    def start(self) -> tuple[Tensor, Tensor]:
        """Zero the scratch, and return its peaks and its totals."""
        self._memory.zero_()
        return self._scratch

    def finish(
        self, result: Tensor, start: int, count: int, box: tuple[int, int, int, int] | None = None
    ) -> None:
        """Write `count` sums to `result` from element `start` on.

        With a `box`, add the sums to a part of a `result` of [outer, slots, inner] instead. The box
        is the part's slots and inner size, and then the whole result's slots and inner size.
        """
        tuning = _FINISH.on(result.device)
        _finish(
            (blocks(count, tuning["BLOCK"]), 1),
            *self._scratch, result, self.shift, start, count, *(box or (1, 1, 1, 1)),
            ADD=box is not None, **tuning,
        )  # fmt: skip


@triton.jit
def take_term(
    peaks: tl.tensor,
    totals: tl.tensor,
    destination: tl.tensor,
    term: tl.tensor,
    live: tl.tensor,
    shift: tl.tensor,
    PEAKS: tl.constexpr,
) -> None:
    """Raise the destination's peak if PEAKS, or else add to its total. Each term needs both."""
    bits = term.to(tl.int32, bitcast=True)
    live &= (bits << 1) != 0
    field, fraction = bits >> 23 & 255, bits & 0x7FFFFF
    exponent = tl.maximum(field, 1)  # subnormals share the scale of the smallest normal numbers
    peak = tl.load(peaks + destination, live, 0)
    if PEAKS:  # a stale peak is too small, and costs only an atomic that was not needed
        tl.atomic_max(peaks + destination, exponent, live & (exponent > peak), sem="relaxed")
    else:
        size = tl.where(field > 0, fraction | 0x800000, fraction).to(tl.int64) << (shift + 1)
        size = ((size >> tl.minimum(tl.maximum(peak - exponent, 0), 63)) + 1) >> 1  # rounded
        # Beside an Inf or NaN, the total counts +Inf in its low half and -Inf in its high one.
        marks = tl.where(fraction != 0, (1 << 32) + 1, tl.where(bits < 0, 1 << 32, 1))
        marks = tl.where(field == _NOT_FINITE, marks, 0).to(tl.int64)
        share = tl.where(peak == _NOT_FINITE, marks, tl.where(bits < 0, -size, size))
        tl.atomic_add(totals + destination, share, live, sem="relaxed")


@Kernel
def _finish(
    peaks: tl.tensor,
    totals: tl.tensor,
    result: tl.tensor,
    shift: tl.int32,
    start: tl.int64,
    count: int,
    own_slots: int,
    own_inner: int,
    slots: tl.int64,
    inner: tl.int64,
    ADD: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    own = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    peak, total = tl.load(peaks + own), tl.load(totals + own)

    unit = ((127 - 23 - shift) << 23).to(tl.float32, bitcast=True)
    value = total.to(tl.float32) * unit * (tl.minimum(peak, 254) << 23).to(tl.float32, bitcast=True)
    infinite = tl.where(total >> 32 == 0, float("inf"), float("-inf"))
    infinite = tl.where((total >> 32 != 0) & (total.to(tl.int32) != 0), float("nan"), infinite)
    value = tl.where(peak == _NOT_FINITE, infinite, value)
    if ADD:
        row = own // own_inner
        slot = (row // own_slots).to(tl.int64) * slots + row % own_slots
        target = result + start + slot * inner + own % own_inner
        tl.store(target, tl.load(target, peak > 0, 0).to(tl.float32) + value, peak > 0)
    else:
        tl.store(result + start + own, value, own < count)
