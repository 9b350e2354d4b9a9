"""put_, and so the backward of take. Without `accumulate`, the last value for a place stays."""

from __future__ import annotations

import torch
from torch import Tensor

from ..primitives import scatter
from . import lines
from .rows import Call
from .samples import Sample, integers, learned


def put(call: Call, input: Tensor, index: Tensor, source: Tensor, accumulate: bool) -> Tensor:
    # The CPU's kernel cannot give these errors, as it may refuse to run under determinism.
    if index.dtype != torch.int64:
        raise RuntimeError(f"put_(): Expected a long tensor for index, but got {index.dtype}")
    if source.dtype != input.dtype:
        raise RuntimeError(f"put_(): self is {input.dtype}, but source is {source.dtype}")
    if source.numel() != index.numel():
        raise IndexError(f"put_(): source has {source.numel()} elements, and index {index.numel()}")
    size = input.numel()
    complaint = f"put_(): an index is out of range for a tensor of {size} elements"
    if index.numel() and (not size or (index.is_cpu and ((index < -size) | (index >= size)).any())):
        raise IndexError(complaint)
    if size and any(other.data_ptr() == input.data_ptr() for other in (index, source)):
        raise RuntimeError("put_(): unsupported operation: self shares memory with an argument")
    result = lines.starting_point(input, True, index, source)
    places = index.where(index >= 0, index + size).reshape(1, index.numel(), 1)
    write = scatter.add if accumulate else scatter.assign
    write(result.view(1, size, 1), places, source.reshape(places.shape), call.route, complaint)
    return result


SAMPLES = (
    Sample("take", torch.take, lambda: (learned(4, 5), integers(40, 90) - 20)),
    Sample(
        "put_",
        lambda x, index, source: x.put(index, source),
        lambda: (learned(4, 5), integers(20, 30), learned(30, seed=1)),
    ),
)
BENCHMARKS = ()
