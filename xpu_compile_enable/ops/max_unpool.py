"""Max unpooling. Of two values for a pixel, the last stays. torch runs 1-D unpooling as 2-D."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from ..primitives import scatter
from ..runtime.memory import unfilled_anywhere
from ..runtime.tensors import laid_out, looks_channels_last
from .call import Call
from .samples import Sample, of_shape, without_ties


def _unpool(rank: int, call: Call, input: Tensor, indices: Tensor, size: Sequence[int]) -> Tensor:
    # We cannot leave these errors to the CPU's kernel, which refuses to run under determinism.
    if indices.dtype != torch.int64:
        raise RuntimeError(f"elements in indices should be type int64 but got: {indices.dtype}")
    if len(size) != rank or min(size) < 0:
        raise RuntimeError(f"output_size must be {rank} sides that are not negative, not {size}")
    if input.dim() - rank not in (1, 2) or 0 in input.shape[1:]:
        shape = list(input.shape)
        raise RuntimeError(
            f"expected an input of {rank + 1} or {rank + 2} sizes over 0, not {shape}"
        )
    if indices.shape != input.shape:
        shapes = f"{list(indices.shape)}, not the input's {list(input.shape)}"
        raise RuntimeError(f"the indices have the shape {shapes}")
    planes, cells = input.shape[:-rank], input.shape[-rank:].numel()
    output = unfilled_anywhere((*planes, *size), input.dtype, input.device).zero_()
    index, source = (tensor.reshape(planes.numel(), cells, 1) for tensor in (indices, input))
    index_error = (
        f"Found an invalid max index (output volumes are of size {'x'.join(map(str, size))})"
    )
    scatter.assign(
        output.view(planes.numel(), math.prod(size), 1), index, source, call.route, index_error
    )
    return laid_out(output, gives_channels_last(rank, input))


def gives_channels_last(rank: int, input: Tensor) -> bool:
    """Whether the stock kernel of the input's device would give a channels_last output."""
    follows = input.is_xpu or (input.is_cpu and rank == 2)
    return follows and input.dim() == rank + 2 and looks_channels_last(input)


is_channels_last_2d = partial(gives_channels_last, 2)
is_channels_last_3d = partial(gives_channels_last, 3)
forward = partial(_unpool, 2)


def forward_3d(
    call: Call,
    input: Tensor,
    indices: Tensor,
    size: Sequence[int],
    stride: Sequence[int],
    padding: Sequence[int],
) -> Tensor:
    if len(stride) != 3 or len(padding) != 3 or min(stride) < 1:
        raise RuntimeError(
            f"expected three positive strides and three pads, not {stride}, {padding}"
        )
    return _unpool(3, call, input, indices, size)


def _pool_and_unpool(maps: Tensor, size: int = 3) -> Tensor:
    rank = maps.dim() - 2
    pool, unpool = (getattr(F, f"max_{name}{rank}d") for name in ("pool", "unpool"))
    return unpool(*pool(maps, size, 2, return_indices=True), size, 2)


SAMPLES = (
    Sample("max_unpool2d", _pool_and_unpool, without_ties(2, 3, 9, 11)),
    Sample("max_unpool3d", _pool_and_unpool, without_ties(2, 3, 5, 5, 7)),
)
BENCHMARKS = (
    Sample(
        "max_pool2d, max_unpool2d", partial(_pool_and_unpool, size=2), of_shape(8, 64, 256, 256)
    ),
)
