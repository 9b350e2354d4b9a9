"""Sorting and extremes. Ties keep their order, NaN is the largest, and zeros are equal."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from ...primitives.selection import stable_order
from ..rows import Call
from ..suspension import suspended

_BLOCK = 256  # boxes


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
    while len(waiting):
        block = waiting[:_BLOCK]
        overlaps = _overlaps(boxes[block], boxes[waiting]) > threshold
        winners = torch.tensor(
            _unsuppressed(overlaps[:, : len(block)].tolist()), device=block.device
        )
        kept.append(block[winners])
        waiting = waiting[_BLOCK:][~overlaps[winners, _BLOCK:].any(0)]
    return torch.cat(kept)


def _overlaps(some: Tensor, others: Tensor) -> Tensor:
    """The intersection over the union, for each pair."""

    def area(left: Tensor, top: Tensor, right: Tensor, bottom: Tensor) -> Tensor:
        return (right - left) * (bottom - top)

    a, b = some.T[:, :, None], others.T.contiguous()[:, None]
    width, height = ((a[2:].minimum(b[2:]) - a[:2].maximum(b[:2])).relu()).unbind()
    shared = width * height
    return shared / (area(*a) + area(*b) - shared)


def _unsuppressed(overlaps: list[list[bool]]) -> list[int]:
    winners: list[int] = []
    for box in range(len(overlaps)):
        if not any(overlaps[winner][box] for winner in winners):
            winners.append(box)
    return winners
