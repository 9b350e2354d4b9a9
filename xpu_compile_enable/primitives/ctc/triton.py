"""The CTC gradient in two kernels, with the stock forward between them."""

from __future__ import annotations

import torch
import triton.language as tl
from torch import Tensor

from ...runtime.launching import Kernel
from ...runtime.memory import unfilled
from ...runtime.tuning import Tuning, blocks
from .rules import Options

_REVERSE = Tuning(nvidia=dict(BLOCK=128, num_warps=2), intel=dict(BLOCK=64, num_warps=4))
_GRADIENT = Tuning(
    nvidia=dict(CLASSES=64, STATES=32, num_warps=2), intel=dict(CLASSES=16, STATES=16, num_warps=4)
)


def gradient(
    log_probs: Tensor,
    targets: Tensor,
    log_alpha: Tensor,
    loss: Tensor,
    grad: Tensor,
    options: Options,
) -> Tensor:
    (steps, batch, classes), states, device = log_probs.shape, log_alpha.shape[2], log_probs.device
    table, sizes = options.table(targets), (steps, batch, classes, states)
    result = unfilled(log_probs.shape, log_probs.dtype, device)  # holds the reversed input first
    backwards = unfilled((batch, states // 2 + 1), torch.int64, device)
    grid = steps * batch, 1
    _reverse(grid, log_probs, targets, table, result, backwards, *sizes, **_REVERSE.on(device))
    _, log_beta = options.log_alpha(result, backwards)
    tuning = _GRADIENT.on(device)
    _sum_states(
        (steps * batch, blocks(classes, tuning["CLASSES"])),
        log_probs, targets, table, log_alpha, log_beta, loss, grad, result, *sizes,
        log_beta.shape[2], options.blank, int(options.zero_infinity), **tuning,
    )  # fmt: skip
    return result


@Kernel
def _reverse(
    log_probs: tl.tensor,
    targets: tl.tensor,
    table: tl.tensor,
    reversed_probs: tl.tensor,
    reversed_targets: tl.tensor,
    steps: int,
    batch: int,
    classes: int,
    states: int,
    BLOCK: tl.constexpr,
) -> None:
    row = tl.program_id(0).to(tl.int64)
    step, item = row // batch, row % batch
    source = log_probs + (tl.maximum(tl.load(table + item) - 1 - step, 0) * batch + item) * classes
    for start in range(0, classes, BLOCK):
        own = start + tl.arange(0, BLOCK)
        tl.store(
            reversed_probs + row * classes + own,
            tl.load(source + own, own < classes),
            own < classes,
        )
    if step == 0:
        labels, room = tl.load(table + batch + item), states // 2 + 1
        last = targets + tl.load(table + 2 * batch + item) + labels - 1
        for start in range(0, room, BLOCK):
            own = start + tl.arange(0, BLOCK)
            tl.store(
                reversed_targets + item * room + own,
                tl.load(last - own, own < labels, 0),
                own < room,
            )


@Kernel
def _sum_states(
    log_probs: tl.tensor,
    targets: tl.tensor,
    table: tl.tensor,
    log_alpha: tl.tensor,
    log_beta: tl.tensor,
    losses: tl.tensor,
    grad: tl.tensor,
    result: tl.tensor,
    steps: int,
    batch: int,
    classes: int,
    states: int,
    beta_states: int,
    blank: int,
    zero_infinity: int,
    CLASSES: tl.constexpr,
    STATES: tl.constexpr,
) -> None:
    """Each program computes the gradient for some classes of one frame."""
    row = tl.program_id(0).to(tl.int64)
    step, item = row // batch, row % batch
    frames, last, loss = (
        tl.load(table + item),
        2 * tl.load(table + batch + item),
        tl.load(losses + item),
    )
    used = (step < frames) & ((zero_infinity == 0) | (loss != float("inf")))
    targets += tl.load(table + 2 * batch + item)
    log_alpha += (item * steps + step) * states
    log_beta += (item * steps + frames - 1 - step) * beta_states + last
    own = tl.program_id(1) * CLASSES + tl.arange(0, CLASSES)

    total = tl.zeros([CLASSES], loss.dtype)
    for start in range(0, tl.where(used, last + 1, 0).to(tl.int32), STATES):
        state = start + tl.arange(0, STATES)
        label = tl.load(targets + state // 2, (state < last) & (state % 2 == 1), 0)
        label = tl.where(state % 2 == 1, label, blank)
        live = (state <= last) & (label >= 0) & (label < classes)
        paths = tl.load(log_alpha + state, live, float("-inf")) + tl.load(log_beta - state, live, 0)
        share = tl.exp(paths + loss - tl.load(log_probs + row * classes + label, live, 0))
        total += tl.sum(tl.where(label[None, :] == own[:, None], share[None, :], 0), 1)

    log_prob = tl.load(log_probs + row * classes + own, own < classes, 0)
    value = (tl.exp(log_prob) - total) * tl.load(grad + item)
    # Two steps, as Triton's interpreter cannot join a scalar's comparison of floats to a block's.
    value = tl.where(log_prob == float("-inf"), float("nan"), value)
    value = tl.where(loss == float("inf"), float("nan"), value)
    tl.store(result + row * classes + own, tl.where(used, value, 0), own < classes)
