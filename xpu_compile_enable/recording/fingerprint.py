"""A tensor's values as one number, which changes if a bit flips or two values change places.

It depends on the values and their order, not on the strides. On a GPU it stays there as a scalar
tensor, so that taking it never waits for the device.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple, Union

import numpy as np
import torch
from torch import Tensor

from .._engine import ledger
from ..portable.suspension import suspended
from ..results.contents import as_text, leaves_of_attributes
from . import _torch_private


class Postponed(NamedTuple):
    """A small tensor's copy, which `fetch` fingerprints together with others of its shape."""

    copy: Tensor


Fingerprint = Union[int, Tensor]

_PIECE = 2**22  # elements taken at once, which bounds the temporary memory
_MOST_POSTPONED = 2**14  # bytes
_WORDS = {1: torch.uint8, 2: torch.int16}  # wider elements are cut into int32
_READ_ONLY = 0x100
_memory_view = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_ssize_t, ctypes.c_int)(
    ("PyMemoryView_FromMemory", ctypes.pythonapi)
)


def fingerprint(tensor: Tensor) -> Fingerprint:
    if not is_dense(tensor):
        return _of_parts(_dense_parts(tensor))
    return _of_values(tensor) if _has_values(tensor) else 0


def _of_values(tensor: Tensor) -> Fingerprint:
    """As `fingerprint`, for a tensor that is known to be dense and to have values."""
    if tensor.numel() > _PIECE:
        return _of_parts(_pieces(tensor))
    if tensor.is_conj() or tensor.is_neg() or not tensor.is_contiguous():
        tensor = tensor.resolve_conj().resolve_neg().contiguous()
    # The checksum is faster, but a portable run's record has to compare with a GPU's.
    return (
        _checksum(tensor) if tensor.is_cpu and not ledger.is_portable() else _weighted_sum(tensor)
    )


def fingerprint_on_any_device(tensor: Tensor) -> Tensor:
    """A fingerprint that the CPU and a GPU agree on. It is slower on the CPU."""
    pieces = tensor.resolve_conj().resolve_neg().contiguous().view(-1).split(_PIECE)
    sums = [*map(_weighted_sum, pieces)]
    return sums[0] if len(sums) == 1 else _weighted_sum(torch.stack(sums))


def _of_parts(tensors: Iterable[Tensor]) -> Fingerprint:
    parts = [*map(fingerprint, tensors)]
    on_device = [part for part in parts if isinstance(part, Tensor)]
    if len(on_device) == len(parts) > 0:
        return _weighted_sum(torch.stack(on_device))
    return zlib.crc32(str([*map(int, parts)]).encode())


def fingerprints(tensors: list[Tensor]) -> list[Fingerprint]:
    """The same as `fingerprint` of each, with a few launches for all those of one shape."""
    if len(tensors) < 4:
        return [*map(fingerprint, tensors)]
    found: dict[int, Fingerprint] = {}
    for places, words in _stacked_words(tensors):
        sums = (words * _first_weights(words.device, words.shape[1])).sum(1)
        found.update(zip(places, sums.unbind()))
    return [found[at] if at in found else fingerprint(each) for at, each in enumerate(tensors)]


def fingerprints_to_fetch(tensors: list[Tensor]) -> list[Any]:
    """As `fingerprints`, for numbers that only `fetch` reads. A copy takes one launch, not two."""
    if len(tensors) != 1 or not _can_be_stacked(only := tensors[0]):
        return fingerprints(tensors)
    if only.nbytes <= _MOST_POSTPONED:
        return [Postponed(only.clone(memory_format=torch.contiguous_format))]
    return [_of_values(only)]


def rough_fingerprint(tensors: list[Tensor]) -> Fingerprint:
    """One number for them all, in a few launches. It may miss values that change places."""
    sums: list[Fingerprint] = []
    groups = defaultdict(list)
    for tensor in tensors:
        if is_dense(tensor) and _has_values(tensor):
            groups[tensor.dtype, tensor.device].append(tensor.reshape(-1))
        else:
            sums.append(fingerprint(tensor))
    for (dtype, _), group in groups.items():
        word = _WORDS.get(dtype.itemsize, torch.int32)
        for joined in _joined(group):
            total = joined.view(word).sum(dtype=word).long()
            sums.append(int(total) if total.is_cpu else total)
    on_the_host = sum(each for each in sums if isinstance(each, int))
    on_devices = [each for each in sums if isinstance(each, Tensor)]
    if not on_devices:
        return on_the_host
    return torch.stack([each.to(on_devices[0].device) for each in on_devices]).sum() + on_the_host


def _joined(vectors: list[Tensor]) -> Iterator[Tensor]:
    """Contiguous vectors with all of these values. Only the small ones are copied."""
    waiting, size = [], 0
    for vector in vectors:
        if vector.numel() > _PIECE // 2:
            yield vector.contiguous()
            continue
        waiting.append(vector)
        size += vector.numel()
        if size > 2 * _PIECE:
            yield torch.cat(waiting)
            waiting, size = [], 0
    if waiting:
        yield torch.cat(waiting)


def _stacked_words(tensors: list[Tensor]) -> Iterator[tuple[list[int], Tensor]]:
    """Small tensors of one shape on a GPU, as the rows of a matrix, with their places."""
    groups = defaultdict(list)
    for place, tensor in enumerate(tensors):
        if _can_be_stacked(tensor):
            groups[tensor.shape, tensor.dtype, tensor.device].append(place)
    for (shape, dtype, _), places in groups.items():
        if shape.numel() > _PIECE:
            continue
        rows = 2 * _PIECE // shape.numel()
        for start in range(0, len(places), rows):
            some = places[start : start + rows]
            stacked = torch.stack([tensors[place] for place in some]).reshape(-1)
            yield some, stacked.view(_WORDS.get(dtype.itemsize, torch.int32)).view(len(some), -1)


