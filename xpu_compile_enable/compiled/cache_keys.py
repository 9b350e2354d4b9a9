"""Adds to the keys of the compiler's disk caches, so that patched and stock graphs never mix."""

from __future__ import annotations

import functools
import hashlib
from pathlib import Path
from typing import Any

import torch

from .._core.settings import Settings
from .._core.undo import Function, Undo
from ..ops.attention_math import only_math_is_allowed
from . import private

# The files of `ops` that shape graphs too.
_TRACED = ("catalog.py", "attention.py", "attention_math.py", "fused_attention.py")


@functools.cache
def _digest_of_our_rules() -> str:
    """So that a new release of the plugin does not load the graphs of an old one."""
    here = Path(__file__).parent
    files = [*sorted(here.glob("*.py")), *(here.parent / "ops" / name for name in _TRACED)]
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()


def mark(patch: str, settings: Settings, undo: Undo) -> None:
    def add_to_the_key(original: Function, details: Any, *args: Any, **kwargs: Any) -> None:
        original(details, *args, **kwargs)
        if torch.are_deterministic_algorithms_enabled():
            # One string: the key is a pickle, whose bytes depend on which objects are shared.
            value = f"{_digest_of_our_rules()} {sorted(settings.devices)} {sorted(settings.skip)}"
            value += f" {settings.route} {only_math_is_allowed()}"  # attention's trace reads both
            setattr(details, f"xpu_compile_enable_{patch}", value)

    undo.wrap(*private.cache_key_maker(), add_to_the_key)
