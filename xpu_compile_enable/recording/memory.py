"""For each storage, the event that last wrote it."""

from __future__ import annotations

import weakref
from pathlib import Path
from typing import Any, NamedTuple

from torch import Tensor

from ..records import events
from .fingerprint import Fingerprint, fingerprint, is_dense


class _Author:
    def __init__(self, run: Path) -> None:
        self.run = run


class _Write(NamedTuple):
    author: _Author  # each thread counts its events for itself
    event: int
    # While two runs agree, this says as much as the storage's values do, and costs no launch.
    # There is none on the CPU, where NumPy may have written to the storage since.
    origin: tuple[int, int] | None
    is_scratch: bool = False


_writes: weakref.WeakKeyDictionary[Any, _Write] = weakref.WeakKeyDictionary()


class Origins:
    """What one recorder knows. A storage that another one wrote last is strange to it."""

    def __init__(self, run: Path) -> None:
        self._author = _Author(run)
        self.has_met_an_earlier_run = False  # its caller resets this

    def writer(self, tensor: Tensor) -> int:
        write = self._last_write(tensor)
        return write.event if write else events.NO_WRITER

    def identify(self, tensor: Tensor) -> tuple[Fingerprint, int]:
        """A number that two runs share if they pass the same values here, and the writer."""
        write = _writes.get(tensor.untyped_storage()) if is_dense(tensor) else None
        if write is None or write.author is not self._author:
            if write and write.author.run != self._author.run:
                self.has_met_an_earlier_run = True
            return fingerprint(tensor), events.NO_WRITER
        if write.origin is None:
            return fingerprint(tensor), write.event
        return hash((write.origin, tensor.storage_offset(), tensor.stride())), write.event

    def note_results(
        self, event: int, tensors: list[Tensor], *, in_part: bool = False
    ) -> list[int]:
        """Note the writer. Gives the earlier ones of the storages that it wrote only a part of."""
        kept = []
        for index, tensor in enumerate(tensors):
            if not is_dense(tensor):
                continue
            storage = tensor.untyped_storage()
            has_origin = not tensor.is_cpu
            if in_part or tensor.nbytes != storage.nbytes():
                earlier = self._last_write(tensor)
                has_origin = bool(earlier and earlier.origin) and has_origin
                kept += [earlier.event] if earlier else []
            _writes[storage] = _Write(self._author, event, (event, index) if has_origin else None)
        return kept

    def note_access(self, event: int, tensors: list[Tensor], *, may_write: bool) -> list[int]:
        """Note that an event decides what comes of these storages, though its result is not seen.

        That is a view which picks a part, a collective, or a loader. Gives the earlier writers.
        """
        kept = []
        for tensor in filter(is_dense, tensors):
            earlier = self._last_write(tensor) or _Write(self._author, events.NO_WRITER, None)
            kept.append(earlier.event)
            origin = None if may_write else earlier.origin
            _writes[tensor.untyped_storage()] = earlier._replace(event=event, origin=origin)
        return kept

    def note_scratch(self, event: int, tensors: list[Tensor]) -> None:
        """Never read these tensors' values, as they may be partly unwritten."""
        for index, tensor in enumerate(filter(is_dense, tensors)):
            _writes[tensor.untyped_storage()] = _Write(self._author, event, (event, ~index), True)

    def is_scratch(self, tensor: Tensor) -> bool:
        write = self._last_write(tensor)
        return bool(write and write.is_scratch)

    def _last_write(self, tensor: Tensor) -> _Write | None:
        write = _writes.get(tensor.untyped_storage()) if is_dense(tensor) else None
        return write if write and write.author is self._author else None
