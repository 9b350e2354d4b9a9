"""Deterministic vision training on Intel GPUs. Importing this loads neither torch nor Triton."""

from __future__ import annotations

import contextlib as _contextlib
import typing as _typing

if _typing.TYPE_CHECKING:
    from collections.abc import Iterator

    from ._core.patch import Status
    from ._core.settings import Names

__all__ = ["disable", "enable", "enabled", "status"]

# Each function imports the engine itself: an error at this module's top level would break
# `import torch`, where _autoload() could not catch it.


def enable(
    *,
    devices: Names | None = None,
    skip: Names | None = None,
    route: str | None = None,
    portable: bool | None = None,
) -> None:
    """Turn the patches on, replacing any earlier settings.

    An argument left out takes its environment variable's value, or else its default.

    Args:
        devices: whose tensors to act on: "xpu" (the default), "cuda", "cpu".
        skip: names of patches to leave out, as `status()` lists them.
        route: "auto" (the default), "triton", "torch" or "torchvision".
        portable: whether to give the same bits on any device and in any batch. It is off by
            default, and covers every device.

    Raises:
        ValueError: a value is unknown. Nothing has changed.
        RuntimeError: a patch failed. It is rolled back, and the others stay on. Or this torch
            cannot have the portable mode.
    """
    from ._core import settings
    from ._engine import ledger

    ledger.enable(settings.read(devices, skip, route, portable, patch_names=ledger.PATCH_NAMES))


def disable() -> None:
    """Undo every patch."""
    from ._engine import ledger

    ledger.disable()


@_contextlib.contextmanager
def enabled(
    *,
    devices: Names | None = None,
    skip: Names | None = None,
    route: str | None = None,
    portable: bool | None = None,
) -> Iterator[None]:
    """`enable()` for one block, after which the earlier settings return. Blocks may nest."""
    from ._engine import ledger

    with ledger.restoring_settings():
        enable(devices=devices, skip=skip, route=route, portable=portable)
        yield


def status() -> list[Status]:
    """One record for each patch, with its `.name`, `.state` and `.reason`."""
    from ._engine import ledger

    return ledger.status()


def _autoload() -> None:
    """The `torch.backends` entry point. It runs inside `import torch`, so it never raises."""
    try:
        from ._engine import ledger

        ledger.activate_from_environment()
    except Exception as error:
        from ._core.log import warn_once

        warn_once(f"could not start, and stays off: {error!r}")
