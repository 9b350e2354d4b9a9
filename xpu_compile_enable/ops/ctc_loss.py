"""The backward of ctc_loss."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Callable, Union

import torch
import torch.nn.functional as F
from torch import Tensor

from ..primitives import ctc
from .call import Call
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
        x.flatten().tolist() if isinstance(x, Tensor) else x
        for x in (input_lengths, target_lengths)
    )
    options = ctc.Options(frames, labels, blank, zero_infinity)
    if targets.dim() == 1 and not targets.is_contiguous():
        targets = _as_the_forward_read_them(targets, log_probs, loss, options)
    return ctc.gradient(log_probs, targets, log_alpha, loss, grad, options, call.route)


def _as_the_forward_read_them(
    targets: Tensor, log_probs: Tensor, loss: Tensor, options: ctc.Options
) -> Tensor:
    """The labels behind `loss`, for concatenated targets that have a stride.

    Stock kernels step through a sequence by the stride, but find its start as if there were none.
    A forward that was given a copy, as when XPU runs it on the CPU, has read the right labels.
    """
    copy = targets.contiguous()
    if torch.equal(options.log_alpha(log_probs, copy.to(log_probs.device))[0], loss):
        return copy
    starts = itertools.accumulate(options.labels, initial=int(targets.storage_offset()))
    sequences = zip(options.labels, starts)
    return torch.cat([targets.as_strided([n], targets.stride(), start) for n, start in sequences])


def _loss(scores: Tensor, targets: Tensor) -> Tensor:
    (steps, batch, _), labels = scores.shape, targets.shape[1]
    lengths = [steps - row % 3 for row in range(batch)], [labels - row % 4 for row in range(batch)]
    return F.ctc_loss(_log_probs(scores), targets, *lengths).to(scores.dtype)  # type: ignore[arg-type]


def _loss_with_tensors(scores: Tensor, targets: Tensor) -> Tensor:
    """Call the `.Tensor` overload, which torch picks only for subclasses, as when compiling."""
    lengths = (targets.new_full([len(targets)], n) for n in (len(scores), targets.shape[1]))
    return torch.ops.aten._ctc_loss.Tensor(_log_probs(scores), targets, *lengths)[0].to(
        scores.dtype
    )


def _log_probs(scores: Tensor) -> Tensor:
    """In float32 or wider, because the stock forward does not take half precision."""
    return scores.to(torch.promote_types(scores.dtype, torch.float32)).log_softmax(2)


def _inputs(steps: int, batch: int, classes: int, labels: int) -> Callable[[], tuple[Tensor, ...]]:
    return lambda: (learned(steps, batch, classes), 1 + integers(classes - 1, batch, labels))


SAMPLES = (
    Sample("ctc_loss", _loss, _inputs(17, 4, 6, 5)),
    Sample("ctc_loss, tensor lengths", _loss_with_tensors, _inputs(9, 3, 6, 3)),
)
BENCHMARKS = (Sample("ctc_loss", _loss, _inputs(128, 64, 37, 25)),)
