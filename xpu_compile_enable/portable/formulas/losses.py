"""The losses that torch has kernels for. It writes the others in terms of served operators."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ...primitives.ctc import Options
from .precision import promoted, wide, widened

_NONE, _MEAN = 0, 1  # torch's codes for a reduction


def _reduced(losses: Tensor, reduction: int) -> Tensor:
    return losses if reduction == _NONE else losses.mean() if reduction == _MEAN else losses.sum()


def _spread(grad: Tensor, slopes: Tensor, reduction: int) -> Tensor:
    return slopes * (grad / slopes.numel() if reduction == _MEAN else grad)


def _weighted(values: Tensor, weight: Tensor | None) -> Tensor:
    return values if weight is None else values * wide(weight)


@promoted(2)
def mse(x: Tensor, target: Tensor, reduction: int) -> Tensor:
    return _reduced((x - target).square(), reduction)


@widened
def mse_backward(grad: Tensor, x: Tensor, target: Tensor, reduction: int) -> Tensor:
    return _spread(grad, (x - target) * 2, reduction)


@promoted(2)
def smooth_l1(x: Tensor, target: Tensor, reduction: int, beta: float) -> Tensor:
    if beta < 0:
        raise RuntimeError("smooth_l1_loss does not support negative values for beta")
    size = (x - target).abs()
    return _reduced((size * size * 0.5 / beta).where(size < beta, size - beta * 0.5), reduction)


@widened
def smooth_l1_backward(
    grad: Tensor, x: Tensor, target: Tensor, reduction: int, beta: float
) -> Tensor:
    error = x - target
    return _spread(grad, (error / beta).clamp(-1, 1) if beta else error.sign(), reduction)


@promoted(2)
def huber(x: Tensor, target: Tensor, reduction: int, delta: float) -> Tensor:
    if delta <= 0:
        raise RuntimeError("huber_loss does not support non-positive values for delta")
    size = (x - target).abs()
    return _reduced((size * size * 0.5).where(size < delta, (size - delta / 2) * delta), reduction)


@widened
def huber_backward(grad: Tensor, x: Tensor, target: Tensor, reduction: int, delta: float) -> Tensor:
    return _spread(grad, (x - target).clamp(-delta, delta), reduction)


@widened
def soft_margin(x: Tensor, target: Tensor, reduction: int) -> Tensor:
    return _reduced(-F.logsigmoid(x * target), reduction)


@widened
def soft_margin_backward(grad: Tensor, x: Tensor, target: Tensor, reduction: int) -> Tensor:
    return _spread(grad, -target * (-x * target).sigmoid(), reduction)


@widened
def binary_cross_entropy(x: Tensor, target: Tensor, weight: Any, reduction: int) -> Tensor:
    if not ((x >= 0) & (x <= 1) & (target >= 0) & (target <= 1)).all():
        raise RuntimeError("all elements of input and target should be between 0 and 1")
    losses = (target - 1) * (-x).log1p().clamp(min=-100) - target * x.log().clamp(min=-100)
    return _reduced(_weighted(losses, weight), reduction)


@widened
def binary_cross_entropy_backward(
    grad: Tensor, x: Tensor, target: Tensor, weight: Any, reduction: int
) -> Tensor:
    return _spread(
        grad, _weighted((x - target) / ((1 - x) * x).clamp(min=1e-12), weight), reduction
    )


@promoted(2)
def binary_cross_entropy_with_logits(
    x: Tensor, target: Tensor, weight: Any, of_positives: Any, reduction: int
) -> Tensor:
    losses = _weighted(target * F.logsigmoid(x), of_positives) + (1 - target) * F.logsigmoid(-x)
    return _reduced(_weighted(-losses, weight), reduction)


def _classes(x: Tensor, target: Tensor, ignored: int) -> tuple[int, Tensor, Tensor]:
    """The classes' dimension, and along it each target's class and whether that counts."""
    dim = min(x.dim() - 1, 1)
    target = target.long().unsqueeze(dim) if x.dim() > 1 else target.long().reshape(1)
    counts = target != ignored
    return dim, target * counts, counts


def _class_weights(x: Tensor, chosen: Tensor, counts: Tensor, weight: Tensor | None) -> Tensor:
    return counts.to(x.dtype) if weight is None else wide(weight)[chosen].where(counts, 0)


def nll(x: Tensor, target: Tensor, weight: Tensor | None, reduction: int, ignored: int) -> Any:
    """The loss, and the total weight of the targets."""
    places = x.shape[:1] + x.shape[2:] if x.dim() > 1 else ()
    fits = x.dim() and (target.shape == places or (not places and target.shape == (1,)))
    if not fits or target.dtype not in (torch.int64, torch.uint8):
        return NotImplemented
    dim, chosen, counts = _classes(x, target, ignored)
    if weight is not None and weight.shape != (x.shape[dim],):
        return NotImplemented
    picked = wide(x.gather(dim, chosen))
    weights = _class_weights(picked, chosen, counts, weight)
    losses, total_weight = (-picked * weights).where(counts, 0), weights.sum()
    if reduction == _NONE:
        return losses.reshape(places).to(x.dtype), x.new_zeros(())
    loss = losses.sum() / total_weight if reduction == _MEAN else losses.sum()
    return loss.to(x.dtype), total_weight.to(x.dtype)


def nll_backward(
    grad: Tensor, x: Tensor, target: Tensor, weight: Any, reduction: int, ignored: int, _: Tensor
) -> Tensor:
    """The saved total weight is left aside, since half precision has rounded it."""
    (dim, chosen, counts), grad = _classes(x, target, ignored), wide(grad)
    weights = _class_weights(grad, chosen, counts, weight)
    if reduction == _NONE:
        grad = grad.reshape(chosen.shape)
    slopes = -weights * (grad / weights.sum() if reduction == _MEAN else grad)
    is_chosen = torch.zeros_like(x, dtype=torch.bool).scatter_(dim, chosen, True)
    return slopes.where(counts, 0).to(x.dtype).where(is_chosen, 0)


def ctc(log_probs: Tensor, targets: Tensor, *options: Any) -> Any:
    """The losses, and the forward variables as [batch, steps, states]."""
    frames, labels = (_as_list(lengths) for lengths in options[:2])
    if not _fit_for_ctc(log_probs, targets, frames, labels, options[2]):
        return NotImplemented
    targets, blank = targets.to(log_probs.device, torch.int64), options[2]
    frame_count, label_count, start = Options(frames, labels, blank, False).table(targets)[
        ..., None
    ]
    # A state is a label, or the blank before or after one.
    state = torch.arange(2 * max(labels) + 1, device=targets.device)
    exists = state <= 2 * label_count
    pool = F.pad(targets.flatten(), (0, 1), value=blank)
    label = pool[(start + state // 2).where(exists & (state % 2 == 1), -1)]
    may_skip = label != F.pad(label, (2, 0), value=blank)[:, :-2]
    emitted = wide(log_probs).gather(2, label.expand(len(log_probs), -1, -1))

    alpha = last = torch.full_like(emitted[0], -math.inf).masked_fill(state == 0, 0)
    history = []
    for step, emission in enumerate(emitted):
        before = F.pad(alpha, (2, 0), value=-math.inf)
        ways = torch.stack([alpha, before[:, 1:-1], before[:, :-2].where(may_skip, -math.inf)])
        alpha = (ways.logsumexp(0) + emission).where(exists & (step < frame_count), -math.inf)
        last = alpha.where(step < frame_count, last)
        history.append(alpha)
    losses = -last.where(state >= 2 * label_count - 1, -math.inf).logsumexp(1)
    return losses.to(log_probs.dtype), torch.stack(history, 1).to(log_probs.dtype)


def _as_list(lengths: Tensor | Sequence[int]) -> list[int]:
    return lengths.flatten().tolist() if isinstance(lengths, Tensor) else [*lengths]


def _fit_for_ctc(
    log_probs: Tensor, targets: Tensor, frames: list[int], labels: list[int], blank: int
) -> bool:
    if log_probs.dim() != 3 or not log_probs.numel() or targets.dim() not in (1, 2):
        return False
    steps, batch, classes = log_probs.shape
    if not (len(frames) == len(labels) == batch and 0 <= blank < classes):
        return False
    if targets.dim() == 1:
        holds_them = len(targets) == sum(labels)
    else:
        holds_them = len(targets) == batch and targets.shape[1] >= max(labels)
    return holds_them and min(frames + labels) >= 0 and max(frames) <= steps
