"""Times a few of the catalog's benchmarks beside stock, as a script meets them."""

from __future__ import annotations

import time
from collections.abc import Iterator
from typing import Any, Callable

import torch

import xpu_compile_enable as xce

from ...ops.catalog import FAMILIES
from ...ops.samples import Sample
from ..errors import first_line

_NAMES = (
    "roi_align mask_head",
    "grid_sample attention",
    "interpolate bicubic",
    "gather of queries",
    "attention",
)
_ALSO_IN_BFLOAT16 = {"attention"}  # on XPU, its two types take different routes
_CALLS = 20


def measure(device: torch.device) -> Iterator[dict[str, Any]]:
    samples = {sample.name: sample for f in FAMILIES for sample in f.module.BENCHMARKS}
    for name in _NAMES:
        yield {"name": name, **_times_or_error(samples[name], device, torch.float32)}
        if name in _ALSO_IN_BFLOAT16:
            times = _times_or_error(samples[name], device, torch.bfloat16)
            yield {"name": f"{name}, bfloat16", **times}


def _times_or_error(sample: Sample, device: torch.device, dtype: torch.dtype) -> dict[str, Any]:
    try:
        return _stock_and_ours(sample, device, dtype)
    except Exception as error:  # the checks decide the verdict, and this is only information
        return {"error": first_line(error)}


def _stock_and_ours(sample: Sample, device: torch.device, dtype: torch.dtype) -> dict[str, float]:
    inputs = sample.placed(device, dtype)
    leaves = [tensor for tensor in inputs if tensor.requires_grad]

    def both_passes() -> None:
        output = sample.function(*inputs)
        torch.autograd.grad(output, leaves, output.detach())

    xce.disable()
    torch.use_deterministic_algorithms(False)
    stock = _mean_ms(both_passes, device)
    xce.enable(devices=device.type)
    torch.use_deterministic_algorithms(True)
    return {"stock_ms": stock, "plugin_ms": _mean_ms(both_passes, device)}


def _mean_ms(function: Callable[[], None], device: torch.device) -> float:
    for calls in (3, _CALLS):  # the first few compile
        start = time.perf_counter()
        for _ in range(calls):
            function()
        getattr(torch, device.type).synchronize(device)
    return round(1000 * (time.perf_counter() - start) / _CALLS, 3)
