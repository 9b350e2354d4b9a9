"""Launch settings. They are fixed, since a choice made by timing could change a result's bits."""

from __future__ import annotations

import torch

# Intel GPUs have fewer registers for each lane than NVIDIA's, so a warp gets 16 lanes, not 32.
INTEL_LANES = 16
FEW_CHANNELS = 16


class Tuning:
    """A kernel's block sizes and warps.

    The settings for NVIDIA are tuned on an H100. Those for Intel are chosen so that ocloc reports
    no register spills, and are not tuned for speed.
    """

    def __init__(self, *, nvidia: dict[str, int], intel: dict[str, int]) -> None:
        self.nvidia, self.intel = nvidia, intel

    def on(self, device: torch.device, channels: int | None = None) -> dict[str, int]:
        """The device's settings. Few channels get a narrower block, so that no lanes are idle."""
        settings = self.intel if device.type == "xpu" else self.nvidia
        if channels is not None and channels <= FEW_CHANNELS < settings["CHANNELS"]:
            return {**settings, "CHANNELS": FEW_CHANNELS}
        return settings


def channel_class(channels: int) -> int:
    """A small count of channels for which Triton compiles the same kernels as for `channels`."""
    if channels <= FEW_CHANNELS:
        return channels if channels in (1, FEW_CHANNELS) else 3
    return 35 if channels % 16 else 48  # Triton specialises on a 1, and on multiples of 16


def blocks(length: int, block: int) -> int:
    """triton.cdiv, which is slow to call from Python."""
    return -(-length // block)
