"""Small arguments on which route "auto" checks each Triton primitive. None is random."""

from __future__ import annotations

import math
from typing import Any, Callable

import torch
from torch import Tensor

from .axes import transposed_table
from .boxes import Pooling, Rule
from .sampling import Interpolation, Padding, Sampler

_POOLING = Pooling(Rule.ALIGN, scale=0.5, rows=3, columns=2, ratio=0, aligned=True)
_CHANNELS = 128  # the kernels compiled for this many serve most models too
_COPIES = 44  # of each box: enough for a pile, which has a kernel of its own


def _wave(device: torch.device, *shape: int) -> Tensor:
    steps = torch.arange(math.prod(shape), dtype=torch.float32, device="cpu")
    return steps.sin().view(shape).to(device)


def _boxes(device: torch.device) -> Tensor:
    boxes = [[1, 2.5, 1.2, 19.3, 14.1], [0, -4.2, -3.1, 7.7, 30.4], [1, 8.3, 6.6, 9.1, 7.2]]
    return torch.tensor(boxes, dtype=torch.float32, device=device)


def _pool(device: torch.device) -> tuple[Any, ...]:
    return _wave(device, 2, _CHANNELS, 9, 11), _boxes(device), _POOLING


def _spread(device: torch.device) -> tuple[Any, ...]:
    pile = _boxes(device).repeat(_COPIES, 1)
    return _wave(device, len(pile), _CHANNELS, 3, 2), pile, (2, _CHANNELS, 15, 17), _POOLING, None


def _shield(device: torch.device) -> tuple[Any, ...]:
    return _boxes(device), 1, 0.5, 20.0


def _apply_table(device: torch.device) -> tuple[Any, ...]:
    cpu = torch.device("cpu")
    pixels = torch.arange(21, device=cpu).view(7, 3) % 5
    table = transposed_table(pixels, _wave(cpu, 7, 3), 5, torch.float32, device)
    return _wave(device, 3, 7, 4), table, torch.float32


def _sampling_backward(device: torch.device) -> tuple[Any, ...]:
    sampler = Sampler(Interpolation.LINEAR, Padding.ZEROS, align_corners=False)
    grad, input = _wave(device, 2, _CHANNELS, 13), _wave(device, 2, _CHANNELS, 4, 5)
    return grad, input, _wave(device, 2, 13, 2), sampler, True, True


def _maxima_backward(device: torch.device) -> tuple[Any, ...]:
    argmax = torch.tensor([[[4, 4], [6, 4]], [[0, 2], [7, 7]]], device=device)
    return _wave(device, 2, 2, 2), argmax, 3, 3


EXAMPLES: dict[str, Callable[[torch.device], tuple[Any, ...]]] = {
    "boxes.pool": _pool,
    "boxes.spread": _spread,
    "boxes.shield": _shield,
    "axes.apply_table": _apply_table,
    "maxima.backward": _maxima_backward,
    "sampling.backward": _sampling_backward,
}
