"""Reads the settings from arguments and environment variables, whatever their case or spacing."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from typing import NamedTuple, Union

Names = Union[str, Iterable[str]]

SWITCH = "XPU_COMPILE_ENABLE"
PORTABLE = f"{SWITCH}_PORTABLE"
# A process in the portable mode puts its id here, so that the workers it spawns are in it too.
PORTABLE_PARENT = f"_{PORTABLE}_PARENT"
DEVICES = ("xpu", "cuda", "cpu")
ROUTES = ("auto", "triton", "torch", "torchvision")
_ON = ("1", "true", "yes", "on")
_OFF = ("0", "false", "no", "off")


class Settings(NamedTuple):
    devices: frozenset[str]
    skip: frozenset[str]
    route: str
    portable: bool = False


def auto_activation_is_on() -> bool:
    return _is_on(_variable(SWITCH) or "1", SWITCH) or _has_a_portable_parent()


def asks_for_portable() -> bool:
    return _is_on(_variable(PORTABLE) or str(_has_a_portable_parent()), PORTABLE)


def _has_a_portable_parent() -> bool:
    return os.environ.get(PORTABLE_PARENT, str(os.getpid())) != str(os.getpid())


def _is_on(word: str, source: str) -> bool:
    _require_known([word.lower()], _ON + _OFF, source)
    return word.lower() in _ON


def read(
    devices: Names | None = None,
    skip: Names | None = None,
    route: str | None = None,
    portable: bool | None = None,
    *,
    patch_names: Sequence[str],
) -> Settings:
    """Settings from these arguments, with the environment standing in for those left out."""
    words, source = _words("devices", devices, default="xpu")
    device_types = [_without_index(word) for word in words]
    _require_known(device_types, DEVICES, source)
    if not device_types:
        raise ValueError(f"{source} names no device; choose from {', '.join(DEVICES)}")

    words, source = _words("skip", skip, default="")
    skipped = [word.replace("-", "_") for word in words]
    _require_known(skipped, patch_names, source)

    words, source = _words("route", route, default="auto")
    _require_known([",".join(words)], ROUTES, source)
    portable = asks_for_portable() if portable is None else _is_on(str(portable), "portable")
    if portable and "portable" in skipped:
        raise ValueError("the portable mode is asked for, and its patch is skipped")
    return Settings(frozenset(device_types), frozenset(skipped), words[0], portable)


def _words(setting: str, argument: object, default: str) -> tuple[list[str], str]:
    """The lower-case words of a setting, and the name of the place that they came from."""
    source = setting
    if argument is None:
        source = f"{SWITCH}_{setting.upper()}"
        argument = _variable(source) or default
    if isinstance(argument, Iterable) and not isinstance(argument, (str, bytes)):
        argument = ",".join(map(str, argument))
    return str(argument).lower().replace(",", " ").split(), source


def _variable(name: str) -> str:
    # Windows' `set` and Docker's env files keep the quotes around a value.
    return os.environ.get(name, "").strip(" \t\r\n\"'")


def _without_index(device: str) -> str:
    device_type, _, index = device.partition(":")
    return device_type if index.isdigit() else device


def _require_known(words: Iterable[str], valid: Sequence[str], source: str) -> None:
    for word in words:
        if word not in valid:
            raise ValueError(
                f"{source} has the unknown value {word!r}; choose from {', '.join(valid)}"
            )
