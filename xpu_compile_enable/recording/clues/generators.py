"""Where each random generator got its seed.

A clue of the kind `generator` has its library as the subject, and its seed as the digest. The
facts are `seeded_by` ("seed", "nothing" or "--seed"), `is_global`, `is_torch`, and `in_batch`:
whether it drew while a loader fetched a batch. A generator that never draws leaves no clue.
"""

from __future__ import annotations

import atexit
import contextlib
import functools
import os
import pickle
import random
import threading
import zlib
from collections.abc import Iterator
from typing import Any, Callable, NamedTuple

import wrapt

from ...launch import callers, entropy, seeding
from . import log

_MOST_WAITING = 64
# These reseed a loader's worker from torch's own stream, or make a generator only to load a state.
_NO_CHOICE_OF_SEED = ("torch.utils.data", "torchdata", "tempfile", "copy", "copyreg")


class _Seeding(NamedTuple):
    where: log.Place
    library: str
    facts: dict[str, Any]
    digest: int
    state: Callable[[], int] | None  # None if the generator itself is out of our reach


class _Thread(threading.local):
    is_fetching = False


_thread = _Thread()
_unused: dict[object, _Seeding] = {}


def watch() -> None:
    shared = random.seed.__self__  # type: ignore[attr-defined]

    def seed_python(original: Any, generator: Any, a: Any = None, version: int = 2) -> None:
        _before_reseeding(generator)
        original(generator, a, version)
        _seeded(generator, "random", a, _python_state(generator), is_global=generator is shared)

    def after_fork() -> None:
        """Python has just reseeded it from the system. That changed its state, but is no draw."""
        _unused.pop(shared, None)
        _never_seeded(shared, "random", _python_state(shared))

    _never_seeded(shared, "random", _python_state(shared))
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=after_fork)
    entropy.wrap_python_seeding(seed_python)
    wrapt.register_post_import_hook(_watch_numpy, "numpy.random")
    wrapt.register_post_import_hook(_watch_torch, "torch")
    wrapt.wrap_function_wrapper("multiprocessing.spawn", "get_preparation_data", _spawn)
    wrapt.wrap_function_wrapper(os, "_exit", _exit)
    atexit.register(note_those_used)


def note_those_used() -> None:
    for key, seeded in [*_unused.items()]:
        if seeded.state is None or seeded.state() != seeded.digest:
            _note(key)


@contextlib.contextmanager
def fetching() -> Iterator[None]:
    note_those_used()
    _thread.is_fetching = True
    try:
        yield
        note_those_used()
    finally:
        _thread.is_fetching = False


def _note(key: object) -> None:
    if seeded := _unused.pop(key, None):
        facts = {**seeded.facts, "in_batch": _thread.is_fetching}
        log.note("generator", seeded.where, seeded.library, seeded.digest, **facts)


def _facts(seed: Any, *, is_global: bool = False, is_torch: bool = False) -> dict[str, Any]:
    without_one = "--seed" if seeding.VARIABLE in os.environ else "nothing"
    seeded_by = without_one if seed is None else "seed"
    return {"seeded_by": seeded_by, "is_global": is_global, "is_torch": is_torch}


def _place_of_seeding() -> log.Place | None:
    caller = callers.caller()
    if caller is None or callers.module_of(caller).startswith(_NO_CHOICE_OF_SEED):
        return None
    where = log.place()
    return where if where and where.stack and log.is_wanted("generator", where) else None


def _seeded(
    key: object, library: str, seed: Any, state: Callable[[], int], *, is_global: bool = False
) -> None:
    if where := _place_of_seeding():
        if len(_unused) >= _MOST_WAITING:
            note_those_used()
        if len(_unused) >= _MOST_WAITING:
            _unused.pop(next(iter(_unused)), None)
        facts = _facts(seed, is_global=is_global)
        _unused[key] = _Seeding(where, where.library or library, facts, state(), state)


def _never_seeded(key: object, library: str, state: Callable[[], int]) -> None:
    if seeding.VARIABLE not in os.environ:
        _unused[key] = _Seeding(log.Place(), library, _facts(None, is_global=True), state(), state)


def _before_reseeding(key: object) -> None:
    """A new seed changes the state, as a draw does."""
    seeded = _unused.get(key)
    if seeded and seeded.state and seeded.state() != seeded.digest:
        _note(key)
    _unused.pop(key, None)


def _python_state(generator: random.Random) -> Callable[[], int]:
    return lambda: hash(random.Random.getstate(generator)[1])


def _numpy_state(bits: Any) -> Callable[[], int]:
    return lambda: zlib.crc32(pickle.dumps(bits.state))


def _watch_numpy(module: Any) -> None:
    shared = module.mtrand._rand._bit_generator
    draw_entropy, default_rng = module.bit_generator.randbits, module.default_rng
    last_draw = threading.local()

    def randbits(bits: int) -> int:
        """Each way to seed from the system ends here, though the generator is not yet made."""
        value = last_draw.key = draw_entropy(bits)
        is_unpickling = any(
            callers.module_of(f) == "numpy.random._pickle" for f in callers.frames()
        )
        if not is_unpickling and (where := _place_of_seeding()):
            _unused[value] = _Seeding(where, where.library or "numpy", _facts(None), value, None)
        return value

    def forget_last_draw() -> None:
        """The generator that it was for has come within reach."""
        _unused.pop(vars(last_draw).pop("key", None), None)

    @functools.wraps(default_rng)
    def make_generator(seed: Any = None) -> Any:
        generator = default_rng(seed)
        if seed is None:
            forget_last_draw()
        if not isinstance(seed, (module.Generator, module.BitGenerator)):
            _seeded(generator, "numpy", seed, _numpy_state(generator.bit_generator))
        return generator

    def seed_legacy(original: Any, bits: Any, seed: Any) -> None:
        if bits._seed_seq and bits._seed_seq.entropy == getattr(last_draw, "key", None):
            forget_last_draw()  # `RandomState(seed)` first seeds itself from the system
        _before_reseeding(bits)
        original(bits, seed)
        if seed is None:
            forget_last_draw()
        _seeded(bits, "numpy", seed, _numpy_state(bits), is_global=bits is shared)

    _never_seeded(shared, "numpy", _numpy_state(shared))
    module.bit_generator.randbits = randbits
    make_generator.__module__ = module.__name__  # pickle finds a function by its module
    module.default_rng = make_generator
    entropy.wrap_native_method(module.MT19937, "_legacy_seeding", seed_legacy)


def _watch_torch(torch: Any) -> None:
    """Each random operator's event holds its seed, which says whether this generator drew."""

    def seed_torch(original: Any, generator: Any, *seed: Any) -> Any:
        result = original(generator, *seed)
        if where := _place_of_seeding():
            facts = _facts(seed or None, is_torch=True)
            log.note(
                "generator", where, where.library or "torch", generator.initial_seed(), **facts
            )
        return result

    for name in ("manual_seed", "seed"):
        entropy.wrap_native_method(torch.Generator, name, seed_torch)


def _spawn(prepare: Any, _instance: Any, args: Any, kwargs: Any) -> Any:
    """A forked worker goes on watching its copies. A spawned one may draw from them unseen."""
    for key, seeded in [*_unused.items()]:
        if not seeded.facts["is_global"]:
            _note(key)
    return prepare(*args, **kwargs)


def _exit(exit: Any, _instance: Any, args: Any, kwargs: Any) -> None:
    try:
        note_those_used()
    finally:
        exit(*args, **kwargs)
