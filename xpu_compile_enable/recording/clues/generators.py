"""Where each random generator got its seed.

A clue of the kind `generator` has its library as the subject, and its seed as the digest. The
facts are `seeded_by` ("seed", "nothing" or "--seed"), `is_global`, `is_torch`, `in_import`, and
`in_batch`: whether it drew while a loader fetched a batch. A generator that never draws leaves no
clue, except for a global one that nothing had seeded when the run was stopped: an `idle-generator`.
"""

from __future__ import annotations

import atexit
import contextlib
import os
import pickle
import random
import threading
import zlib
from collections.abc import Iterator
from typing import Any, Callable, NamedTuple

from ...hooks import callers, entropy, seeding
from ...hooks.wrapping import after_import, attach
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


class _Fetching(threading.local):
    is_fetching = False


_thread = _Fetching()
_unused: dict[object, _Seeding] = {}


def watch() -> None:
    shared = entropy.GLOBAL_GENERATOR

    def seed_python(original: Any, generator: Any, a: Any = None, version: int = 2) -> None:
        _before_reseeding(generator)
        original(generator, a, version)
        facts = _facts(a, is_global=generator is shared)
        if a is None and not entropy.may_derive_for(generator):
            facts["seeded_by"] = "nothing"
        _seeded(generator, "random", _python_state(generator), facts)

    def after_fork() -> None:
        """Note the new state of Python's generator, which a fork reseeds. That is no draw."""
        _unused.pop(shared, None)
        _never_seeded(shared, "random", _python_state(shared))

    _never_seeded(shared, "random", _python_state(shared))
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=after_fork)
    entropy.attach_to_python_seeding(seed_python)
    after_import("numpy.random", _watch_numpy)
    after_import("torch", lambda torch: _watch_torch())
    attach("worker-preparation", _prepare_worker)
    attach("abrupt-exit", _exit)
    atexit.register(note_those_used)


def note_those_used() -> None:
    for key, seeded in [*_unused.items()]:
        if seeded.state is None or seeded.state() != seeded.digest:
            _note(key)


def note_those_never_seeded() -> None:
    """Note the global generators that the steps after this one could draw from, unseeded."""
    note_those_used()
    for seeded in [*_unused.values()]:
        if seeded.facts["is_global"] and seeded.facts["seeded_by"] == "nothing":
            log.note("idle-generator", seeded.where, seeded.library)


def source_of(generator: Any) -> Any:
    """What holds the state of one of Python's or NumPy's generators."""
    if isinstance(generator, random.Random):
        return generator
    return getattr(generator, "bit_generator", None) or generator._bit_generator


def digests_of(source: Any) -> list[int]:
    """What the digest of its clue may be, if it has not drawn since it was seeded."""
    if isinstance(source, random.Random):
        return [_python_state(source)()]
    seed = getattr(source._seed_seq, "entropy", None)
    return [_numpy_state(source)(), *([seed] if isinstance(seed, int) else [])]


def is_fetching() -> bool:
    return _thread.is_fetching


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
        facts = {
            **seeded.facts,
            "in_batch": _thread.is_fetching,
            "in_import": seeded.where.is_in_an_import,
        }
        log.note("generator", seeded.where, seeded.library, seeded.digest, **facts)


def _facts(seed: Any, *, is_global: bool = False, is_torch: bool = False) -> dict[str, Any]:
    without_one = "--seed" if seeding.VARIABLE in os.environ else "nothing"
    seeded_by = without_one if seed is None else "seed"
    return {"seeded_by": seeded_by, "is_global": is_global, "is_torch": is_torch}


def _place_of_seeding(*, in_imports: bool = False) -> log.Place | None:
    caller = callers.caller()
    if caller is None or callers.module_of(caller).startswith(_NO_CHOICE_OF_SEED):
        return None
    where = log.place(in_imports=in_imports)
    return where if where and where.stack and log.is_wanted("generator", where) else None


def _seeded(key: object, library: str, state: Callable[[], int], facts: dict[str, Any]) -> None:
    if where := _place_of_seeding(in_imports=not facts["is_global"]):
        if len(_unused) >= _MOST_WAITING:
            note_those_used()
        if len(_unused) >= _MOST_WAITING:
            _unused.pop(next(iter(_unused)), None)
        _unused[key] = _Seeding(where, where.library or library, facts, state(), state)


def _never_seeded(key: object, library: str, state: Callable[[], int]) -> None:
    if seeding.VARIABLE not in os.environ:
        _unused[key] = _Seeding(log.Place(), library, _facts(None, is_global=True), state(), state)


def _before_reseeding(key: object) -> None:
    """Note the generator if it has drawn, since the new seed would hide that."""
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
    last_draw = threading.local()

    def randbits(draw_entropy: Any, bits: int) -> int:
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

    def make_generator(default_rng: Any, seed: Any = None) -> Any:
        generator = default_rng(seed)
        if seed is None:
            forget_last_draw()
        if not isinstance(seed, (module.Generator, module.BitGenerator)):
            _seeded(generator, "numpy", _numpy_state(generator.bit_generator), _facts(seed))
        return generator

    def seed_legacy(original: Any, bits: Any, seed: Any) -> None:
        if bits._seed_seq and bits._seed_seq.entropy == getattr(last_draw, "key", None):
            forget_last_draw()  # `RandomState(seed)` first seeds itself from the system
        _before_reseeding(bits)
        original(bits, seed)
        if seed is None:
            forget_last_draw()
        _seeded(bits, "numpy", _numpy_state(bits), _facts(seed, is_global=bits is shared))

    _never_seeded(shared, "numpy", _numpy_state(shared))
    attach("numpy-entropy", randbits)
    attach("numpy-generator", make_generator)
    attach("numpy-legacy-seeding", seed_legacy)


def _watch_torch() -> None:
    """Note each seeding at once. A random operator's event holds its seed, which shows a draw."""

    def seed_torch(original: Any, generator: Any, *seed: Any) -> Any:
        result = original(generator, *seed)
        if where := _place_of_seeding():
            facts = _facts(seed or None, is_torch=True)
            log.note(
                "generator", where, where.library or "torch", generator.initial_seed(), **facts
            )
        return result

    attach("torch-entropy", seed_torch)
    attach("torch-seeding", seed_torch)


def _prepare_worker(prepare: Any, *args: Any, **kwargs: Any) -> Any:
    """Note the idle generators, since a spawned worker may draw from its copies of them."""
    for key, seeded in [*_unused.items()]:
        if not seeded.facts["is_global"]:
            _note(key)
    return prepare(*args, **kwargs)


def _exit(exit: Any, *args: Any, **kwargs: Any) -> None:
    try:
        note_those_used()
    finally:
        exit(*args, **kwargs)
