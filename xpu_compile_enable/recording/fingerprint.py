"""A tensor's values as one number, which changes if a bit flips or two values change places.

It depends on the values and their order, not on the strides. On a GPU it stays there as a scalar
tensor, so that taking it never waits for the device.
"""

from __future__ import annotations

import ctypes
import functools
import zlib
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, Union

import numpy as np
import torch
from torch import Tensor

from . import _torch_private

Fingerprint = Union[int, Tensor]

_PIECE = 2**22  # elements taken at once, which bounds the temporary memory
_WORDS = {1: torch.uint8, 2: torch.int16}  # wider elements are cut into int32


def fingerprint(tensor: Tensor) -> Fingerprint:
    if not is_dense(tensor):
        parts = [fingerprint(part) for part in _dense_parts(tensor)]
    elif tensor.numel() > _PIECE:
        parts = [fingerprint(piece) for piece in _pieces(tensor)]
    elif not tensor.numel() or not tensor.untyped_storage().nbytes():
        return 0  # empty, or freed as FSDP frees its parameters
    else:
        tensor = tensor.resolve_conj().resolve_neg().contiguous()
        return _checksum(tensor) if tensor.is_cpu else _weighted_sum(tensor)
    on_device = [part for part in parts if isinstance(part, Tensor)]
    return _weighted_sum(torch.stack(on_device)) if on_device else zlib.crc32(str(parts).encode())


def is_dense(tensor: Tensor) -> bool:
    """Whether it is an ordinary tensor, with its values in one storage."""
    special = tensor.is_quantized or tensor.is_nested or tensor.is_meta
    return tensor.layout is torch.strided and not (special or _torch_private.is_lazy_zero(tensor))


def fetch(lists: Iterable[list[Any]]) -> None:
    """Replace the fingerprints in these lists by integers, with one wait for each device."""
    places = defaultdict(list)
    for values in lists:
        for index, value in enumerate(values):
            if type(value) is not int:
                places[value.device].append((values, index, value))
    for device, waiting in places.items():
        if device.type in ("xpu", "cuda"):  # they may come from any of its streams
            getattr(torch, device.type).synchronize(device)
        numbers = torch.stack([value for *_, value in waiting]).tolist()
        for (values, index, _), number in zip(waiting, numbers):
            values[index] = number


def _checksum(tensor: Tensor) -> int:
    # `numpy()` would forbid the script ever to resize this tensor.
    return zlib.crc32(ctypes.string_at(tensor.data_ptr(), tensor.nbytes))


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
    """Odd, so that no product loses a bit. NumPy promises never to change this raw stream."""
    weights = (np.random.PCG64(0).random_raw(count) | np.uint64(1)).view(np.int64)
    return torch.from_numpy(weights).to(device)


def _pieces(tensor: Tensor) -> Sequence[Tensor]:
    dim = next(dim for dim, size in enumerate(tensor.shape) if size > 1)
    rows = _PIECE // (tensor.numel() // tensor.shape[dim])
    return tensor.split(max(rows, 1), dim)


def _dense_parts(tensor: Tensor) -> list[Tensor]:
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
