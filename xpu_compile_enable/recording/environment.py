"""The settings, versions and devices of a run: all that can change its bits but its data."""

from __future__ import annotations

import functools
import importlib.metadata
import os
import platform
import sys

import torch

from .._engine import ledger
from . import _torch_private

# A record stores these environment variables, and no others.
_VARIABLES = (
    "CUBLAS_WORKSPACE_CONFIG",
    "MKL_CBWR",
    "NVIDIA_TF32_OVERRIDE",
    "ONEDNN_DEFAULT_FPMATH_MODE",
    "PYTHONHASHSEED",
    "PYTORCH_ENABLE_XPU_FALLBACK",
    "TORCHDYNAMO_DISABLE",
)


def determinism() -> tuple[str, bool]:
    """Torch's mode at this moment, and whether cuDNN picks its kernels by timing them."""
    mode = "off"
    if torch.are_deterministic_algorithms_enabled():
        mode = "warn_only" if torch.is_deterministic_algorithms_warn_only_enabled() else "on"
    return mode, _torch_private.cudnn_benchmarks()


def describe() -> dict[str, str]:
    found = {
        "Python": platform.python_version(),
        "torch": str(torch.__version__),
        "system": f"{platform.system()} {platform.machine()}",
        "CPU instructions": torch.backends.cpu.get_cpu_capability(),
        "CPU threads": str(torch.get_num_threads()),
        "compiled": "yes" if _torch_private.has_compiled() else "no",
        **{name: os.environ[name] for name in _VARIABLES if name in os.environ},
    }
    if version := _installed_version("xpu-compile-enable"):
        found["xpu-compile-enable"] = version
    if settings := ledger.settings_in_force():
        found["selected devices"] = ",".join(sorted(settings.devices))
        found["route"] = settings.route
        if ledger.is_portable():
            found["portable"] = "yes"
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


def notes() -> list[str]:
    """What a report must add to any verdict: two runs can agree by luck without a patch."""
    lost = ledger.lost_patches_message()
    return [f"In xpu-compile-enable, {lost}"] if lost else []


def packages() -> dict[str, str]:
    """The version of each package that has been imported, by the name that it is imported as."""
    names = [name for name in [*sys.modules] if "." not in name and name[:1] != "_"]
    versions = (_version_of(name) for name in names if name != "xpu_compile_enable")
    return dict(sorted(filter(None, versions)))


@functools.cache
def _version_of(name: str) -> tuple[str, str] | None:
    members = getattr(sys.modules.get(name), "__dict__", {})  # `getattr` would wake a lazy module
    file = str(members.get("__file__") or "")
    if not file or (file.startswith(os.path.dirname(os.__file__)) and "-packages" not in file):
        return None  # it is a part of Python
    version = members.get("__version__")
    version = str(version) if isinstance(version, str) else _installed_version(name)
    return (name, version) if version else None


@functools.cache
def _installed_version(distribution: str) -> str | None:
    try:
        return importlib.metadata.version(distribution)
    except importlib.metadata.PackageNotFoundError:
        return None
