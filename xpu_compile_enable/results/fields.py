"""Reduces a saved object to a few digests, one for each of its fields."""

from __future__ import annotations

import collections
import zlib
from typing import Any, Callable, NamedTuple

from ..records.events import Field, digest
from . import contents
from .bookkeeping import Bookkeeping
from .contents import Steps

_MOST_FIELDS = 200
_DEEPEST_FIELD = 4

Fingerprinter = Callable[[list[Any]], list[int]]  # gives one number for each tensor


class _Value(NamedTuple):
    names: tuple[str, ...]
    shape: int  # a checksum, or 0 for a plain value
    checksum: int  # of its path and itself
    is_bookkeeping: bool


def fields_of(saved: Any, bookkeeping: Bookkeeping, fingerprint: Fingerprinter) -> list[Field]:
    """Split a saved object by its keys and attributes, at fewer levels if it has very many."""
    leaves = [*contents.pickled_leaves(saved)]
    tensors = [leaf for _, leaf in leaves if contents.is_tensor(leaf)]
    prints = dict(zip(map(id, tensors), fingerprint(tensors) if tensors else []))
    values = [_value(path, leaf, prints, bookkeeping) for path, leaf in leaves]

    for depth in range(_DEEPEST_FIELD, -1, -1):
        groups = collections.defaultdict(list)
        for value in values:
            groups[".".join(value.names[:depth]), bool(value.shape)].append(value)
        if len(groups) <= _MOST_FIELDS:
            break
    return [_field(name, members) for (name, _), members in groups.items()]


def _value(path: Steps, leaf: Any, prints: dict[int, int], bookkeeping: Bookkeeping) -> _Value:
    steps = [
        "*" if isinstance(step, str) and bookkeeping.covers_text(step) else step for step in path
    ]
    shape, content = 0, contents.as_text(leaf) if not contents.is_array(leaf) else ""
    if contents.is_array(leaf):
        sizes = "nested" if getattr(leaf, "is_nested", False) else tuple(leaf.shape)
        shape = _checksum(steps, sizes, str(leaf.dtype)) | 1
        content = str(prints[id(leaf)] if contents.is_tensor(leaf) else zlib.crc32(leaf.tobytes()))
    names = tuple(step for step in steps if isinstance(step, str))
    return _Value(names, shape, _checksum(steps, shape, content), bookkeeping.covers(path, leaf))


def _field(name: str, values: list[_Value]) -> Field:
    data = [value.checksum for value in values if not value.is_bookkeeping]
    return Field(
        name=name[:200],
        shapes=digest(value.shape for value in values) if values[0].shape else 0,
        whole=digest(value.checksum for value in values),
        data=digest(data) if data else 0,
    )


def _checksum(*parts: Any) -> int:
    return zlib.crc32(ascii(parts).encode())
