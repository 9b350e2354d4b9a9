"""The parameters and buffers of every model in this process, whether or not an optimizer has it."""

from __future__ import annotations

import gc
import zlib
from collections.abc import Iterator
from typing import Any, Callable, NamedTuple

import torch
from torch import Tensor

from ..records.events import Field
from .fields import Fingerprinter

_HELD_BYTES = 64 * 2**20


class _Named(NamedTuple):
    name: str  # such as "Linear.weight". Wrappers such as DDP would change a longer path
    tensor: Tensor


class Models:
    """`is_real` tells a tensor with values from a lazy or a fake one."""

    def __init__(self, fingerprint: Fingerprinter, is_real: Callable[[Tensor], bool]) -> None:
        self._fingerprint, self._is_real = fingerprint, is_real
        self._held: list[tuple[_Named, int]] | None = None  # each with its first fingerprint

    def hold(self) -> None:
        """Keep the smallest tensors alive, since a function that trains frees its models.

        Only the first call does anything.
        """
        if self._held is not None:
            return
        room, small = _HELD_BYTES, []
        for each in sorted(self._alive(), key=lambda each: _bytes_of(each.tensor)):
            if (room := room - _bytes_of(each.tensor)) >= 0:
                small.append(each)
        self._held = [*zip(small, self._fingerprint([each.tensor for each in small]))]

    def snapshot(self) -> tuple[list[Field], list[str]]:
        """A field for each tensor, and the names of the parameters that hold nothing but NaN."""
        alive = self._alive()
        found = [*zip(alive, self._fingerprint([each.tensor for each in alive]))]
        known = {id(each.tensor) for each in alive}
        freed = [pair for pair in self._held or [] if id(pair[0].tensor) not in known]
        now = self._fingerprint([each.tensor for each, _ in freed])
        # One that never changed may be of a copy that was made in passing.
        found += [(each, new) for (each, old), new in zip(freed, now) if new != old]
        fields = [
            Field(name, zlib.crc32(str([*tensor.shape]).encode()) | 1, number, number)
            for (name, tensor), number in found
        ]
        trained = [each for each, _ in found] + [each for each, _ in freed]
        return fields, sorted({name for name, tensor in trained if _is_all_nan(tensor)})

    def _alive(self) -> list[_Named]:
        found = {id(each.tensor): each for each in sorted(_tensors(), key=lambda each: each.name)}
        return [each for each in found.values() if self._is_real(each.tensor)]


def live_objects(kind: Any) -> list[Any]:
    """Every instance of the class, or of these classes, that the program can still reach."""
    gc.collect()  # or the moment of the last collection would decide what is there
    # `isinstance` would wake lazy objects.
    return [value for value in gc.get_objects() if issubclass(type(value), kind)]


def _tensors() -> Iterator[_Named]:
    for owner in live_objects((torch.nn.Module, torch.optim.Optimizer)):
        state = vars(owner)
        for group in state.get("param_groups", []):
            yield from (_Named("A parameter", tensor) for tensor in group["params"])
        if "_parameters" in state:  # one that failed in its constructor has none
            caches = state.get("_non_persistent_buffers_set", ())
            members = [*owner.named_parameters(recurse=False), *owner.named_buffers(recurse=False)]
            kind = type(owner).__name__
            yield from (_Named(f"{kind}.{n}", tensor) for n, tensor in members if n not in caches)


def _is_plain(tensor: Tensor) -> bool:
    return type(tensor) in (Tensor, torch.nn.Parameter) and tensor.layout is torch.strided


def _bytes_of(tensor: Tensor) -> int:
    """What holding it keeps in memory. A sharded or a sparse tensor counts as too large."""
    return tensor.untyped_storage().nbytes() if _is_plain(tensor) else _HELD_BYTES + 1


def _is_all_nan(tensor: Tensor) -> bool:
    has_values = _is_plain(tensor) and 0 < tensor.nbytes <= _bytes_of(tensor)
    return has_values and tensor.requires_grad and bool(tensor.isnan().all())
