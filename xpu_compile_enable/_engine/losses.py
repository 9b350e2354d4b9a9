"""Words the warning about lost patches: those that a present device needs and does not have."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Sequence

from .._core.patch import Status

LOST = ("unsupported", "failed", "displaced")


def any_is_present(devices: Iterable[str]) -> bool:
    """Counting devices may start a driver, so ask only once a patch is known to be lost."""
    backends = (getattr(sys.modules["torch"], device, None) for device in devices)
    return any(backend and backend.device_count() > 0 for backend in backends)


def describe(lost: Sequence[Status]) -> str:
    names_by_reason: dict[str, list[str]] = {}
    for patch in lost:
        names_by_reason.setdefault(patch.reason, []).append(patch.name)
    groups = [f"{', '.join(names)} ({reason})" for reason, names in names_by_reason.items()]
    message = (
        f"these patches are lost: {'; '.join(groups)}. What they cover may now raise, or vary "
        "from run to run without an error."
    )
    if any(patch.state == "unsupported" for patch in lost):
        message += " Upgrade xpu-compile-enable, or use a torch that it was tested with."
    return message
