"""The table of all outputs' taps."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor

from ..axes import Axis, plain


def taps_of(axis: Axis, dtype: torch.dtype, device: torch.device) -> tuple[Tensor, Tensor]:
    """The inputs and their weights, as [outputs, taps]."""
    output = torch.arange(axis.outputs, device=device)[:, None]
    inputs, weights = torch.broadcast_tensors(*plain.taps(axis, output, dtype))
    return inputs.clamp(0, axis.inputs - 1), weights


class Table(NamedTuple):
    """Output `o` has the taps from `starts[o]` up to `starts[o + 1]`."""

    starts: Tensor
    inputs: Tensor
    weights: Tensor

    @classmethod
    def of(cls, inputs: Tensor, weights: Tensor) -> Table:
        """From two tensors of [outputs, taps]."""
        starts = torch.arange(len(inputs) + 1, device=inputs.device) * inputs.shape[1]
        return cls(starts, inputs.contiguous().view(-1), weights.contiguous().view(-1))

    @classmethod
    def turned(cls, inputs: Tensor, weights: Tensor, count: int) -> Table:
        """From the same two, for the gradient of so many inputs."""
        readers, order = inputs.where(weights != 0, count).flatten().sort(stable=True)
        starts = torch.searchsorted(readers, torch.arange(count + 1, device=inputs.device))
        return cls(starts, order // inputs.shape[1], weights.flatten().index_select(0, order))
