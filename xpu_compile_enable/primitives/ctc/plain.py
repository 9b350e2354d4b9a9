"""The CTC gradient, by plain operations."""

from __future__ import annotations

import torch
import torch.nn.functional as F
from torch import Tensor

from ..scatter.plain import add_into
from .rules import Options


def gradient(
    log_probs: Tensor,
    targets: Tensor,
    log_alpha: Tensor,
    loss: Tensor,
    grad: Tensor,
    options: Options,
) -> Tensor:
    (steps, batch, classes), states, device = log_probs.shape, log_alpha.shape[2], log_probs.device
    frame_count, label_count, start = options.table(targets)[:, :, None]
    ramp = torch.arange(max(steps, states, batch), device=device)
    item, step, state = ramp[:batch, None], ramp[:steps], ramp[:states]

    # A state is a label or the blank between two. States past a target's end count as blanks.
    last_step, last_state = frame_count - 1 - step, 2 * label_count - state
    pool = F.pad(targets.flatten(), (0, 1), value=options.blank)
    label = pool[(start + state // 2).where((last_state > 0) & (state % 2 == 1), -1)]
    back_step, back_state = last_step.clamp(min=0), last_state.clamp(min=0)
    backwards = log_probs[back_step.T, item.T], label.gather(1, back_state[:, 1::2])
    _, log_beta = options.log_alpha(*backwards)

    # Each state's share of the likelihood, as [batch, states, steps].
    shares = log_beta[item[:, None], back_step[:, None], back_state[:, :, None]]
    del backwards, log_beta
    shares.add_(log_alpha.mT).add_(loss[:, None, None])
    shares.sub_(log_probs.permute(1, 2, 0).gather(1, label[:, :, None].expand_as(shares))).exp_()
    shares.masked_fill_(last_state[:, :, None] < 0, 0)
    by_class = log_probs.new_zeros(batch, classes, steps)
    add_into(by_class, label[:, :, None].expand_as(shares), shares)
    del shares

    # Zero times a loss or a log-probability is NaN where that is infinite.
    result = log_probs.exp().sub_(by_class.permute(2, 0, 1)).add_(log_probs, alpha=0)
    result *= grad.add(loss, alpha=0)[:, None]
    unused = last_step < 0
    if options.zero_infinity:
        unused |= loss[:, None] == torch.inf
    return result.masked_fill_(unused.T[:, :, None], 0).contiguous()
