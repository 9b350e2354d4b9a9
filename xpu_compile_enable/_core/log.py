"""Warnings that are given once and never raise."""

from __future__ import annotations

import logging
import warnings

logger = logging.getLogger("xpu_compile_enable")
_given: set[str] = set()


def warn_once(message: str, *, topic: str | None = None) -> None:
    """Warn, unless this message, or another on the same topic, was given before."""
    if is_new(topic or message):
        warn(message)


def is_new(topic: str) -> bool:
    """True only at the first call with this topic."""
    new = topic not in _given
    _given.add(topic)
    return new


def warn(message: str) -> None:
    try:
        warnings.warn(f"xpu-compile-enable: {message}", RuntimeWarning, stacklevel=3)
    except RuntimeWarning as raised:  # under `-W error`, this would break the user's import
        logger.warning("%s", raised)
