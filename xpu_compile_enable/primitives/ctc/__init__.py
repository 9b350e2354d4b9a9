"""The gradient of the CTC loss.

CTC's backward variables (beta) are the forward variables (alpha) of the reversed problem, so the
stock forward can compute them. What is left is to add up, for each class, the states that emit it.
A *state* is one label of a target, or one of the blanks around the labels.
"""

from __future__ import annotations

from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from ...runtime.routes import Primitive
from ...runtime.self_check import wave
from . import plain
from .rules import Options

__all__ = ["Options", "gradient"]


def gradient(
    log_probs: Tensor,
    targets: Tensor,
    log_alpha: Tensor,
    loss: Tensor,
    grad: Tensor,
    options: Options,
    route: str,
) -> Tensor:
    """As in the stock kernel, a loss or a log-probability that is infinite gives NaN."""
    if not log_probs.numel():
        return torch.zeros_like(log_probs)
    targets = targets.to(log_probs.device, torch.int64)
    tensors = (tensor.contiguous() for tensor in (log_probs, targets, log_alpha, loss, grad))
    return GRADIENT(route, *tensors, options)


def _triton() -> ModuleType:
    from . import triton

    return triton


def _example(dtype: torch.dtype) -> tuple[Any, ...]:
    log_probs, targets = wave(dtype, 9, 2, 5).log_softmax(2), torch.tensor([1, 3, 3, 4, 2, 1])
    options = Options([9, 6], [4, 2], 0, False)
    loss, log_alpha = options.log_alpha(log_probs, targets)
    return log_probs, targets, log_alpha, loss, torch.ones_like(loss), options


GRADIENT = Primitive(
    "ctc", plain.gradient, lambda: _triton().gradient, lambda values, *_: (values.dtype,), _example
)
