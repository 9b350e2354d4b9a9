"""The memory statistics of `torch.xpu` and `torch.accelerator`.

They count the bytes that live tensors hold. Nothing is cached, so "reserved" equals "allocated".
"""

from typing import Any

import torch

TOTAL_MEMORY = 16 * 2**30

_AMOUNTS = ("current", "peak", "allocated", "freed")
_KINDS = ("allocated_bytes", "reserved_bytes", "active_bytes", "requested_bytes")


def _statistics(device: int) -> dict[str, Any]:
    usage = torch.ops._simulated_xpu.memory_usage()
    return {kind: {"all": dict(zip(_AMOUNTS, usage))} for kind in _KINDS}


def _free_and_total(device: int) -> tuple[int, int]:
    return max(TOTAL_MEMORY - torch.ops._simulated_xpu.memory_usage()[0], 0), TOTAL_MEMORY


def _reset_peak(device: int) -> None:
    torch.ops._simulated_xpu.reset_peak_memory()


def _reset_totals(device: int) -> None:
    torch.ops._simulated_xpu.reset_memory_totals()


def install() -> None:
    vars(torch._C).update(
        _xpu_memoryStats=_statistics,
        _xpu_getMemoryInfo=_free_and_total,
        _xpu_resetPeakMemoryStats=_reset_peak,
        _xpu_resetAccumulatedMemoryStats=_reset_totals,
        _xpu_emptyCache=lambda: None,
        _accelerator_isAllocatorInitialized=lambda: True,
        _accelerator_getDeviceStats=_statistics,
        _accelerator_getMemoryInfo=_free_and_total,
        _accelerator_resetPeakStats=_reset_peak,
        _accelerator_resetAccumulatedStats=_reset_totals,
        _accelerator_emptyCache=lambda: None,
        _accelerator_emptyHostCache=lambda: None,
    )
