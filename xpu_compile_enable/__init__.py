"""Deterministic vision training on Intel GPUs. Importing this loads neither torch nor Triton."""

from __future__ import annotations

import contextlib as _contextlib
import typing as _typing

if _typing.TYPE_CHECKING:
    from collections.abc import Iterator

    from ._patch import Status
    from ._settings import Names

__all__ = ["disable", "enable", "enabled", "status"]

# Each function imports the engine itself: an error at this module's top level would break
# `import torch`, where _autoload() could not catch it.


def enable(
    *, devices: Names | None = None, skip: Names | None = None, route: str | None = None
) -> None:
    """Turn the patches on, replacing any earlier settings.

    An argument left out takes its environment variable's value, or else its default.

    Args:
        devices: whose tensors to act on: "xpu" (the default), "cuda", "cpu".
        skip: names of patches to leave out, as `status()` lists them.
        route: "auto" (the default), "triton", "torch" or "torchvision".

    Raises:
        ValueError: a value is unknown. Nothing has changed.
        RuntimeError: a patch failed. It is rolled back, and the others stay on.
    """
    from . import _engine, _settings

    _engine.enable(_settings.read(devices, skip, route, patch_names=_engine.PATCH_NAMES))


def disable() -> None:
    """Undo every patch."""
    from . import _engine

    _engine.disable()


@_contextlib.contextmanager
def enabled(
    *, devices: Names | None = None, skip: Names | None = None, route: str | None = None
) -> Iterator[None]:
    """`enable()` for one block, after which the earlier settings return. Blocks may nest."""
    from . import _engine

    with _engine.restoring_settings():
        enable(devices=devices, skip=skip, route=route)
        yield


def status() -> list[Status]:
    """One record for each patch, with its `.name`, `.state` and `.reason`."""
    from . import _engine

    return _engine.status()


def _autoload() -> None:
    """The `torch.backends` entry point. It runs inside `import torch`, so it never raises."""
    try:
        from . import _engine

        _engine.activate_from_environment()
    except Exception as error:
        from ._log import warn_once

        warn_once(f"could not start, and stays off: {error!r}")
