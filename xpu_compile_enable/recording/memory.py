"""What is known of the memory beneath the tensors: who wrote it, and which of it nobody did."""

from __future__ import annotations

import weakref
from typing import Any

import torch
from torch import Tensor

from .fingerprint import Fingerprint, fingerprint, is_dense


class Origins:
    """For each storage, the event that last wrote it.

    While two runs agree, an origin says as much about an input as its values, and costs no launch.
    That does not hold on the CPU, where NumPy may have written to the storage since.
    """

    def __init__(self) -> None:
        self._writers: weakref.WeakKeyDictionary[Any, tuple[int, int]] = weakref.WeakKeyDictionary()
        self._scratch: weakref.WeakSet[Any] = weakref.WeakSet()

    def identify(self, tensor: Tensor) -> Fingerprint:
        """A number that two runs share if they pass the same values here."""
        writer = self._writers.get(tensor.untyped_storage()) if is_dense(tensor) else None
        if writer is None:
            return fingerprint(tensor)
        return hash((writer, tensor.storage_offset(), tensor.stride()))

    def note_results(self, event: int, tensors: list[Tensor]) -> None:
        for index, tensor in enumerate(tensors):
            if not tensor.is_cpu and is_dense(tensor):
                storage = tensor.untyped_storage()
                if tensor.nbytes == storage.nbytes() or storage in self._writers:
                    self._writers[storage] = event, index

    def note_scratch(self, event: int, tensors: list[Tensor]) -> None:
        """These may be partly unwritten, so their values are never read."""
        for index, tensor in enumerate(filter(is_dense, tensors)):
            self._writers[tensor.untyped_storage()] = event, ~index
            self._scratch.add(tensor.untyped_storage())

    def is_scratch(self, tensor: Tensor) -> bool:
        return is_dense(tensor) and tensor.untyped_storage() in self._scratch

    def forget(self, tensors: list[Tensor]) -> None:
        for tensor in filter(is_dense, tensors):
            self._writers.pop(tensor.untyped_storage(), None)


def allocate_zeroed(function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """Call `empty`, `resize_` or one of their kin, and zero the memory that is new.

    A tensor that is filled bit by bit then compares equal meanwhile.
    """
    old = [t for t in (*args[:1], kwargs.get("out")) if isinstance(t, Tensor) and is_dense(t)]
    sizes = {id(tensor): tensor.untyped_storage().nbytes() for tensor in old}
    result = function(*args, **kwargs)
    settings: Any = torch.utils.deterministic
    is_filled = torch.are_deterministic_algorithms_enabled() and settings.fill_uninitialized_memory
    if not is_filled and is_dense(result):
        memory = result.new_empty(0, dtype=torch.uint8).set_(result.untyped_storage())
        memory[sizes.get(id(result), 0) :].zero_()
    return result
