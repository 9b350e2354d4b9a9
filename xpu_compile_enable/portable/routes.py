"""Which form of a primitive the portable mode asks for. Both have the same bits."""

from __future__ import annotations

from torch import Tensor

from ..runtime.routes import is_interpreting

chosen = "torch"  # that of the settings, while the mode is on


def route_for(tensor: Tensor) -> str:
    """The mode covers the CPU too, where a GPU's route does not apply."""
    is_served = tensor.is_cuda or tensor.is_xpu or (chosen == "triton" and is_interpreting())
    return chosen if is_served else "torch"
