"""Sums across ranks. Each rank gathers all terms and adds them itself, whatever the back end."""

from __future__ import annotations

from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from .. import private
from ..rows import Call
from ..suspension import suspended


def has_one_right_answer(*inputs: Any) -> bool:
    """Whether it reduces integers, or takes a maximum or a minimum."""
    first, kind = inputs[0], _kind(inputs)
    tensors = first if isinstance(first, list) else [first]
    is_inexact = any(tensor.is_floating_point() or tensor.is_complex() for tensor in tensors)
    return not is_inexact or kind in (dist.ReduceOp.MAX, dist.ReduceOp.MIN)


def _kind(inputs: Any) -> Any:
    _, operation = (value for value in inputs if isinstance(value, torch.ScriptObject))
    return private.kind_of_reduction(operation)


def _over_ranks(call: Call, tensor: Tensor) -> Tensor:
    group, kind = private.process_group(call.by_name()["process_group"]), _kind(call.inputs)
    if kind not in (dist.ReduceOp.SUM, dist.ReduceOp.AVG):
        return NotImplemented
    terms = tensor.new_empty(group.size(), *tensor.shape)
    with suspended():
        dist.all_gather([*terms], tensor.contiguous(), group)
    return terms.sum(0) if kind == dist.ReduceOp.SUM else terms.mean(0)


def _into(call: Call, targets: list[Tensor], totals: list[Tensor]) -> Any:
    """Write the totals, and give what the operator returns: its targets, and finished work."""
    if any(total is NotImplemented for total in totals):
        return NotImplemented
    for target, total in zip(targets, totals):
        target.copy_(total.view_as(target))
    work = private.finished_work(targets)
    return (call.inputs[0], work) if call.form.results == 2 else work


def all_reduce(call: Call) -> Any:
    """This serves `reduce` too, after which the other ranks' tensors may hold anything."""
    tensors = call.inputs[0]
    return _into(call, tensors, [_over_ranks(call, tensor) for tensor in tensors])


def reduce_scatter(call: Call) -> Any:
    targets, sources = ([x] if isinstance(x, Tensor) else x for x in call.inputs[:2])
    group = private.process_group(call.by_name()["process_group"])
    totals = [_over_ranks(call, torch.stack(x) if isinstance(x, list) else x) for x in sources]
    own = [t if t is NotImplemented else t.view(group.size(), -1)[group.rank()] for t in totals]
    return _into(call, targets, own)
