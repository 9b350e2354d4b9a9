"""Whether `tl.dot` runs on a GPU's matrix units. Without them, it is slow scalar code."""

from __future__ import annotations

import functools

import torch

from .._core.versions import minor_of
from .errors import CannotBuild, building


def used_by_triton(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    # Arc A-series has such units, but Intel's Triton uses them only with no sub-group below 16.
    sub_groups = torch.xpu.get_device_properties(device).sub_group_sizes
    return min(sub_groups) == 16 and _driver_finds_them(device)


@functools.cache
def _driver_finds_them(device: torch.device) -> bool:
    """Ask Triton's driver. torch's own property is False wherever ocloc is not installed."""
    try:
        with building(), torch.xpu.device(device):
            import triton

            target = triton.runtime.driver.active.get_current_target()
            return bool(target.arch["has_subgroup_matrix_multiply_accumulate"])
    except CannotBuild:
        return True  # no kernel will build either, and that brings the warning about Triton


def twice_the_registers() -> str:
    """The value of Intel's option `grf_mode` that a kernel with products needs."""
    import triton

    return "large" if minor_of(triton.__version__) < (3, 6) else "256"
