"""The foreach operators, the fused optimizers and GradScaler.

In float32, a fused optimizer takes the steps of the plain one, and so reaches the same bits.
"""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator, Sequence
from typing import Any, Optional

import torch
from torch import Tensor

from ..._core.torch_private import find_operator
from ..rows import Call
from .precision import wide

Tensors = Sequence[Tensor]
Maybe = Optional[Tensor]

_METHODS = {"maximum": "clamp_min", "minimum": "clamp_max"}
_REDUCTIONS = ("max", "norm")
_JOINED, _MOST_JOINED = 2**18, 128  # elements of one tensor, and tensors


def for_each(call: Call) -> list[Tensor] | None:
    """Serve a foreach operator by the operator of the same name."""
    name = call.form.name.partition("_foreach_")[2].partition(".")[0].removesuffix("_")
    given = call.by_name()
    if isinstance(given.get("scalars"), Tensor):
        given["scalars"] = given["scalars"].tolist()
    lengths = {len(value) for value in given.values() if isinstance(value, list)}
    if len(lengths) != 1 or 0 in lengths:
        return NotImplemented
    columns = [v if isinstance(v, list) else itertools.repeat(v) for v in given.values()]
    calls, results = [*zip(*columns)], []
    for group in ([each] for each in calls) if name in _REDUCTIONS else _joinable(calls):
        results += _all(name, call.form.in_place, group)
    return None if call.form.in_place else results


def _joinable(calls: list[tuple[Any, ...]]) -> Iterator[list[tuple[Any, ...]]]:
    """Runs of calls that can be one call, on their tensors laid end to end."""

    def likeness(inputs: tuple[Any, ...]) -> Any:
        tensors = [value for value in inputs if isinstance(value, Tensor)]
        size = tensors[0].numel()
        if size > _JOINED or not all(
            t.shape == tensors[0].shape and t.is_contiguous() for t in tensors
        ):
            return object()
        return [(v.dtype, v.device, not v.dim()) if isinstance(v, Tensor) else v for v in inputs]

    for _, run in itertools.groupby(calls, likeness):
        while group := [*itertools.islice(run, _MOST_JOINED)]:
            yield group


def _all(name: str, in_place: bool, calls: list[tuple[Any, ...]]) -> list[Tensor]:
    if len(calls) == 1:
        return [_one(name, in_place, *calls[0])]
    columns = [*zip(*calls)]
    likes = next(column for column in columns if isinstance(column[0], Tensor))
    joined = [
        torch.cat([t.view(-1) for t in c]) if isinstance(c[0], Tensor) else c[0] for c in columns
    ]
    parts = _one(name, in_place, *joined).split([like.numel() for like in likes])
    results = [part.view(like.shape) for part, like in zip(parts, likes)]
    if in_place:
        find_operator("aten::_foreach_copy_")(likes, results)
    return results


def _one(name: str, in_place: bool, *inputs: Any) -> Tensor:
    if name == "norm":
        return torch.linalg.vector_norm(*inputs[:2], dtype=inputs[2])
    options = {}
    if name in ("addcmul", "addcdiv") or (name in ("add", "sub") and len(inputs) == 3):
        options, inputs = {"alpha" if len(inputs) == 3 else "value": inputs[-1]}, inputs[:-1]
    owner, suffix = (Tensor, "_") if in_place else (torch, "")
    return getattr(owner, _METHODS.get(name, name) + suffix)(*inputs, **options)


@contextlib.contextmanager
def _in_working_precision(*tensors: Tensor) -> Iterator[list[Tensor]]:
    """Copies that may be changed in place. They are rounded once, when they are written back."""
    copies = [*map(wide, tensors)]
    yield copies
    for tensor, copy in zip(tensors, copies):
        if copy is not tensor:
            tensor.copy_(copy)


def _gradients(grads: Tensors, maximize: bool, scale: Maybe, overflow: Maybe) -> Iterator[Tensor]:
    """The gradients to descend along. There are none if GradScaler has found an overflow."""
    if overflow is None or not overflow.item():
        for grad in grads:
            unscaled = wide(grad if scale is None else grad.div_(scale.reshape(())))
            yield -unscaled if maximize else unscaled


def adam(is_decoupled: bool, params: Tensors, grads: Tensors, *inputs: Any) -> None:
    *moments, steps, rate, beta1, beta2, decay, eps, amsgrad = inputs[:-3]
    rate, steps = float(rate), torch.stack(steps).flatten().tolist()
    by_tensor = zip(_gradients(grads, *inputs[-3:]), steps, params, *moments[: 2 + amsgrad])
    for grad, step, *state in by_tensor:
        with _in_working_precision(*state) as (param, mean, square, *largest):
            if decay and is_decoupled:
                param.mul_(1 - rate * decay)
            elif decay:
                grad = grad.add(param, alpha=decay)
            mean.lerp_(grad, 1 - beta1)
            square.mul_(beta2).addcmul_(grad, grad, value=1 - beta2)
            spread = (largest[0].clamp_min_(square) if amsgrad else square).sqrt()
            spread = (spread / (1 - beta2**step) ** 0.5).add_(eps)
            param.addcdiv_(mean, spread, value=-(rate / (1 - beta1**step)))


def sgd(params: Tensors, grads: Tensors, velocities: Tensors, *options: Any) -> None:
    decay, momentum, rate, dampening, nesterov, maximize, is_first, *scaling = options
    columns = [params, velocities] if momentum else [params]
    for grad, *state in zip(_gradients(grads, maximize, *scaling), *columns):
        with _in_working_precision(*state) as (param, *kept):
            grad = grad.add(param, alpha=decay) if decay else grad
            for velocity in kept:
                if is_first:
                    velocity.copy_(grad)
                else:
                    velocity.mul_(momentum).add_(grad, alpha=1 - dampening)
                grad = grad.add(velocity, alpha=momentum) if nesterov else velocity
            param.add_(grad, alpha=-float(rate))


def adagrad(params: Tensors, grads: Tensors, totals: Tensors, steps: Any, *options: Any) -> None:
    rate, rate_decay, decay, eps = options[:4]
    steps = torch.stack(steps).flatten().tolist()
    for grad, step, *state in zip(_gradients(grads, *options[4:]), steps, params, totals):
        with _in_working_precision(*state) as (param, total):
            grad = grad.add(param, alpha=decay) if decay else grad
            total.addcmul_(grad, grad)
            size = float(rate) / (1 + (step - 1) * rate_decay)
            param.addcdiv_(grad, total.sqrt().add_(eps), value=-size)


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
