"""The fused optimizers and GradScaler.

In float32, a fused optimizer takes the steps of the plain one, and so reaches the same bits.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any, Optional

import torch
from torch import Tensor

from .lists import each
from .precision import wide

Tensors = list[Tensor]
Maybe = Optional[Tensor]


@contextlib.contextmanager
def _in_working_precision(*lists: Tensors) -> Iterator[list[Tensors]]:
    """Copies that may be changed in place. They are rounded once, when they are written back."""
    copies = [[*map(wide, tensors)] for tensors in lists]
    yield copies
    for tensor, copy in zip(sum(lists, []), sum(copies, [])):
        if copy is not tensor:
            tensor.copy_(copy)


def _gradients(grads: Tensors, maximize: bool, scale: Maybe, overflow: Maybe) -> Tensors:
    """The gradients to descend along. There are none if GradScaler has found an overflow."""
    if not grads or (overflow is not None and overflow.item()):
        return []
    unscaled = [*map(wide, grads if scale is None else each("div_", grads, scale.reshape(())))]
    return each("mul", unscaled, -1) if maximize else unscaled


def adam(is_decoupled: bool, params: Tensors, grads: Tensors, *inputs: Any) -> None:
    *moments, steps, rate, beta1, beta2, decay, eps, amsgrad = inputs[:-3]
    if not (grads := _gradients(grads, *inputs[-3:])):
        return
    rate, steps = float(rate), torch.stack(steps).flatten().tolist()
    with _in_working_precision(params, *moments) as (params, means, squares, largest):
        if decay and is_decoupled:
            each("mul_", params, 1 - rate * decay)
        elif decay:
            grads = each("add", grads, params, decay)
        each("lerp_", means, grads, 1 - beta1)
        each("addcmul_", each("mul_", squares, beta2), grads, grads, 1 - beta2)
        spreads = each("sqrt", each("maximum_", largest, squares) if amsgrad else squares)
        each("div_", spreads, [(1 - beta2**step) ** 0.5 for step in steps])
        sizes = [-(rate / (1 - beta1**step)) for step in steps]
        each("addcdiv_", params, means, each("add_", spreads, eps), sizes)


def sgd(params: Tensors, grads: Tensors, velocities: Tensors, *options: Any) -> None:
    decay, momentum, rate, dampening, nesterov, maximize, is_first, *scaling = options
    if not (grads := _gradients(grads, maximize, *scaling)):
        return
    with _in_working_precision(params, velocities) as (params, velocities):
        grads = each("add", grads, params, decay) if decay else grads
        if momentum:
            if is_first:
                for velocity, grad in zip(velocities, grads):
                    velocity.copy_(grad)
            else:
                each("add_", each("mul_", velocities, momentum), grads, 1 - dampening)
            grads = each("add", grads, velocities, momentum) if nesterov else velocities
        each("add_", params, grads, -float(rate))


def adagrad(params: Tensors, grads: Tensors, totals: Tensors, steps: Any, *options: Any) -> None:
    rate, rate_decay, decay, eps = options[:4]
    if not (grads := _gradients(grads, *options[4:])):
        return
    steps = torch.stack(steps).flatten().tolist()
    with _in_working_precision(params, totals) as (params, totals):
        grads = each("add", grads, params, decay) if decay else grads
        spreads = each("add_", each("sqrt", each("addcmul_", totals, grads, grads, 1)), eps)
        sizes = [-float(rate) / (1 + (step - 1) * rate_decay) for step in steps]
        each("addcdiv_", params, grads, spreads, sizes)


def are_float32(grads: Tensors, *_: Tensor) -> bool:
    """Then unscaling is one operation of IEEE 754."""
    return all(grad.dtype == torch.float32 for grad in grads)


def unscale(grads: Tensors, overflow: Tensor, inverse: Tensor) -> None:
    for grad in grads:
        overflow.masked_fill_(~grad.isfinite().all(), 1)
        grad.mul_(inverse.reshape(()))


def update_scale(
    scale: Tensor, streak: Tensor, overflow: Tensor, growth: float, backoff: float, interval: int
) -> Tensor:
    failed = (overflow != 0).reshape(())
    longer, grown = (streak + 1).masked_fill(failed, 0), scale * growth
    is_due = (longer == interval).reshape(())
    streak.copy_(longer.masked_fill(is_due, 0))
    return scale.copy_(
        (scale * backoff).where(failed, grown.where(is_due & grown.isfinite(), scale))
    )
