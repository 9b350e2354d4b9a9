"""Lets one thread use the stock kernels for a while, though the portable mode is on."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterator


class _Here(threading.local):
    suspensions = 0


here = _Here()


class suspended:
    """A context manager, within which every operator runs on its stock kernel."""

    def __enter__(self) -> None:
        here.suspensions += 1

    def __exit__(self, *_: object) -> None:
        here.suspensions -= 1


@contextlib.contextmanager
def resumed() -> Iterator[None]:
    """Within a suspension, run operators as the program does."""
    earlier, here.suspensions = here.suspensions, 0
    try:
        yield
    finally:
        here.suspensions = earlier
