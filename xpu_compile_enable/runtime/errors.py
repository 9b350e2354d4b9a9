"""Tells a kernel that cannot be built from a device that is short of memory."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator

# XPU often raises a plain RuntimeError, with one of its runtime's codes.
_NO_MEMORY = re.compile(r"(?i:out of memory)|OUT_OF_(RESOURCES|DEVICE_MEMORY|HOST_MEMORY)")


class CannotBuild(RuntimeError):
    """Triton, or something that it needs, is missing or rejects a kernel."""


@contextlib.contextmanager
def building() -> Iterator[None]:
    """Triton fails in many ways, from import to loading. Here they all become CannotBuild."""
    try:
        yield
    except Exception as error:
        if isinstance(error, MemoryError) or _NO_MEMORY.search(str(error)):
            raise  # or the route, and so the bits, would depend on how much memory is free
        cause = str(error).strip().rpartition("\n")[2][:200]  # earlier lines quote the kernel
        raise CannotBuild(f"{type(error).__name__}: {cause}") from error
