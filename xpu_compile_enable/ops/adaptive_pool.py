"""The backward of adaptive average and max pooling. torch runs 1-D pooling as 2-D."""

from __future__ import annotations

from functools import partial
from typing import Any, Callable

import torch.nn.functional as F
from torch import Tensor

from ..primitives import axes, maxima
from ..runtime.tensors import looks_channels_last
from .call import Call
from .samples import Sample, of_shape, without_ties


def _sides(rank: int, grad: Tensor, input: Tensor) -> list[tuple[int, int]]:
    """Check the shapes, and return the input's and the output's length along each pooled axis."""
    if input.dim() - rank not in (1, 2) or grad.shape[:-rank] != input.shape[:-rank]:
        shapes = f"{list(grad.shape)} and {list(input.shape)}"
        raise RuntimeError(f"the gradient and input of {rank}-D pooling do not fit: {shapes}")
    if 0 in grad.shape[-rank:]:
        raise RuntimeError(f"the gradient's sides must not be empty: {list(grad.shape)}")
    return list(zip(input.shape[-rank:], grad.shape[-rank:]))


def _average_backward(rank: int, call: Call, grad: Tensor, input: Tensor) -> Tensor:
    by_axis = [axes.Axis(axes.Rule.ADAPTIVE_MEAN, *sides) for sides in _sides(rank, grad, input)]
    return axes.backward(grad, by_axis, rank == 2 and looks_channels_last(input), call.route)


def _max_backward(rank: int, call: Call, grad: Tensor, input: Tensor, indices: Tensor) -> Tensor:
    by_axis = [maxima.Windows(*sides) for sides in _sides(rank, grad, input)]
    channels_last = rank == 2 and looks_channels_last(input)
    return maxima.backward(grad, input, indices, by_axis, channels_last, call.route)


average_2d_backward, average_3d_backward = (partial(_average_backward, rank) for rank in (2, 3))
max_2d_backward, max_3d_backward = (partial(_max_backward, rank) for rank in (2, 3))


def _pool(
    function: Callable[..., Tensor], size: int, *shape: int, inputs: Any = of_shape
) -> Sample:
    return Sample(function.__name__, partial(function, output_size=size), inputs(*shape))


SAMPLES = (
    _pool(F.adaptive_avg_pool1d, 5, 2, 4, 19),
    _pool(F.adaptive_avg_pool2d, 5, 2, 3, 17, 21),
    _pool(F.adaptive_avg_pool3d, 4, 2, 3, 5, 6, 7),
    _pool(F.adaptive_max_pool1d, 25, 2, 4, 19, inputs=without_ties),
    _pool(F.adaptive_max_pool2d, 5, 2, 3, 11, 13, inputs=without_ties),
    _pool(F.adaptive_max_pool3d, 4, 2, 3, 5, 6, 7, inputs=without_ties),
)
BENCHMARKS = (
    _pool(F.adaptive_avg_pool2d, 6, 8, 2048, 65, 65),
    _pool(F.adaptive_avg_pool3d, 5, 2, 256, 24, 24, 24),
    _pool(F.adaptive_max_pool2d, 1, 16, 256, 80, 80),
    _pool(F.adaptive_max_pool3d, 1, 2, 256, 24, 24, 24),
)
