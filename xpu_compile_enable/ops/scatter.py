"""scatter, scatter_add and index_add, and so the backward of gather, max, sort and index_select.

torch's deterministic fallbacks for these operators are right, but slow. We leave to them every call
that our kernels would not make faster.
"""

from __future__ import annotations

from functools import partial
from typing import Any, Callable

import torch
from torch import Tensor

from ..primitives import scatter as primitive
from . import scatter_arguments
from .call import Call
from .overlap import refuse_overlap
from .samples import Sample, integers, learned, of_shape, without_ties


def _write(
    write_if_fast: Callable[..., bool],
    call: Call,
    input: Tensor,
    dim: int,
    index: Tensor,
    source: Tensor,
) -> Tensor:
    if not scatter_arguments.fit_for_scatter(input, dim, index, source):
        return NotImplemented
    if scatter_arguments.reached(input, dim, index) is not input:
        return NotImplemented
    if call.shares_memory:
        refuse_overlap(input, index, source)
    result = scatter_arguments.writable_start(input, call.may_write_input)
    arguments = scatter_arguments.as_lines(result, dim, index, source)
    return (
        result
        if write_if_fast(*arguments, call.route, scatter_arguments.OUT_OF_RANGE)
        else NotImplemented
    )


scatter = partial(_write, primitive.assign_if_fast)
scatter_add = partial(_write, primitive.add_if_fast)


def index_add(
    call: Call, input: Tensor, dim: int, index: Tensor, source: Tensor, alpha: Any
) -> Tensor:
    if not scatter_arguments.fit_for_index_add(input, dim, index, source) or isinstance(
        alpha, complex
    ):
        return NotImplemented
    if call.shares_memory:
        refuse_overlap(input, index, source)
    terms = source if alpha == 1 else source * alpha
    return scatter_add(call, input, dim, scatter_arguments.expanded(index, dim, source), terms)


def _gather(name: str, dim: int, shape: tuple[int, ...], *index_shape: int) -> Sample:
    """A sample of gather. An index with one dimension too few is expanded over the last."""

    def gather(values: Tensor, index: Tensor) -> Tensor:
        if index.dim() < values.dim():
            index = index[..., None].expand(*index.shape, shape[-1])
        return values.gather(dim, index)

    return Sample(
        f"gather {name}", gather, lambda: (learned(*shape), integers(shape[dim], *index_shape))
    )


def _add(name: str, slots: int, *shape: int) -> Sample:
    def add(source: Tensor, index: Tensor) -> Tensor:
        start = source.new_zeros(slots, *shape[1:])
        return (start.index_add if len(shape) > 1 else start.scatter_add)(0, index, source)

    return Sample(name, add, lambda: (learned(*shape), integers(slots, shape[0])))


SAMPLES = (
    _gather("of neighbours", 2, (2, 3, 9), 2, 3, 40),
    _gather("of a class", 1, (2, 5, 7), 2, 1, 7),
    _add("index_add", 5, 600, 16),
    _gather("of tokens", 1, (2, 9, 16), 2, 12),
    Sample("sort", lambda x: x.sort(stable=True).values, of_shape(3, 40)),
    Sample("max(dim)", lambda x: x.max(1).values, without_ties(3, 5, 7)),
)
BENCHMARKS = (
    _gather("of tokens", 1, (256, 196, 768), 256, 49),
    _gather("of neighbours", 2, (16, 64, 1024), 16, 64, 20480),
    _gather("of queries", 1, (16, 8400, 256), 16, 300),
    _gather("of a class", 1, (8, 21, 520, 520), 8, 1, 520, 520),
    Sample("max(dim)", lambda x: x.max(1).values, of_shape(16, 256, 80, 80)),
    Sample("sort", lambda x: x.sort().values, of_shape(8, 270400)),
    Sample("topk", lambda x: torch.topk(x, 300).values, of_shape(16, 672000)),
    _add("index_add into 100 rows", 100, 10**6, 64),
    _add("index_add into 100,000 rows", 10**5, 10**6, 64),
    _add("index_add into one row", 1, 10**6, 64),
    _add("scatter_add into 100", 100, 10**6),
    _add("scatter_add into 100, 10× the terms", 100, 10**7),
    _add("scatter_add into one", 1, 10**6),
)
