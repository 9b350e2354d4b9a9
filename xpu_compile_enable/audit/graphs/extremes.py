"""The backward of `amax` and its kin, which finds the extreme's place again by equality.

It compares values that it computes anew with an extreme that the forward saved. The reference
computes in float64, so none of its values would equal that rounded one.
"""

from __future__ import annotations

import torch
from torch import Tensor
from torch.fx import Node

from .. import rounding
from . import sources

_ROUNDINGS = 32  # of a row's largest value; a value that is further off is not the extreme


def is_a_search(node: Node) -> bool:
    """Whether it compares floats that the graph computed with floats that it was given."""
    operands = node.all_input_nodes
    return (
        node.target is torch.ops.aten.eq.Tensor
        and sorted(map(_is_given, operands)) == [False, True]
        and all(sources.declared_type(each).is_floating_point for each in operands)
    )


def search(node: Node, first: Tensor, second: Tensor) -> Tensor:
    """In each row, the values that are nearest to the saved extreme."""
    saved, values = (first, second) if _is_given(node.all_input_nodes[0]) else (second, first)
    sizes = [1] * (values.dim() - saved.dim()) + [*saved.shape]
    if len(sizes) != values.dim() or not values.numel():
        return first == second
    row = [axis for axis, size in enumerate(sizes) if size == 1]
    if not row:
        return first == second
    dtype = sources.declared_type(node.all_input_nodes[0])
    rounded = values.to(dtype).to(values.dtype)
    distances = (rounded - saved).abs()
    largest = rounded.abs().nan_to_num(0, 0).amax(row, keepdim=True)
    is_near = distances <= _ROUNDINGS * rounding.unit_of(dtype) * largest
    return (rounded == saved) | (is_near & (distances == distances.amin(row, keepdim=True)))


def _is_given(node: Node) -> bool:
    if getattr(node.target, "is_view", False):
        return _is_given(node.all_input_nodes[0])
    return node.op == "placeholder"
