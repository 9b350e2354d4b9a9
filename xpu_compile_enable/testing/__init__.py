"""Test XPU code on a machine that has no Intel GPU."""

import threading

__all__ = ["simulate_xpu"]

_lock = threading.Lock()


def simulate_xpu() -> None:
    """Give this process one simulated device, ``xpu:0``, for the rest of its life.

    Its tensors are real ``xpu`` tensors, computed by the CPU kernels. Operators are missing, raise
    under determinism or vary from call to call where Intel's do in the installed version of torch.

    Call it before the first ``backward()``; further calls do nothing. The first call for each build
    of torch compiles a small library with the system's C++ compiler.

    Raises:
        RuntimeError: The simulator cannot be built or loaded here. The message says why.
    """
    from .._engine import ledger
    from ._install import install

    with _lock:
        install()
    ledger.arm()  # if determinism is on already, the operators have a new device to serve
