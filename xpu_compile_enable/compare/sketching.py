"""Reduces a tensor to a few sums with random signs.

The distance between two such sketches estimates that between the tensors, to within about a fifth.
"""

from __future__ import annotations

import functools
import math

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ..portable import stream
from ..recording.fingerprint import fingerprint_on_any_device
from ..records.sketches import SIZE, Sketch

_PERIOD = 2**20  # of the signs
_PIECE = 2**23  # elements taken at once
_LARGEST = 1e30  # a mask of the lowest float would make the sums overflow


def signs(start: int, count: int, device: torch.device) -> Tensor:
    """A stretch of one fixed sequence of 1 and -1."""
    start %= _PERIOD
    table = _two_periods(device)
    if count <= _PERIOD:
        return table[start : start + count]
    return table[start : start + _PERIOD].repeat(-(-count // _PERIOD))[:count]


def in_order(tensors: list[Tensor], start: int = 0) -> list[Sketch]:
    """Each tensor's sketch of its elements in order, as if `start` others came before them."""
    all_sums = _on_the_host([_signed_sums(_rows(tensor, 1), start) for tensor in tensors])
    all_bits = _on_the_host([*map(fingerprint_on_any_device, tensors)])
    found = []
    for tensor, sums, bits in zip(tensors, all_sums, all_bits):
        values, sketch = _finite_sums(_rows(tensor, 1), start, sums)
        found.append(
            sketch._replace(values=values[0], form={str([*tensor.shape]): 1}, bits=int(bits))
        )
    return found


def by_rows(tensor: Tensor, *, with_bits: bool) -> Sketch:
    """A sketch that depends neither on the order of a batch, nor on how it is split into calls."""
    count = len(tensor) if tensor.dim() else 1
    rows = _rows(tensor, max(count, 1))
    sums, sketch = _finite_sums(rows, 0, _signed_sums(rows, 0))
    # Without the bend, rows could trade errors unseen, as they do within a batch norm.
    values = (sums + np.abs(sums) / 2).sum(0)
    bits = int(fingerprint_on_any_device(tensor)) if with_bits else 0
    return sketch._replace(values=values, form={str([*tensor.shape[1:]]): count}, bits=bits)


def _on_the_host(tensors: list[Tensor]) -> list[Tensor]:
    """Tensors of one shape, with one wait for each device."""
    devices = {each.device for each in tensors}
    moved = {d: iter(torch.stack([x for x in tensors if x.device == d]).cpu()) for d in devices}
    return [next(moved[each.device]) for each in tensors]


def _rows(tensor: Tensor, count: int) -> Tensor:
    real = torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor
    return real.reshape(count, real.numel() // count)


def _finite_sums(rows: Tensor, start: int, first_try: Tensor) -> tuple[np.ndarray, Sketch]:
    """The sums on the host, and a sketch that says only what was not finite, and the type."""
    rounding = torch.finfo(rows.dtype).eps / 2 if rows.is_floating_point() else 0.0
    sketch, sums = Sketch(None, {}, 0, rounding=rounding), first_try.cpu().numpy()
    if not np.abs(sums).max() < _LARGEST:
        values = rows.float()
        count, has_nan = int((~values.isfinite()).sum()), bool(values.isnan().any())
        sketch = sketch._replace(not_finite=count, has_nan=has_nan)
        finite = values.nan_to_num(0, 0, 0).clamp(-_LARGEST, _LARGEST)
        sums = _signed_sums(finite, start).cpu().numpy()
    return sums.astype(np.float64), sketch


def _signed_sums(rows: Tensor, start: int) -> Tensor:
    """Element `i` of a row goes into sum `i` modulo SIZE."""
    width = min(max(rows.shape[1], 1), _PERIOD)
    blocks = []
    for block in rows.split(math.ceil(_PIECE / (width + SIZE))):
        sums = []
        for number, piece in enumerate(block.split(width, 1)):
            first, count = start + number * width, piece.shape[1]
            terms = piece.float() * signs(first, count, piece.device)
            aligned = F.pad(terms, (first % SIZE, -(first + count) % SIZE))
            sums.append(aligned.unflatten(1, (aligned.shape[1] // SIZE, SIZE)).sum(1))
        blocks.append(sums[0] if len(sums) == 1 else torch.stack(sums).sum(0))
    return blocks[0] if len(blocks) == 1 else torch.cat(blocks)


@functools.cache
def _two_periods(device: torch.device) -> Tensor:
    with torch.inference_mode(False):
        return (stream.bits(stream.words(0, 0, _PERIOD, device), 63, 1) * 2 - 1).float().repeat(2)
