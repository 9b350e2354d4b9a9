"""What the benchmarks share: modes, timing, peak memory, and the files of results."""

from __future__ import annotations

import argparse
import collections
import importlib.metadata
import json
import os
import time
from pathlib import Path
from typing import Any, Callable

import torch

import xpu_compile_enable as xce

if torch.__version__ < "2.11":  # later versions are deterministic on CUDA without it
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")

# For each mode: the plugin's route (None turns the plugin off), whether determinism is on, and
# whether torch fills new tensors with NaN under determinism.
MODES = {
    "stock": (None, False, True),
    "ours": ("auto", True, True),
    "ours, no fill": ("auto", True, False),
    "route torch": ("torch", True, True),
    "torch deterministic": (None, True, True),
}
_CALLS, _SECONDS = 40, 0.06  # a measurement ends at whichever of these limits comes first


def set_mode(mode: str, device: str) -> None:
    route, deterministic, fill = MODES[mode]
    if route:
        xce.enable(devices=device, route=route)
    else:
        xce.disable()
    torch.use_deterministic_algorithms(deterministic)
    torch.utils.deterministic.fill_uninitialized_memory = fill


def parser_for(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--device", required=True, choices=["xpu", "cuda", "cpu"])
    parser.add_argument("--json", type=Path, help="write the results here, for tables.py")
    return parser


def wall_ms(function: Callable[[], object], device: str) -> float:
    """The mean time of several calls in a row, including the wait for the device to finish them."""

    def seconds(calls: int) -> float:
        start = time.perf_counter()
        for _ in range(calls):
            function()
        getattr(torch, device).synchronize()
        return (time.perf_counter() - start) / calls

    seconds(1)
    calls = max(min(_CALLS, int(_SECONDS / seconds(1))), 2)
    seconds(calls // 2)  # warms up this thread, autograd's thread and the device
    return 1000 * seconds(calls)


def kernel_ms(function: Callable[[], object], device: str, calls: int = 3) -> dict[str, float]:
    """The time that each kernel keeps the device busy in one call."""
    if device == "cpu":
        return {}
    activity = getattr(torch.profiler.ProfilerActivity, device.upper())
    with torch.profiler.profile(activities=[activity]) as profile:
        for _ in range(calls):
            function()
        getattr(torch, device).synchronize()
    times: dict[str, float] = collections.defaultdict(float)
    for event in profile.events():
        if event.device_type != torch.autograd.DeviceType.CPU:
            times[event.name] += event.device_time / calls / 1000
    return times


def peak_mib(function: Callable[[], object], device: str) -> float:
    """The peak device memory of one call, beyond what was allocated before it."""
    if device == "cpu":
        return 0
    gpu = getattr(torch, device)
    gpu.reset_peak_memory_stats()
    before = gpu.memory_allocated()
    function()
    return (gpu.max_memory_allocated() - before) / 2**20


def save(options: argparse.Namespace, results: dict[str, Any]) -> None:
    if options.json:
        device = str(options.device)
        header = {
            "device": "CPU" if device == "cpu" else getattr(torch, device).get_device_name(),
            **{name: importlib.metadata.version(name) for name in ("torch", "torchvision")},
        }
        rows = ",\n".join(f"  {json.dumps(k)}: {json.dumps(v)}" for k, v in results.items())
        options.json.write_text(f'{json.dumps(header)[:-1]}, "results": {{\n{rows}\n}}}}\n')
