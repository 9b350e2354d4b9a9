"""put_, and so the backward of take. Without `accumulate`, the last value for a place stays."""

from __future__ import annotations

import torch
from torch import Tensor

from ..primitives import scatter
from . import scatter_arguments
from .call import Call
from .overlap import refuse_overlap
from .samples import Sample, integers, learned


def put(call: Call, input: Tensor, index: Tensor, source: Tensor, accumulate: bool) -> Tensor:
    # We cannot leave these errors to the CPU's kernel, which may refuse to run under determinism.
    if index.dtype != torch.int64:
        raise RuntimeError(f"put_(): Expected a long tensor for index, but got {index.dtype}")
    if source.dtype != input.dtype:
        raise RuntimeError(f"put_(): self is {input.dtype}, but source is {source.dtype}")
    if source.numel() != index.numel():
        raise IndexError(f"put_(): source has {source.numel()} elements, and index {index.numel()}")
    size = input.numel()
    index_error = f"put_(): an index is out of range for a tensor of {size} elements"
    if index.numel() and (not size or (index.is_cpu and ((index < -size) | (index >= size)).any())):
        raise IndexError(index_error)
    refuse_overlap(input, index, source)
    result = scatter_arguments.writable_start(input, call.may_write_input)
    if source.dim() > 1 and not accumulate:
        index = index.reshape(source.shape)
        order = _cpu_loop_order(source, index)
        index, source = index.permute(order), source.permute(order)
    places = index.where(index >= 0, index + size).reshape(1, index.numel(), 1)
    write = scatter.add if accumulate else scatter.assign
    write(result.view(1, size, 1), places, source.reshape(places.shape), call.route, index_error)
    return result


def _cpu_loop_order(*tensors: Tensor) -> list[int]:
    """The dimensions, outermost first, as the CPU's kernel loops over tensors of one shape.

    That order follows the strides, and decides which of several values for a place is the last.
    """

    def compare(inner: int, outer: int) -> int:
        """Positive if the two dimensions should trade places, and zero if no tensor tells."""
        for tensor in tensors:
            strides = tensor.stride(inner), tensor.stride(outer)
            if 0 in strides:
                continue
            if strides[0] != strides[1]:
                return strides[0] - strides[1]
            if tensor.shape[inner] > tensor.shape[outer]:
                return 1
        return 0

    # Undecided pairs make this no total order, so it has to be the same insertion sort as torch's.
    order = list(reversed(range(tensors[0].dim())))
    for start in range(1, len(order)):
        moving = start
        for place in reversed(range(start)):
            verdict = compare(order[place], order[moving])
            if verdict < 0:
                break
            if verdict > 0:
                order[place], order[moving] = order[moving], order[place]
                moving = place
    return order[::-1]


SAMPLES = (
    Sample("take", torch.take, lambda: (learned(4, 5), integers(40, 90) - 20)),
    Sample(
        "put_",
        lambda x, index, source: x.put(index, source),
        lambda: (learned(4, 5), integers(20, 30), learned(30, seed=1)),
    ),
)
BENCHMARKS = ()
