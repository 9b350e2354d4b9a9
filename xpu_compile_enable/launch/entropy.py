"""Under `--seed`, gives a derived seed to each generator that would take one from the system.

`os.urandom` stays as it is, and so do `secrets`, `SystemRandom` and `uuid`, which rest on it.
"""

from __future__ import annotations

import ctypes
import functools
import gc
import hashlib
import random
from types import ModuleType
from typing import Any, Callable

import wrapt

from . import callers, lineage


def derive_from(seed: int) -> None:
    def derived(bits: int) -> int:
        name = f"{seed}{lineage.next_name('generator')}"
        return int.from_bytes(hashlib.shake_128(name.encode()).digest(bits // 8), "little")

    def seed_python(original: Any, generator: Any, a: Any = None, version: int = 2) -> None:
        if a is None and callers.calling_library() != "tempfile":  # its names must be unique
            a = derived(128)
        original(generator, a, version)

    def seed_torch(_original: Any, generator: Any) -> int:
        return generator.manual_seed(derived(56)).initial_seed()

    def on_numpy(module: ModuleType) -> None:
        # Each of NumPy's ways to seed from the system ends in this function.
        module.bit_generator.randbits = derived
        wrap_native_method(module.MT19937, "_legacy_seeding", _seed_and_rewind)

    wrap_python_seeding(seed_python)
    wrapt.register_post_import_hook(on_numpy, "numpy.random")
    wrapt.register_post_import_hook(
        lambda torch: wrap_native_method(torch.Generator, "seed", seed_torch), "torch"
    )


def _seed_and_rewind(original: Any, bits: Any, seed: Any) -> None:
    """NumPy's bare `seed()` keeps its position, which depends on a worker's earlier tasks."""
    original(bits, seed)
    if seed is None:
        state = bits.state
        state["state"]["pos"] = len(state["state"]["key"])
        bits.state = state


def wrap_python_seeding(wrapper: Callable[..., None]) -> None:
    """Make `Random.seed` and `random.seed` call `wrapper(original, generator, ...)`."""
    shared = random.seed.__self__  # type: ignore[attr-defined]
    random.Random.seed = _method(random.Random.seed, wrapper)  # type: ignore[method-assign]
    random.seed = shared.seed


def wrap_native_method(kind: type, name: str, wrapper: Callable[..., Any]) -> None:
    """Make a method of a class written in C call `wrapper(original, instance, ...)`.

    Such a class refuses `setattr`. A subclass in its place would miss the instances that exist
    already, and would fail every test of an instance's exact type.
    """
    (members,) = gc.get_referents(vars(kind))
    members[name] = _method(getattr(kind, name), wrapper)
    ctypes.pythonapi.PyType_Modified(ctypes.py_object(kind))


def _method(original: Callable[..., Any], wrapper: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(original)
    def method(*args: Any, **kwargs: Any) -> Any:
        return wrapper(original, *args, **kwargs)

    return method
