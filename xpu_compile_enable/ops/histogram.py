"""histc and weighted bincount. On XPU, histogram and histogramdd run on the CPU."""

from __future__ import annotations

import math

import torch
from torch import Tensor

from ..primitives import scatter
from ..runtime.tensors import FLOATS, INTEGERS, working_dtype
from .call import Call
from .samples import Sample, integers, uniform


def histc(call: Call, input: Tensor, bins: int, low: float, high: float) -> Tensor:
    integers = input.dtype in INTEGERS and not input.is_cpu  # the CPU's histc refuses integers
    if bins < 1 or not (integers or input.dtype in FLOATS):
        return NotImplemented
    values = input.flatten().to(torch.int64 if integers else working_dtype(input))
    if integers:
        low, high = int(low), int(high)
    if low == high and len(values):
        low, high = torch.stack(values.aminmax()).tolist()
    if low == high:
        low, high = low - 1, high + 1
    if not (math.isfinite(low) and math.isfinite(high)):
        raise RuntimeError(f"torch.histc: range of [{low}, {high}] is not finite")
    if low > high:
        raise RuntimeError("torch.histc: max must be larger than min")
    if not integers and not _is_representable(low, high, bins, values.dtype):
        return NotImplemented
    # The edges are tensors, because some devices divide by a Python number through its reciprocal.
    start, end = (values.new_full((), edge) for edge in (low, high))
    bin = ((values - start) * bins).div(end - start, rounding_mode="floor" if integers else None)
    bin = bin.long().clamp_(max=bins - 1).where((values >= start) & (values <= end), bins)
    return bin.bincount(minlength=bins + 1)[:bins].to(input.dtype, copy=True)


def _is_representable(low: float, high: float, bins: int, dtype: torch.dtype) -> bool:
    """Whether, in this dtype, the edges differ and computing a bin's number cannot overflow."""
    start, end = torch.tensor([low, high], dtype=dtype, device="cpu")
    return bool(start < end and ((end - start) * bins).isfinite())


def bincount(call: Call, input: Tensor, weights: Tensor, minlength: int) -> Tensor:
    fits = input.dim() == 1 and input.dtype in INTEGERS and weights.shape == input.shape
    if not (fits and len(input) and minlength >= 0):
        return NotImplemented
    lowest, highest = torch.stack(input.aminmax()).tolist()
    if lowest < 0:
        return NotImplemented
    weights = weights if weights.dtype == torch.float32 else weights.double()  # as in stock
    totals = weights.new_zeros(max(highest + 1, minlength))
    lines = totals[None, :, None], input.long()[None, :, None], weights[None, :, None]
    scatter.add(*lines, call.route)
    return totals


def _weighted_count(bins: Tensor, weights: Tensor) -> Tensor:
    wide = weights if weights.dtype == torch.float64 else weights.float()  # Arc GPUs lack float64
    return bins.bincount(wide).to(weights.dtype)


def _histograms(points: Tensor, weights: Tensor) -> Tensor:
    dtype, wide = points.dtype, torch.promote_types(points.dtype, torch.float32)
    points, weights = points.to(wide), weights.to(wide)
    edges = points.new_tensor([-1, -0.25, 0.5, 1])
    counts = [
        points[:, 0].histogram(4, range=(-1, 1), weight=weights).hist,
        points[:, 0].histogram(edges, weight=weights).hist,
        torch.histogramdd(points, [2, 2], range=(-1, 1, -1, 1), weight=weights).hist,
        torch.histogramdd(points, [edges, edges], weight=weights).hist,
    ]
    return torch.cat([count.flatten() for count in counts]).to(dtype)


SAMPLES = (
    Sample("histc", lambda x: x.histc(8, -1, 1), lambda: (uniform(300, scale=1.2),)),
    Sample("bincount", _weighted_count, lambda: (integers(9, 300), uniform(300))),
    Sample("histogram", _histograms, lambda: (uniform(90, 2), uniform(90, seed=1)), without="cuda"),
)
BENCHMARKS = ()
