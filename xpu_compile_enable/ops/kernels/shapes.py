"""Launch shapes. They are fixed, since a choice made by timing could change a result's bits."""

from __future__ import annotations

import torch

_FEW_CHANNELS = 16

# Tuned on an NVIDIA H100.
_NVIDIA = {
    "transpose": dict(CHANNELS=32, CELLS=64, num_warps=4),
    "pool_bins": dict(BINS=32, CHANNELS=16, num_warps=1),
    "pool_bins_channels_last": dict(BINS=8, CHANNELS=64, num_warps=2),
    "shield_boxes": dict(BOXES=128, num_warps=4),
    "write_tables": dict(BINS=16, num_warps=1),
    "gather_tiles": dict(TILE_Y=2, TILE_X=8, CHANNELS=128, BOXES=256, UNROLL=4, num_warps=1),
    "gather_winners": dict(TILE_Y=2, TILE_X=8, CHANNELS=32, BOXES=512, UNROLL=4, num_warps=1),
    "gather_piles": dict(CHANNELS=4, BOXES=512, UNROLL=4, ABREAST=32, TILES=128, num_warps=1),
    "apply_table": dict(BLOCK=512, num_warps=4),
    "gather_maxima": dict(TILE_Y=16, TILE_X=32, num_warps=2),
    "taps": dict(SAMPLES=32, CHANNELS=32, num_warps=4),
    "find_starts": dict(LISTS=256, num_warps=8),
    "sum_runs": dict(CHANNELS=32, ENTRIES=32, num_warps=2),
    "sum_lists": dict(LISTS=32, CHANNELS=32, num_warps=4),
}

# Intel GPUs have fewer registers for each lane. With these, and INTEL_LANES in a warp instead of
# 32, ocloc reports no spills. They are not tuned for speed on Intel hardware.
INTEL_LANES = 16
_INTEL = {
    "transpose": dict(CHANNELS=32, CELLS=32, num_warps=16),
    "pool_bins": dict(BINS=16, CHANNELS=8, num_warps=4),
    "pool_bins_channels_last": dict(BINS=4, CHANNELS=16, num_warps=4),
    "shield_boxes": dict(BOXES=64, num_warps=4),
    "write_tables": dict(BINS=8, num_warps=2),
    "gather_tiles": dict(TILE_Y=2, TILE_X=4, CHANNELS=16, BOXES=32, UNROLL=2, num_warps=1),
    "gather_winners": dict(TILE_Y=2, TILE_X=4, CHANNELS=16, BOXES=32, UNROLL=2, num_warps=1),
    "gather_piles": dict(CHANNELS=1, BOXES=64, UNROLL=1, ABREAST=16, TILES=32, num_warps=1),
    "apply_table": dict(BLOCK=256, num_warps=8),
    "gather_maxima": dict(TILE_Y=8, TILE_X=32, num_warps=8),
    "taps": dict(SAMPLES=8, CHANNELS=32, num_warps=8),
    "find_starts": dict(LISTS=256, num_warps=8),
    "sum_runs": dict(CHANNELS=32, ENTRIES=4, num_warps=4),
    "sum_lists": dict(LISTS=16, CHANNELS=16, num_warps=8),
}

BY_DEVICE = {"cuda": _NVIDIA, "xpu": _INTEL, "cpu": _NVIDIA}  # the CPU's is for the interpreter


def shape_of(kernel: str, device: torch.device, channels: int | None = None) -> dict[str, int]:
    """With few channels, the block of them narrows, so that lanes are not left idle."""
    shape = BY_DEVICE[device.type][kernel]
    if channels is not None and channels <= _FEW_CHANNELS < shape["CHANNELS"]:
        return {**shape, "CHANNELS": _FEW_CHANNELS}
    return shape


def blocks(length: int, block: int) -> int:
    """triton.cdiv, which is slow to call from Python."""
    return -(-length // block)
