"""The backward of fractional max pooling, whose windows lie at random."""

from __future__ import annotations

from collections.abc import Sequence

import torch.nn.functional as F
from torch import Tensor

from ..primitives import scatter
from ..runtime.tensors import working_dtype
from .call import Call
from .samples import Sample, integers, without_ties


def backward(
    call: Call, grad: Tensor, input: Tensor, _window: object, size: Sequence[int], indices: Tensor
) -> Tensor:
    working_dtype(grad)  # raises unless it is floating point
    planes = input.shape[: -len(size)]
    if not grad.shape == indices.shape == (*planes, *size) or grad.dtype != input.dtype:
        shapes = f"{list(grad.shape)}, {list(input.shape)} and {list(indices.shape)}"
        raise RuntimeError(f"the gradient, input and indices do not fit together: {shapes}")
    result = input.new_zeros(input.shape)
    if grad.numel():
        totals, index, terms = (x.reshape(planes.numel(), -1, 1) for x in (result, indices, grad))
        scatter.add(totals, index, terms, call.route, "fractional_max_pool: an index is invalid")
    return result


def _pool(maps: Tensor, chance: Tensor) -> Tensor:
    pool = F.fractional_max_pool2d if maps.dim() == 4 else F.fractional_max_pool3d
    return pool(maps, 3, output_ratio=(0.6,) * (maps.dim() - 2), _random_samples=chance)


def _sample(*shape: int) -> Sample:
    rank = len(shape) - 2

    def inputs() -> tuple[Tensor, Tensor]:
        return *without_ties(*shape)(), integers(4, *shape[:2], rank) / 4

    return Sample(f"fractional_max_pool{rank}d", _pool, inputs)


# At these sizes, every float type rounds to the same windows.
SAMPLES = (_sample(2, 3, 9, 9), _sample(1, 2, 9, 9, 9))
BENCHMARKS = (_sample(8, 64, 128, 128),)
