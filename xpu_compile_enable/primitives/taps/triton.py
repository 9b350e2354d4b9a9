"""Each lane adds the taps of one element."""

from __future__ import annotations

import torch
import triton.language as tl
from torch import Tensor

from ...runtime.ieee import loaded, product
from ...runtime.launching import Kernel
from ...runtime.memory import unfilled
from ...runtime.tuning import Tuning, blocks

_TUNING = Tuning(nvidia=dict(BLOCK=512, num_warps=4), intel=dict(BLOCK=128, num_warps=8))


def along(lines: Tensor, starts: Tensor, inputs: Tensor, weights: Tensor) -> Tensor:
    (outer, length, inner), settings = lines.shape, _TUNING.on(lines.device)
    result = unfilled((outer, len(starts) - 1, inner), torch.float32, lines.device)
    add_taps(
        (blocks(result.numel(), settings["BLOCK"]), 1), lines, starts, inputs, weights, result,
        0, result.numel(), length, len(starts) - 1, inner, **settings,
    )  # fmt: skip
    return result


# fmt: off
@Kernel
def add_taps(
    lines: tl.tensor, starts: tl.tensor, inputs: tl.tensor, weights: tl.tensor, result: tl.tensor,
    zero: int, count: int, length: int, outputs: int, inner: int, BLOCK: tl.constexpr,
) -> None:
    spot = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    output, line = spot // inner % outputs, spot // inner // outputs * length * inner + spot % inner
    start = tl.load(starts + output, spot < count, 0).to(tl.int32)
    taps = tl.load(starts + output + 1, spot < count, 0).to(tl.int32) - start
    total = tl.zeros((BLOCK,), tl.float32)
    for tap in range(tl.max(taps)):
        weight = tl.load(weights + start + tap, tap < taps, 0)
        pixel = tl.load(inputs + start + tap, tap < taps, 0).to(tl.int32)
        total += product(loaded(lines + line + pixel * inner, weight != 0), weight, zero)
    tl.store(result + spot, total, spot < count)
# fmt: on
