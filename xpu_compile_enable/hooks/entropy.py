"""Under `--seed`, gives a derived seed to each generator that would take one from the system.

`os.urandom` stays as it is, and so do `secrets`, `SystemRandom` and `uuid`, which rest on it.
"""

from __future__ import annotations

import hashlib
import random
from typing import Any

from . import callers, lineage
from .wrapping import Function, attach

GLOBAL_GENERATOR: random.Random = random.seed.__self__  # type: ignore[attr-defined]

# Most libraries use a private `random.Random()` to name a cache or a run, and those names must
# differ each time. These draw the data from one.
_DRAW_DATA = ("albumentations", "albucore", "audiomentations", "augly", "faker", "webdataset")


def derive_from(seed: str) -> None:
    def derived(bits: int) -> int:
        name = f"{seed}{lineage.next_name('generator')}"
        return int.from_bytes(hashlib.shake_128(name.encode()).digest(bits // 8), "little")

    def seed_python(original: Any, generator: Any, a: Any = None, version: int = 2) -> None:
        if a is None:
            derived_seed = derived(128)  # also if unused, so that later generators keep their seeds
            a = derived_seed if may_derive_for(generator) else None
        original(generator, a, version)

    def seed_torch(_original: Any, generator: Any) -> int:
        return generator.manual_seed(derived(56)).initial_seed()

    attach_to_python_seeding(seed_python)
    attach("numpy-entropy", lambda _original, bits: derived(bits))
    attach("numpy-legacy-seeding", _seed_and_rewind)
    attach("torch-entropy", seed_torch)


def may_derive_for(generator: random.Random) -> bool:
    """Whether `--seed` covers this generator of Python's, which the caller is seeding."""
    caller = callers.caller()
    if generator is GLOBAL_GENERATOR or caller is None:
        return True
    package = callers.package_of(caller)
    return package in _DRAW_DATA or not (package == "tempfile" or callers.is_installed(caller))


def attach_to_python_seeding(handler: Function) -> None:
    """Make `Random.seed` and `random.seed` call `handler(original, generator, ...)`."""
    attach("python-seeding", handler)
    attach("python-global-seeding", _seed_through_the_class)


def _seed_through_the_class(_original: Any, *args: Any, **kwargs: Any) -> None:
    GLOBAL_GENERATOR.seed(*args, **kwargs)


def _seed_and_rewind(original: Any, bits: Any, seed: Any) -> None:
    """Seed and reset the position. NumPy's bare `seed()` keeps that of a worker's earlier tasks."""
    original(bits, seed)
    if seed is None:
        state = bits.state
        state["state"]["pos"] = len(state["state"]["key"])
        bits.state = state
