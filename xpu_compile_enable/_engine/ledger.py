"""Applies each patch when its module is imported, and records each patch's state and changes."""

from __future__ import annotations

import contextlib
import functools
import importlib
import os
import sys
import threading
from collections.abc import Iterator
from types import ModuleType
from typing import NamedTuple, Union

from .._core import private_names
from .._core.log import is_new, logger, warn, warn_once
from .._core.patch import Patch, State, Status, StepAside
from .._core.settings import SWITCH, Settings, auto_activation_is_on, read
from .._core.undo import Undo
from .._core.versions import NEWEST_TESTED, dotted, minor_of
from . import losses
from .determinism import Determinism
from .imports import Watcher
from .patches import PATCHES

PATCH_NAMES = tuple(patch.name for patch in PATCHES)
_BRINGS_A_DEVICE = "intel_extension_for_pytorch"  # importing it adds XPU to a CPU build of torch


class _Outcome(NamedTuple):
    state: State
    reason: str
    undo: Undo | None = None
    error: Exception | None = None


# The settings to patch with. While the plugin is off, the outcome that every patch reports instead.
_Choice = Union[Settings, _Outcome]

_lock = threading.RLock()
# `import torch` makes the automatic choice. enable() and disable() make the explicit choice.
_automatic: _Choice = _Outcome(
    "disabled", "torch has not loaded the plugin; use `xpu-compile-enable run` or enable()"
)
_explicit: _Choice | None = None  # outranks _automatic, whichever came first
_ledger: dict[str, _Outcome] = {}  # in the order of application
_imported: dict[str, ModuleType] = {}
_determinism: Determinism | None = None  # None while the plugin is off or torch is not imported

if hasattr(os, "register_at_fork"):  # a child must not inherit a lock that another thread holds
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
    )


def enable(settings: Settings) -> None:
    _watch_imports()
    with _lock:
        _choose(settings, _automatic)
        failures = _failures()
        _warn_of_losses()
    if failures:
        message = "; ".join(f"{name}: {outcome.reason}" for name, outcome in failures.items())
        cause = next(iter(failures.values())).error
        raise RuntimeError(f"xpu-compile-enable could not apply {message}") from cause
    if problem := why_not_portable():
        raise RuntimeError(f"xpu-compile-enable: {problem}")


def disable() -> None:
    with _lock:
        _choose(_Outcome("disabled", "disable() was called"), _automatic)


@contextlib.contextmanager
def restoring_settings() -> Iterator[None]:
    earlier = _explicit
    try:
        yield
    finally:
        with _lock:
            _choose(earlier, _automatic)
            _warn_of_problems()


def activate_from_environment() -> None:
    choice: _Choice = _Outcome("disabled", f"{SWITCH} turns auto-activation off")
    try:
        if auto_activation_is_on():
            choice = read(patch_names=PATCH_NAMES)
    except ValueError as error:
        choice = _Outcome("failed", str(error))
        warn_once(f"stays off: {error}")
    if isinstance(choice, Settings):
        _watch_imports()
    with _lock:
        _choose(_explicit, choice)
        _warn_of_problems()


def status() -> list[Status]:
    with _lock:
        return [_status_of(patch) for patch in PATCHES]


def lost_patches() -> list[Status]:
    """The patches that a selected device needs and does not have, if that device is present."""
    with _lock:
        settings = settings_in_force()
        if settings is None or "torch" not in _imported:
            return []
        return [
            found
            for patch, found in zip(PATCHES, status())
            if found.state in losses.LOST and losses.any_is_present(patch.serves(settings.devices))
        ]


def lost_patches_message() -> str | None:
    """Describe `lost_patches()`. None if there are none, or determinism has never been on."""
    lost = lost_patches() if _determinism_has_been_on() else []
    return losses.describe(lost) if lost else None


def is_portable() -> bool:
    return "portable" in _ledger and _ledger["portable"].state == "active"


def why_not_portable() -> str | None:
    """If the settings ask for the portable mode and it cannot start, a sentence that says so."""
    settings, outcome = settings_in_force(), _ledger.get("portable")
    if settings and settings.portable and outcome and outcome.state not in ("active", "pending"):
        return f"the portable mode is OFF, so results depend on the device: {outcome.reason}"
    return None


def settings_in_force() -> Settings | None:
    choice = _current()
    return choice if isinstance(choice, Settings) else None


def arm() -> None:
    """If determinism has been on, run each active patch's `arm`. Call it when a device appears."""
    with _lock:
        _arm_active()
        _warn_of_problems()


def _current() -> _Choice:
    return _explicit or _automatic


def _determinism_has_been_on() -> bool:
    return bool(_determinism and _determinism.has_been_on)


def _choose(explicit: _Choice | None, automatic: _Choice) -> None:
    global _explicit, _automatic
    earlier = _current()
    _explicit, _automatic = explicit, automatic
    # Repeating the settings leaves sound patches in place, as other threads may be using them.
    if _current() != earlier or any(row.state in ("failed", "displaced") for row in status()):
        _undo_all()
    _apply_pending()


