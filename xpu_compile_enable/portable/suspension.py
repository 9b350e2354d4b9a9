"""Lets one thread use the stock kernels for a while, though the portable mode is on."""

from __future__ import annotations

import threading


class _Here(threading.local):
    suspensions = 0


here = _Here()


class suspended:
    """A context manager, within which every operator runs on its stock kernel."""

    def __enter__(self) -> None:
        here.suspensions += 1

    def __exit__(self, *_: object) -> None:
        here.suspensions -= 1