def _can_be_stacked(tensor: Tensor) -> bool:
    return not tensor.is_cpu and is_dense(tensor) and _has_values(tensor)


def _has_values(tensor: Tensor) -> bool:
    """Whether the tensor can be read: it is not empty, nor freed as FSDP frees its parameters."""
    return bool(tensor.numel() and tensor.untyped_storage().nbytes())


def is_dense(tensor: Tensor) -> bool:
    """Whether it is an ordinary tensor, with its values in one storage."""
    if type(tensor) is not Tensor and _torch_private.has_own_dispatch(tensor):
        return False
    special = tensor.is_quantized or tensor.is_nested or tensor.is_meta
    return tensor.layout is torch.strided and not (special or _torch_private.is_lazy_zero(tensor))


def fetch(lists: Iterable[Any]) -> None:
    """Replace the fingerprints in these lists by integers, with one wait for each device."""
    places = defaultdict(list)
    for values in lists:
        for index, value in enumerate(values):
            if type(value) is not int:
                device = value.copy.device if type(value) is Postponed else value.device
                places[device].append((values, index, value))
    for device, waiting in places.items():
        if device.type in ("xpu", "cuda"):  # they may come from any of its streams
            getattr(torch, device.type).synchronize(device)
        taken = iter(fingerprints([each.copy for *_, each in waiting if type(each) is Postponed]))
        scalars = [next(taken) if type(each) is Postponed else each for *_, each in waiting]
        numbers = torch.stack(scalars).tolist()  # type: ignore[arg-type]
        for (values, index, _), number in zip(waiting, numbers):
            values[index] = number


def _checksum(tensor: Tensor) -> int:
    # `numpy()` would forbid the script ever to resize this tensor.
    return zlib.crc32(_memory_view(tensor.data_ptr(), tensor.nbytes, _READ_ONLY))


def _weighted_sum(tensor: Tensor) -> Tensor:
    """Each word times a weight of its own, summed modulo 2**64: exact in any order of summation.

    A word has at most 32 bits, so that even a change of its top bit reaches 33 bits of the sum.
    """
    word = _WORDS.get(tensor.element_size(), torch.int32)
    words = tensor.as_strided((tensor.numel(),), (1,)).view(word)
    return (words * _first_weights(tensor.device, words.numel())).sum()


@functools.lru_cache(maxsize=1024)
def _first_weights(device: torch.device, count: int) -> Tensor:
    return _weights(device, _PIECE * -(-count // _PIECE))[:count]


@functools.cache
def _weights(device: torch.device, count: int) -> Tensor:
    """The checksum's fixed random weights.

    They are odd, so that no product loses a bit. NumPy promises never to change this stream.
    """
    weights = (np.random.PCG64(0).random_raw(count) | np.uint64(1)).view(np.int64)
    return torch.from_numpy(weights).to(device)


def _pieces(tensor: Tensor) -> Sequence[Tensor]:
    dim = next(dim for dim, size in enumerate(tensor.shape) if size > 1)
    rows = _PIECE // (tensor.numel() // tensor.shape[dim])
    return tensor.split(max(rows, 1), dim)


def _dense_parts(tensor: Tensor) -> list[Tensor]:
    if _torch_private.has_own_dispatch(tensor):
        return held_by(tensor)
    if tensor.is_meta or _torch_private.is_lazy_zero(tensor):
        return []
    if tensor.is_quantized:
        return [tensor.dequantize()]
    if tensor.is_nested:
        return list(tensor.unbind())
    if tensor.is_mkldnn:
        return [tensor.to_dense()]
    if tensor.is_sparse:
        return _torch_private.sparse_coo_parts(tensor)
    if tensor.layout in (torch.sparse_csr, torch.sparse_bsr):
        return [tensor.crow_indices(), tensor.col_indices(), tensor.values()]
    return [tensor.ccol_indices(), tensor.row_indices(), tensor.values()]


def as_tensor(leaf: Any) -> Tensor:
    """A leaf's bytes, so that any leaf can be fingerprinted."""
    if isinstance(leaf, Tensor):
        return leaf
    content = leaf.tobytes() if isinstance(leaf, np.ndarray) else b""
    described = (leaf.shape, leaf.dtype) if isinstance(leaf, np.ndarray) else as_text(leaf)
    return torch.frombuffer(bytearray(f"{described}.".encode()) + content, dtype=torch.uint8)


def held_by(subclass: Tensor) -> list[Tensor]:
    """The values of a tensor that serves operators itself: in its own memory and its attributes."""
    held = [as_tensor(leaf) for _, leaf in leaves_of_attributes(subclass)]
    with _torch_private.no_dispatch_modes():
        if _torch_private.has_own_memory(subclass):
            view = subclass.storage_offset(), subclass.shape, subclass.stride()
            plain = torch.empty(0, dtype=subclass.dtype, device=subclass.device)
            held.append(plain.set_(subclass.untyped_storage(), *view))
    return held


@contextlib.contextmanager
def unobserved() -> Iterator[None]:
    """Hide an observer's own operators, where it is not inside the dispatch mode's call already."""
    no_modes, no_functions = _torch_private.no_dispatch_modes, _torch_private.no_torch_function
    with no_modes(), no_functions(), torch.no_grad(), suspended():
        yield
