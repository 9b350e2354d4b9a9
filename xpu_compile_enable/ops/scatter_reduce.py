"""index_reduce, and the reductions of scatter for which torch has no deterministic kernel."""

from __future__ import annotations

import torch
from torch import Tensor

from ..primitives import scatter as primitive
from ..runtime.tensors import FLOATS
from . import scatter_arguments
from .call import Call
from .overlap import refuse_overlap
from .samples import Sample, integers, learned, uniform


def scatter_reduce(
    call: Call,
    input: Tensor,
    dim: int,
    index: Tensor,
    source: Tensor,
    reduce: str,
    include_self: bool,
) -> Tensor:
    """`reduce` is "sum", "mean" or "prod"."""
    if not scatter_arguments.fit_for_scatter(input, dim, index, source):
        return NotImplemented
    if call.in_place:
        refuse_overlap(input, index, source)
    result = scatter_arguments.writable_start(input, False)
    part = scatter_arguments.reached(result, dim, index)
    half = input.dtype in (torch.float16, torch.bfloat16)
    target = (part.float() if half else part).contiguous()
    totals, index, source = scatter_arguments.as_lines(target, dim, index, source.to(target.dtype))
    if reduce == "mean" or not include_self:
        counts = torch.zeros_like(
            totals, dtype=torch.float32 if input.dtype in FLOATS[:3] else torch.int64
        )
        primitive.add(counts, index, counts.new_ones(()).expand(index.shape), call.route)
        if not include_self:
            totals.masked_fill_(counts > 0, reduce == "prod")
    if reduce == "prod":
        primitive.multiply(totals, index, source, scatter_arguments.OUT_OF_RANGE)
    else:
        primitive.add(totals, index, source, call.route, scatter_arguments.OUT_OF_RANGE)
    if reduce == "mean":
        exact = totals.is_floating_point() or totals.is_complex()
        totals.div_((counts + include_self).clamp_(min=1), rounding_mode=None if exact else "floor")
    part.copy_(target)
    return result


def scatter(
    call: Call, input: Tensor, dim: int, index: Tensor, source: Tensor, reduce: str
) -> Tensor:
    if reduce not in ("add", "multiply"):
        return NotImplemented
    return scatter_reduce(
        call, input, dim, index, source, "sum" if reduce == "add" else "prod", True
    )


def scatter_add(call: Call, input: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    return scatter_reduce(call, input, dim, index, source, "sum", True)


def index_reduce(
    call: Call,
    input: Tensor,
    dim: int,
    index: Tensor,
    source: Tensor,
    reduce: str,
    include_self: bool,
) -> Tensor:
    if not scatter_arguments.fit_for_index_add(input, dim, index, source) or input.is_complex():
        return NotImplemented
    if call.in_place:
        refuse_overlap(input, index, source)
    index = scatter_arguments.expanded(index.long(), dim, source)
    if reduce in ("amax", "amin"):  # the order cannot change these, so stock repeats
        return input.scatter_reduce(dim, index, source, reduce, include_self=include_self)
    if reduce in ("mean", "prod"):
        return scatter_reduce(call, input, dim, index, source, reduce, include_self)
    return NotImplemented


def _inputs(*index_shape: int) -> tuple[Tensor, Tensor, Tensor]:
    factors = (uniform(3, 12, seed=1, scale=0.25) + 1).bfloat16().float()
    return learned(3, 5), integers(5, *index_shape), factors.requires_grad_()


def _integer_sums(terms: Tensor, index: Tensor) -> Tensor:
    start = index.new_ones(3, 5)
    return start.scatter_add(1, index, terms).scatter(1, index, terms % 3, reduce="multiply")


SAMPLES = (
    Sample("index_reduce", lambda x, i, s: x.index_reduce(1, i, s, "mean"), lambda: _inputs(12)),
    Sample(
        "scatter_reduce", lambda x, i, s: x.scatter_reduce(1, i, s, "prod"), lambda: _inputs(3, 12)
    ),
    Sample(
        "scatter of integers",
        _integer_sums,
        lambda: (integers(9, 3, 12, seed=1), integers(5, 3, 12)),
    ),
)
BENCHMARKS = ()
