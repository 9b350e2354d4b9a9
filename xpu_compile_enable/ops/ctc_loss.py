"""The backward of ctc_loss.

Its backward variables are the forward variables of the reversed problem, so the stock forward,
which is deterministic, computes them. What is left is a sum of each class's states.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Callable, Union

import torch
import torch.nn.functional as F
from torch import Tensor

from ..primitives import scatter
from .rows import Call
from .samples import Sample, integers, learned

Lengths = Union[Tensor, Sequence[int]]


def backward(
    call: Call,
    grad: Tensor,
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: Lengths,
    target_lengths: Lengths,
    loss: Tensor,
    log_alpha: Tensor,
    blank: int,
    zero_infinity: bool,
) -> Tensor:
    frames, labels = (
        x.tolist() if isinstance(x, Tensor) else x for x in (input_lengths, target_lengths)
    )
    (steps, batch, classes), states, device = log_probs.shape, log_alpha.shape[2], log_probs.device
    if targets.dim() == 2:
        starts = [row * targets.shape[1] for row in range(batch)]
    else:
        starts = [0, *itertools.accumulate(labels)][:batch]
    frame_count, label_count, start = torch.tensor([frames, labels, starts], device=device)[
        :, :, None
    ]
    ramp = torch.arange(max(steps, states, batch), device=device)
    item, step, state = ramp[:batch, None], ramp[:steps], ramp[:states]

    # A state is a label or the blank between two. Those past a target's end get the blank too.
    last_step, last_state = frame_count - 1 - step, 2 * label_count - state
    pool = F.pad(targets.flatten().to(device, torch.int64), (0, 1), value=blank)
    label = pool[(start + state // 2).where((last_state > 0) & (state % 2 == 1), -1)]
    back_step, back_state = last_step.clamp(min=0), last_state.clamp(min=0)
    _, log_beta = torch.ops.aten._ctc_loss.default(
        log_probs[back_step.T, item.T], label.gather(1, back_state[:, 1::2]), frames, labels, blank
    )

    # Each state's share of the likelihood, as [batch, states, steps].
    shares = log_beta[item[:, None], back_step[:, None], back_state[:, :, None]]
    del log_beta
    shares.add_(log_alpha.mT).add_(loss[:, None, None])
    shares.sub_(log_probs.permute(1, 2, 0).gather(1, label[:, :, None].expand_as(shares))).exp_()
    shares.masked_fill_(last_state[:, :, None] < 0, 0)
    by_class = log_probs.new_zeros(batch, classes, steps)
    scatter.add(by_class, label[:, :, None].expand_as(shares), shares, call.route)
    del shares

    # As in the stock kernel, a loss or a log-probability that is infinite gives NaN.
    result = log_probs.exp().sub_(by_class.permute(2, 0, 1)).add_(log_probs, alpha=0)
    result *= grad.add(loss, alpha=0)[:, None]
    unused = last_step < 0
    if zero_infinity:
        unused |= loss[:, None] == torch.inf
    return result.masked_fill_(unused.T[:, :, None], 0).contiguous()


def _loss(scores: Tensor, targets: Tensor) -> Tensor:
    (steps, batch, _), labels = scores.shape, targets.shape[1]
    lengths = [steps - row % 3 for row in range(batch)], [labels - row % 4 for row in range(batch)]
    return _in_float32(scores, targets, *lengths)


def _loss_with_tensors(scores: Tensor, targets: Tensor) -> Tensor:
    """This overload is torch's choice only for tensor subclasses, as under torch.compile."""
    lengths = (targets.new_full([len(targets)], n) for n in (len(scores), targets.shape[1]))
    log_probs = scores.to(torch.promote_types(scores.dtype, torch.float32)).log_softmax(2)
    return torch.ops.aten._ctc_loss.Tensor(log_probs, targets, *lengths)[0].to(scores.dtype)


def _in_float32(scores: Tensor, targets: Tensor, *lengths: list[int]) -> Tensor:
    """The stock forward takes no half precision."""
    log_probs = scores.to(torch.promote_types(scores.dtype, torch.float32)).log_softmax(2)
    return F.ctc_loss(log_probs, targets, *lengths).to(scores.dtype)  # type: ignore[arg-type]


def _inputs(steps: int, batch: int, classes: int, labels: int) -> Callable[[], tuple[Tensor, ...]]:
    return lambda: (learned(steps, batch, classes), 1 + integers(classes - 1, batch, labels))


SAMPLES = (
    Sample("ctc_loss", _loss, _inputs(17, 4, 6, 5)),
    Sample("ctc_loss, tensor lengths", _loss_with_tensors, _inputs(9, 3, 6, 3)),
)
BENCHMARKS = (Sample("ctc_loss", _loss, _inputs(128, 64, 37, 25)),)
