"""What the backward of connectionist temporal classification is given."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor


class Options(NamedTuple):
    frames: Sequence[int]  # the length of each input sequence
    labels: Sequence[int]  # the length of each target
    blank: int
    zero_infinity: bool

    def table(self, targets: Tensor) -> Tensor:
        """[3, batch]: each sequence's frames, its labels, and its start in the flat targets."""
        if targets.dim() == 2:
            starts = [row * targets.shape[1] for row in range(len(self.labels))]
        else:
            starts = [0, *itertools.accumulate(self.labels)][:-1]
        return torch.tensor([self.frames, self.labels, starts], device=targets.device)

    def log_alpha(self, log_probs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """The losses and the forward variables, from the stock forward, which is deterministic."""
        return torch.ops.aten._ctc_loss.default(log_probs, targets, *self[:3])
