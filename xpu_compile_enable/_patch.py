"""What a patch is: its record, its states and its range of torch versions."""

from __future__ import annotations

import re
from types import ModuleType
from typing import TYPE_CHECKING, Callable, Literal, NamedTuple

if TYPE_CHECKING:
    from ._settings import Settings
    from ._undo import Undo

State = Literal["pending", "active", "not-needed", "unsupported", "disabled", "failed", "displaced"]
Minor = tuple[int, int]

OLDEST_SUPPORTED: Minor = (2, 4)
NEWEST_TESTED: Minor = (2, 16)


class Status(NamedTuple):
    name: str
    state: State
    reason: str


class StepAside(Exception):
    """A probe's verdict that its patch stays out. The message is the reason."""

    state: State


class NotNeeded(StepAside):
    state = "not-needed"


class Unsupported(StepAside):
    state = "unsupported"


class Disabled(StepAside):
    state = "disabled"


class Patch(NamedTuple):
    name: str
    why: str
    module: str  # the patch waits for this import; `probe` and `apply` are handed the module
    probe: Callable[[ModuleType, Settings], None]  # raises StepAside to stay out
    apply: Callable[[ModuleType, Settings, Undo], None]
    upstream: str
    remove_when: str
    since: Minor = OLDEST_SUPPORTED
    # The first torch whose every build has the fix. Nightlies of the release that brought a fix
    # may lack it, so this is one release later, and the probe decides in between.
    before: Minor | None = None

    def require_version(self, torch_version: str) -> None:
        """Raise StepAside outside the patch's range."""
        minor = minor_of(torch_version)
        if minor < self.since:
            raise Unsupported(f"needs torch {dotted(self.since)} or later, not {torch_version}")
        if self.before and minor >= self.before:
            raise NotNeeded(f"torch {torch_version} has the fix")


def minor_of(version: str) -> Minor:
    """(2, 5) for "2.5.1+xpu" and for "2.5.0a0+git1234", which a specifier would put before 2.5."""
    # Not `packaging`: importing it would take a fifth of the time that we may add to torch's.
    numbers = re.match(r"(\d+)\.(\d+)", version)
    if not numbers:
        raise Unsupported(f"cannot read the version {version!r}")
    return int(numbers[1]), int(numbers[2])


def dotted(minor: Minor) -> str:
    return f"{minor[0]}.{minor[1]}"


def require_xpu(settings: Settings) -> None:
    if "xpu" not in settings.devices:
        raise Disabled("xpu is not among the selected devices")


def require_names(module: ModuleType, *names: str) -> None:
    for name in names:
        if not hasattr(module, name):
            raise Unsupported(f"{module.__name__} has no {name}")
