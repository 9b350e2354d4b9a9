"""The stream's uniform numbers, from one kernel."""

from __future__ import annotations

import triton
import triton.language as tl
from torch import Tensor

from ..runtime.launching import Kernel
from ..runtime.tuning import Tuning, blocks
from . import stream

_TUNING = Tuning(nvidia=dict(BLOCK=1024, num_warps=4), intel=dict(BLOCK=128, num_warps=8))


def fill(result: Tensor, key: int, places: stream.Places) -> Tensor:
    first = key + (places.first + 1) * stream.STEP
    wide = first, *[pitch * stream.STEP for pitch in places.pitches]
    halves = [(n >> shift) % 2**32 - 2**31 for n in wide for shift in (32, 0)]
    settings, (_, rows, columns) = _TUNING.on(result.device), result.shape
    draw_uniform(
        (blocks(result.numel(), settings["BLOCK"]), 1), result, result.numel(), rows, columns,
        *halves, STEP=stream.STEP, FIRST=stream.FIRST, SECOND=stream.SECOND, **settings,
    )  # fmt: skip
    return result


@triton.jit
def _joined(high: tl.tensor, low: tl.tensor) -> tl.tensor:
    """A kernel is compiled for its numbers' widths. So a wide one comes in two signed halves."""
    return ((tl.cast(high, tl.int64) + 2**31) << 32) + (tl.cast(low, tl.int64) + 2**31)


@triton.jit
def _mixed(state: tl.tensor, SHIFT: tl.constexpr) -> tl.tensor:
    return state ^ ((state >> SHIFT) & (2 ** (64 - SHIFT) - 1))


# fmt: off
@Kernel
def draw_uniform(
    result: tl.tensor, count: int, rows: int, columns: int,
    first_high: int, first_low: int, plane_high: int, plane_low: int, row_high: int, row_low: int,
    STEP: tl.constexpr, FIRST: tl.constexpr, SECOND: tl.constexpr, BLOCK: tl.constexpr,
) -> None:
    """The wide numbers are the first element's state, and how it moves with a plane and a row."""
    spot = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    state = _joined(first_high, first_low) + (spot % columns).to(tl.int64) * STEP
    state += (spot // columns % rows).to(tl.int64) * _joined(row_high, row_low)
    state += (spot // columns // rows).to(tl.int64) * _joined(plane_high, plane_low)
    words = _mixed(_mixed(_mixed(state, 30) * FIRST, 27) * SECOND, 31)
    leading = (words >> 40).to(tl.int32) & 0xFFFFFF
    tl.store(result + spot, leading.to(tl.float32) * 2.0**-24, spot < count)
# fmt: on
