"""Sorting and extremes. Ties keep their order, NaN is the largest, and zeros are equal."""

from __future__ import annotations

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ...primitives.selection import stable_order
from ..rows import Call
from ..suspension import suspended
from .precision import elementwise

_BOXES_ON_CPU, _BOXES_ON_GPU = 256, 2048  # of a block; a GPU waits for the host after each


def without_negative_zeros(call: Call) -> Any:
    """Serve a maximum or a minimum. Devices differ in which of 0 and -0 they keep."""
    results = call.stock(*call.args, **call.kwargs)
    with suspended():
        for result in results if isinstance(results, tuple) else [results]:
            if result.is_floating_point():
                result.add_(0)
    return results


def is_trivial(x: Tensor, *_: Any) -> bool:
    return x.numel() <= 1


def sort(x: Tensor, dim: int, descending: bool) -> tuple[Tensor, Tensor]:
    with suspended():
        order = stable_order(x + 0 if x.is_floating_point() else x, dim, descending)
    return x.gather(dim, order), order


def stable_sort(x: Tensor, _stable: bool, dim: int, descending: bool) -> tuple[Tensor, Tensor]:
    return sort(x, dim, descending)


def median_of_all(of_a_line: Any, x: Tensor) -> Tensor:
    return of_a_line(x.flatten(), 0).values


def nms(boxes: Tensor, scores: Tensor, threshold: float) -> Tensor:
    """Take the best boxes a block at a time, and drop the later ones that these overlap."""
    if boxes.dim() != 2 or boxes.shape[1] != 4 or scores.shape != (len(boxes),):
        return NotImplemented
    waiting, kept = scores.argsort(descending=True), [scores.new_empty(0, dtype=torch.int64)]
    boxes = boxes if boxes.dtype == torch.float64 else boxes.float()
    size = _BOXES_ON_CPU if boxes.is_cpu else _BOXES_ON_GPU
    while len(waiting):
        block, sides = waiting[:size], boxes[waiting].T.contiguous()
        overlaps = _overlap(*sides[:, :size, None], *sides) > threshold
        winners = torch.tensor(_unsuppressed(overlaps[:, :size]), device=block.device)
        kept.append(block[winners])
        if len(waiting) <= size:
            break
        waiting = waiting[size:][~overlaps[winners, size:].any(0)]
    return torch.cat(kept)


@elementwise
def _overlap(*sides: Tensor) -> Tensor:
    """The intersection over the union, from the four sides of one box and of another."""
    a, b = sides[:4], sides[4:]
    width, height = ((a[n + 2].minimum(b[n + 2]) - a[n].maximum(b[n])).relu() for n in (0, 1))
    areas = [(right - left) * (bottom - top) for left, top, right, bottom in (a, b)]
    return width * height / (areas[0] + areas[1] - width * height)


def _unsuppressed(overlaps: Tensor) -> list[int]:
    """The host goes through the boxes, with a bit for each pair."""
    with suspended():
        by_byte = F.pad(overlaps, (0, -len(overlaps) % 8)).contiguous().view(torch.int64)
        # The product moves the lowest bit of each of a word's bytes into its highest byte.
        rows = (by_byte * 0x0102040810204080 >> 56 & 255).to(torch.uint8).cpu().numpy()
    winners, suppressed = [], 0
    for box in range(len(rows)):
        if not suppressed >> box & 1:
            winners.append(box)
            suppressed |= int.from_bytes(rows[box].tobytes(), "little")
    return winners
