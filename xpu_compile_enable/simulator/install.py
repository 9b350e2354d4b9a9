"""Check that the simulated XPU can load in this process, then put its parts in place."""

import atexit
import functools
import sys
import time

import torch

from . import compiler_stand_ins, kernels, ranks, torch_xpu
from .build import build_library


@functools.cache
def install() -> None:
    _check_process()
    torch.ops.load_library(str(build_library()))
    _join_autograd()
    torch.ops._simulated_xpu.become_the_accelerator()
    kernels.install()
    torch_xpu.install()
    compiler_stand_ins.install()
    ranks.install()


def _check_process() -> None:
    if sys.platform != "linux":
        raise RuntimeError(f"The simulated XPU runs only on Linux, not on {sys.platform}.")
    if torch.cuda.is_initialized():
        raise RuntimeError(
            "The simulated XPU cannot load beside a real GPU, and this process is using CUDA. "
            "Call simulate_xpu() in a process of its own."
        )
    if torch.xpu.is_initialized() or torch.xpu.is_available():
        raise RuntimeError(
            "The simulated XPU cannot load beside a real GPU, and this machine has a real XPU. "
            "Use that one: leave out simulate_xpu()."
        )
    if torch.xpu._is_compiled():
        raise RuntimeError(
            f"torch {torch.__version__} has Intel's own XPU backend, which the simulated XPU "
            "cannot replace. Check the GPU's driver, or simulate on a CPU or CUDA build of torch."
        )


def _join_autograd() -> None:
    """Have autograd start a thread for the device. Only the first backward() counts devices."""
    torch.ops._simulated_xpu.register_device_guard()
    with torch.inference_mode(False), torch.enable_grad():
        torch.zeros((), device="cpu", requires_grad=True).backward()
    if not torch.ops._simulated_xpu.device_was_counted():
        raise RuntimeError(
            "Call simulate_xpu() before the process's first backward(): "
            "autograd has already counted the devices, and cannot take another."
        )
    # The device's thread frees a Python object just after each backward() returns. If Python is
    # shutting down by then, the process aborts, and torch offers no way to wait for the thread.
    atexit.register(time.sleep, 0.1)
