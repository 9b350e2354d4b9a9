"""The settings, versions and devices of a run: what changes its bits though its data do not."""

from __future__ import annotations

import contextlib
import importlib.metadata
import platform
import sys

import torch

from .._engine import ledger
from . import _torch_private


def determinism() -> tuple[str, bool]:
    """Torch's mode at this moment, and whether cuDNN picks its kernels by timing them."""
    mode = "off"
    if torch.are_deterministic_algorithms_enabled():
        mode = "warn_only" if torch.is_deterministic_algorithms_warn_only_enabled() else "on"
    return mode, _torch_private.cudnn_benchmarks()


def describe() -> dict[str, str]:
    found = {
        "Python": platform.python_version(),
        "system": f"{platform.system()} {platform.machine()}",
        "CPU instructions": torch.backends.cpu.get_cpu_capability(),
        "CPU threads": str(torch.get_num_threads()),
    }
    for name in ("torch", "torchvision", "triton", "numpy"):
        if version := getattr(sys.modules.get(name), "__version__", None):
            found[name] = str(version)
    with contextlib.suppress(importlib.metadata.PackageNotFoundError):
        found["xpu-compile-enable"] = importlib.metadata.version("xpu-compile-enable")
    if settings := ledger.settings_in_force():
        found["selected devices"] = ",".join(sorted(settings.devices))
        found["route"] = settings.route
        if settings.skip:
            found["skipped patches"] = ",".join(sorted(settings.skip))
    for name, gpu in ("xpu", torch.xpu), ("cuda", torch.cuda):
        if gpu.is_initialized():
            found[f"{name} device"] = gpu.get_device_name()
    if torch.xpu.is_initialized():
        found["xpu driver"] = str(torch.xpu.get_device_properties(0).driver_version)
    if torch.cuda.is_initialized():
        found["cuDNN"] = str(torch.backends.cudnn.version())
    return found
