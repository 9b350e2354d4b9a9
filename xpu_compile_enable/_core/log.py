"""Warnings that are given once and never raise."""

from __future__ import annotations

import logging
import warnings

logger = logging.getLogger("xpu_compile_enable")
_given: set[str] = set()


def warn_once(message: str, *, topic: str | None = None) -> None:
    """Warn, unless this message, or another on the same topic, was given before."""
    if (topic or message) in _given:
        return
    _given.add(topic or message)
    try:
        warnings.warn(f"xpu-compile-enable: {message}", RuntimeWarning, stacklevel=2)
    except RuntimeWarning as raised:  # under `-W error`, this would break the user's import
        logger.warning("%s", raised)
