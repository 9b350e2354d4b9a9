"""Chooses between the Triton kernels and plain tensor operations."""

from __future__ import annotations

import functools
import importlib
import os
import threading
from typing import Any, Callable

import torch
from torch import Tensor

from .._log import warn_once

_lock = threading.Lock()
_checked: set[tuple[str, torch.device]] = set()
_fallbacks: dict[torch.device, str] = {}  # why Triton is not used there


def run(route: str, primitive: str, first: Tensor, *args: Any) -> Any:
    """Call "module.function", which `plain/` and `kernels/` both have, on the route's side."""
    if route == "triton":
        return _run_forced(primitive, first, *args)
    device = first.device
    checked = (primitive, device) in _checked
    if route != "torch" and device not in _fallbacks and (checked or _compiles_for(device)):
        try:
            if not checked:
                _check(primitive, device)
            return _run_triton(primitive, first, *args)
        except torch.cuda.OutOfMemoryError:  # every device raises this class
            raise
        except Exception as error:  # Triton fails in many ways, from import to launch
            _fallbacks[device] = f"{type(error).__name__}: {_last_line(error)}"
            warn_once(describe_fallbacks(), topic="Triton")
    return _find("plain", primitive)(first, *args)


def describe_fallbacks() -> str:
    return "; ".join(
        f'on {device}, the slower route "torch" stands in for Triton ({reason})'
        for device, reason in _fallbacks.items()
    )


def _interpreting() -> bool:
    return os.environ.get("TRITON_INTERPRET") == "1"


def _compiles_for(device: torch.device) -> bool:
    return device.type != "cpu" and not _interpreting()


def _run_forced(primitive: str, first: Tensor, *args: Any) -> Any:
    advice = 'route="auto" or "torch" needs no Triton'
    if first.is_cpu and not _interpreting():
        raise RuntimeError(f'route="triton" runs on the CPU only with TRITON_INTERPRET=1; {advice}')
    try:
        return _run_triton(primitive, first, *args)
    except torch.cuda.OutOfMemoryError:
        raise
    except Exception as error:
        reason = _last_line(error)
        raise RuntimeError(
            f'route="triton" failed on {first.device}: {reason}; {advice}'
        ) from error


def _run_triton(primitive: str, first: Tensor, *args: Any) -> Any:
    launch, index = _find("kernels", primitive), first.get_device()
    backend = torch.cuda if first.is_cuda else torch.xpu
    if first.is_cpu or backend.current_device() == index:
        return launch(first, *args)
    with backend.device(index):  # Triton launches on the current device, wherever its tensors are
        return launch(first, *args)


def _check(primitive: str, device: torch.device) -> None:
    """Raise unless Triton builds this primitive and agrees with the plain route on an example."""
    from .examples import EXAMPLES

    with _lock:
        for _ in range(2):  # a kernel's later launches take a shorter way than its first
            ours = _run_triton(primitive, *EXAMPLES[primitive](device))
        # The reference runs on the CPU, which spares the device a dozen kernels' first launch.
        reference = _find("plain", primitive)(*EXAMPLES[primitive](torch.device("cpu")))
        pairs = zip(ours, reference) if isinstance(ours, tuple) else [(ours, reference)]
        if not all(
            torch.allclose(a.cpu().float(), b.float(), rtol=1e-4, atol=1e-4) for a, b in pairs
        ):
            raise ArithmeticError(f"{primitive} disagrees with the plain route")
        _checked.add((primitive, device))


@functools.cache
def _find(side: str, primitive: str) -> Callable[..., Any]:
    module, function = primitive.split(".")
    return getattr(importlib.import_module(f"{__package__}.{side}.{module}"), function)


def _last_line(error: Exception) -> str:
    """Triton's errors quote whole kernels, and end with the cause."""
    return str(error).strip().rpartition("\n")[2][:200]
