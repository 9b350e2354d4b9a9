"""Opens the device that `verify` was asked for, or else the best one that there is."""

from __future__ import annotations

import os
from typing import Callable

import torch

from ...testing import simulate_xpu
from ..errors import CannotStart, first_line

SIMULATED = "the simulated XPU"


def open_device(name: str | None, show: Callable[..., None]) -> tuple[torch.device, str]:
    """The device, and the words that say what it is."""
    try:
        return _open(name or "xpu", show)
    except CannotStart as error:
        if name:
            raise
        if "xpu" in torch.__version__:  # this user has an Intel GPU in mind
            raise CannotStart(
                f"torch {torch.__version__} finds no Intel GPU. Check the GPU's driver, or give "
                "`--device cpu`."
            ) from None
        show(f"{first_line(error)}\nSo this checks the CPU, and says nothing about an Intel GPU.")
        return _open("cpu", show)


def _open(name: str, show: Callable[..., None]) -> tuple[torch.device, str]:
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")  # CUDA's condition for determinism
    try:
        device = torch.device(name)
        if device.type == "cpu":
            return device, "the CPU"
        backend = getattr(torch, device.type)
        if name == "xpu" and not backend.is_available():
            show("No Intel GPU found. Loading the simulated XPU, which is compiled on first use.")
            simulate_xpu()
    except RuntimeError as error:
        raise CannotStart(error) from None
    if (device.index or 0) >= backend.device_count():
        raise CannotStart(f"torch {torch.__version__} finds no device {name}")
    model = backend.get_device_name(device)
    return device, SIMULATED if model == "Simulated XPU" else f"{name} ({model})"
