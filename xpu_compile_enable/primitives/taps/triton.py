"""Each lane adds the taps of one element."""

from __future__ import annotations

import torch
import triton.language as tl
from torch import Tensor

from ...runtime.ieee import as_float, loaded, product
from ...runtime.lanes import by_axis
from ...runtime.launching import Kernel
from ...runtime.memory import unfilled
from ...runtime.tuning import Tuning, blocks
from ..axes.rules import Axis, most_readers
from ..axes.triton_table import outputs_up_to

_TUNING = Tuning(nvidia=dict(BLOCK=512, num_warps=4), intel=dict(BLOCK=128, num_warps=8))


def along(lines: Tensor, starts: Tensor, inputs: Tensor, weights: Tensor) -> Tensor:
    (outer, length, inner), settings = lines.shape, _TUNING.on(lines.device)
    result = unfilled((outer, len(starts) - 1, inner), torch.float32, lines.device)
    add_taps(
        (blocks(result.numel(), settings["BLOCK"]), 1), lines, starts, inputs, weights, result,
        0, result.numel(), length, len(starts) - 1, inner, **settings,
    )  # fmt: skip
    return result


def linearly(lines: Tensor, axis: Axis, is_turned: bool) -> Tensor:
    count, width = (axis.inputs, most_readers(axis)) if is_turned else (axis.outputs, 2)
    starts, inputs = (unfilled([n], torch.int64, lines.device) for n in (count + 1, count * width))
    weights = unfilled([count * width], torch.float32, lines.device)
    settings = _TUNING.on(lines.device)
    write_linear_taps(
        (blocks(count * width + 1, settings["BLOCK"]), 1), starts, inputs, weights, count, width,
        axis.inputs, axis.outputs, axis.origin, axis.step, axis.bits, IS_TURNED=is_turned,
        **settings,
    )  # fmt: skip
    return along(lines, starts, inputs, weights)


# fmt: off
@Kernel
def write_linear_taps(
    starts: tl.tensor, others: tl.tensor, weights: tl.tensor,
    count: int, width: int, inputs: int, outputs: int, origin: tl.int64, step: tl.int64, bits: int,
    IS_TURNED: tl.constexpr, BLOCK: tl.constexpr,
) -> None:
    """Each output, or if turned each input, gets `width` taps. Those that it lacks weigh zero."""
    entry = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    output, turn = entry // width, entry % width
    origin, step, last = origin.to(tl.int64), step.to(tl.int64), tl.cast(inputs - 1, tl.int64)
    if IS_TURNED:
        pixel = tl.minimum(output, last)
        first = outputs_up_to((pixel - 1) << bits, origin, step, outputs)
        output = tl.where(pixel > 0, first, 0) + turn
    place = tl.minimum(tl.maximum(origin + tl.minimum(output, outputs) * step, 0), last << bits)
    if not IS_TURNED:
        pixel = (place >> bits) + turn
    distance = (place - (pixel << bits)).to(tl.float32) * as_float((127 - bits) << 23)
    weight = tl.where(output < outputs, tl.maximum(1.0 - tl.abs(distance), 0.0), 0.0)
    tl.store(starts + entry, entry * width, entry <= count)
    tl.store(others + entry, output if IS_TURNED else pixel, entry < count * width)
    tl.store(weights + entry, weight, entry < count * width)


@Kernel
def add_taps(
    lines: tl.tensor, starts: tl.tensor, inputs: tl.tensor, weights: tl.tensor, result: tl.tensor,
    zero: int, count: int, length: int, outputs: int, inner: int, BLOCK: tl.constexpr,
) -> None:
    spot = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    outer, output, line = by_axis(spot, outputs, inner)
    line += outer * length * inner
    start = tl.load(starts + output, spot < count, 0).to(tl.int32)
    taps = tl.load(starts + output + 1, spot < count, 0).to(tl.int32) - start
    total = tl.zeros((BLOCK,), tl.float32)
    for tap in range(tl.max(taps)):
        weight = tl.load(weights + start + tap, tap < taps, 0)
        pixel = tl.load(inputs + start + tap, tap < taps, 0).to(tl.int32)
        total += product(loaded(lines + line + pixel * inner, weight != 0), weight, zero)
    tl.store(result + spot, total, spot < count)
# fmt: on
