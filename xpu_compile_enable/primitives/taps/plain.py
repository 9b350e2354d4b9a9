"""Adds the first tap of every output, then the second, and so on."""

from __future__ import annotations

import torch
from torch import Tensor

from ...runtime.tensors import working_dtype
from ..axes import Axis
from .rules import Table, taps_of


def linearly(lines: Tensor, axis: Axis, is_turned: bool) -> Tensor:
    found = taps_of(axis, working_dtype(lines), lines.device)
    return along(lines, *Table.turned(*found, axis.inputs) if is_turned else Table.of(*found))


def along(lines: Tensor, starts: Tensor, inputs: Tensor, weights: Tensor) -> Tensor:
    """From [outer, inputs, inner] to [outer, outputs, inner]."""
    (outer, _, inner), counts = lines.shape, starts.diff()
    total = weights.new_zeros(outer, len(counts), inner)
    for tap in range(int(counts.max())):
        entries = (starts[:-1] + tap).where(tap < counts, 0)
        weight = weights[entries].where(tap < counts, 0)[:, None]
        terms = torch.gather(lines, 1, inputs[entries][:, None].expand_as(total))
        total += terms.to(total.dtype).mul_(weight).masked_fill_(weight == 0, 0)
    return total