def _undo_all() -> None:
    """Undo the patches in reverse order. If one of them raises, the rest are still undone."""
    global _determinism
    with contextlib.ExitStack() as stack:
        if _determinism:
            stack.push(_determinism.undo)
        _determinism = None
        for outcome in _ledger.values():
            if outcome.undo:
                stack.push(outcome.undo)
        _ledger.clear()


def _watch_imports() -> None:
    """Do not hold the lock: this waits for other threads' imports, which may need the lock."""
    names = dict.fromkeys(["torch", _BRINGS_A_DEVICE, *(patch.module for patch in PATCHES)])
    _watcher.watch(*names)
    for name in names:
        if sys.modules.get(name) is not None:
            _imported[name] = importlib.import_module(name)


def _after_import(module: ModuleType) -> None:
    """Runs inside the user's import statement, so a failure only warns."""
    with _lock:
        _imported[module.__name__] = module
        _apply_pending()
        _warn_of_problems()


_watcher = Watcher(_after_import)


def _apply_pending() -> None:
    settings = settings_in_force()
    if settings is None:
        return
    for patch in PATCHES:
        if patch.name not in _ledger:
            # Mark the patch first: applying it may import a watched module, and re-enter here.
            _ledger[patch.name] = _Outcome("pending", "being applied")
            try:
                outcome = _try(patch, settings)
            finally:
                del _ledger[patch.name]
            if outcome:
                _ledger[patch.name] = outcome
                logger.debug("%s is %s: %s", patch.name, outcome.state, outcome.reason)
    _arm_active()


def _arm_active() -> None:
    global _determinism
    settings = settings_in_force()
    if settings is None or "torch" not in _imported:
        return
    _determinism = _determinism or Determinism(before_it_is_on=arm)
    for patch in PATCHES:
        if not (_determinism.has_been_on or patch.arms_at_once):
            continue
        undo = _ledger[patch.name].undo if patch.name in _ledger else None
        try:
            if patch.arm and undo:
                patch.arm(settings, undo)
            elif patch.name not in _ledger and patch.module.startswith("torch."):
                private_names.require_module(patch.module)  # or the patch would wait for ever
        except Exception as error:
            if undo:
                undo.close()
            _ledger[patch.name] = _outcome_of(error)


def _withdraw(name: str, undo: Undo, cause: Exception) -> None:
    with _lock:
        undo.close()
        if name in _ledger and _ledger[name].undo is undo:  # the settings may have changed since
            _ledger[name] = _outcome_of(cause)
        _warn_of_problems()


def _try(patch: Patch, settings: Settings) -> _Outcome | None:
    """Probe the patch, and apply it if it is needed. None means that it waits for an import."""
    if patch.name in settings.skip:
        return _Outcome("disabled", "skipped by name")
    if "torch" not in _imported:
        return None
    try:
        patch.require_version(_imported["torch"].__version__)
        if patch.module not in _imported:
            return None
        patch.probe(_imported[patch.module], settings)
        with contextlib.ExitStack() as rollback:
            undo = rollback.enter_context(Undo())
            undo.withdraw = functools.partial(_withdraw, patch.name, undo)
            patch.apply(_imported[patch.module], settings, undo)
            rollback.pop_all()
        return _Outcome("active", patch.why, undo)
    except Exception as error:
        return _outcome_of(error)


def _outcome_of(error: Exception) -> _Outcome:
    if isinstance(error, StepAside):
        return _Outcome(error.state, str(error))
    return _Outcome("failed", f"{type(error).__name__}: {error}", error=error)


def _failures() -> dict[str, _Outcome]:
    return {name: outcome for name, outcome in _ledger.items() if outcome.state == "failed"}


def _warn_of_problems() -> None:
    for name, outcome in _failures().items():
        warn_once(f"the patch {name} failed and was rolled back: {outcome.reason}")
    if problem := why_not_portable():
        warn_once(problem)
    _warn_of_losses()


def _warn_of_losses() -> None:
    """Give one warning for all newly lost patches. A failed patch has its own message already."""
    if _determinism_has_been_on():
        lost = [patch for patch in lost_patches() if patch.state != "failed"]
        if new := [patch for patch in lost if is_new(f"lost {patch}")]:
            warn(losses.describe(new))


def _status_of(patch: Patch) -> Status:
    choice = _current()
    waiting = _Outcome("pending", f"waits for `import {patch.module}`")
    state, reason, undo, _ = (
        _ledger.get(patch.name, waiting) if isinstance(choice, Settings) else choice
    )
    remarks = [reason]
    displaced = undo.displaced() if undo else []
    waits_to_arm = patch.arm and not patch.arms_at_once
    if undo and waits_to_arm and _determinism and not _determinism.has_been_on:
        displaced += _determinism.undo.displaced()
    if displaced:
        state, remarks = "displaced", [f"someone replaced {', '.join(displaced)}"]
    elif undo:
        remarks += [note() for note in undo.notes]
    remarks.append(_untested_remark())
    return Status(patch.name, state, "; ".join(dict.fromkeys(filter(None, remarks))))


def _untested_remark() -> str:
    with contextlib.suppress(KeyError, ValueError):
        version = _imported["torch"].__version__
        if minor_of(version) > NEWEST_TESTED:
            return f"torch {version} is untested (the newest tested is {dotted(NEWEST_TESTED)})"
    return ""
