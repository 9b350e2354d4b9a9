"""The first draws of each generator that a program or a library made for itself.

A clue of the kind `draw` has the place of the call as its stack. Its fact `seeds` holds the digest
of the generator's own clue, and `values` the fingerprints that the drawn values have in torch.
"""

from __future__ import annotations

import dataclasses
import random
import sys
import threading
import zlib
from typing import Any

from ...hooks.wrapping import attach
from . import generators, log

_PER_GENERATOR = 8
_MOST_GENERATORS = 256


@dataclasses.dataclass
class _History:
    source: Any  # holding it keeps its id from being reused
    seeds: list[int]
    draws: int = 0


class _Drawing(threading.local):
    is_under_way = False  # one method may call another


_histories: dict[int, _History] = {}
_drawing = _Drawing()


def watch() -> None:
    attach("draw", _draw)
    attach("python-seeding", _seed)
    attach("numpy-legacy-seeding", _seed)


def _seed(seed: Any, source: Any, /, *args: Any, **kwargs: Any) -> None:
    _histories.pop(id(source), None)
    seed(source, *args, **kwargs)


def _draw(method: Any, generator: Any, /, *args: Any, **kwargs: Any) -> Any:
    source = generators.source_of(generator)
    history = _histories.get(id(source))
    is_known = history is not None and history.draws >= _PER_GENERATOR
    if is_known or _drawing.is_under_way or isinstance(generator, random.SystemRandom):
        return method(generator, *args, **kwargs)
    if history is None:
        if len(_histories) >= _MOST_GENERATORS:
            _histories.clear()
        history = _histories[id(source)] = _History(source, generators.digests_of(source))
    history.draws += 1
    _drawing.is_under_way = True
    try:
        drawn = method(generator, *args, **kwargs)
    finally:
        _drawing.is_under_way = False
    if (where := log.place()) and where.stack and log.is_wanted("draw", where):
        values = _fingerprints(args[0] if drawn is None and args else drawn)  # as of `shuffle`
        log.note(
            "draw", where, seeds=history.seeds, values=values, in_batch=generators.is_fetching()
        )
    return drawn


def _fingerprints(drawn: Any) -> list[int]:
    """As a tensor of its own type or of float32, and as an operator's argument."""
    numpy = sys.modules.get("numpy")
    is_numeric = isinstance(drawn, list) and all(isinstance(x, (int, float)) for x in drawn)
    if numpy is None or not (
        is_numeric or isinstance(drawn, (int, float, numpy.ndarray, numpy.number))
    ):
        return []
    array = numpy.asarray(drawn)
    if array.dtype.kind not in "iuf":
        return []
    forms = [array.tobytes(), array.astype("float32").tobytes()]
    if array.ndim == 0:
        forms.append(repr(array.item()).encode())
    return [*map(zlib.crc32, forms)]
