"""What a patch is: its record, its states and its range of torch versions."""

from __future__ import annotations

from collections.abc import Iterable
from types import ModuleType
from typing import TYPE_CHECKING, Callable, Literal, NamedTuple

from .versions import OLDEST_SUPPORTED, Minor, dotted, minor_of

if TYPE_CHECKING:
    from .settings import Settings
    from .undo import Undo

State = Literal["pending", "active", "not-needed", "unsupported", "disabled", "failed", "displaced"]


class Status(NamedTuple):
    name: str
    state: State
    reason: str


class StepAside(Exception):
    """Raised by a probe whose patch must not be applied. The message is the reason."""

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
    faulty_since: Minor = OLDEST_SUPPORTED  # the first torch that may have the fault
    # The first torch whose every build has the fix. Nightlies of the release that brought a fix
    # may lack it, so this is one release later, and the probe decides in between.
    before: Minor | None = None
    # Makes the changes that wait until determinism is first turned on. This is called "arming".
    # It runs again whenever a device may have appeared, and must then add only what is new.
    arm: Callable[[Settings, Undo], None] | None = None
    arms_at_once: bool = False  # without waiting for determinism
    # Given the selected devices, returns the ones that need this patch. By default, all of them.
    serves: Callable[[frozenset[str]], Iterable[str]] = frozenset

    def require_version(self, torch_version: str) -> None:
        """Raise StepAside outside the patch's range."""
        try:
            minor = minor_of(torch_version)
        except ValueError as error:
            raise Unsupported(error) from None
        if minor < self.since:
            raise Unsupported(f"needs torch {dotted(self.since)} or later, not {torch_version}")
        if minor < self.faulty_since:
            raise NotNeeded(f"the fault came with torch {dotted(self.faulty_since)}")
        if self.before and minor >= self.before:
            raise NotNeeded(f"torch {torch_version} has the fix")


def only_xpu(selected: frozenset[str]) -> frozenset[str]:
    return selected & {"xpu"}


def require_xpu(settings: Settings) -> None:
    if "xpu" not in settings.devices:
        raise Disabled("xpu is not among the selected devices")


def require_names(module: ModuleType, *names: str) -> None:
    """Probe a module of torchvision or detectron2. torch's names go through `private_names`."""
    for name in names:
        if not hasattr(module, name):
            raise Unsupported(f"{module.__name__} has no {name}")
