"""The backward of reflection and replication padding, 1-D to 3-D."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from ..primitives import axes
from ..primitives.axes import Rule
from ..runtime.tensors import looks_channels_last
from .call import Call
from .samples import Sample, of_shape


def _backward(rule: Rule, call: Call, grad: Tensor, input: Tensor, pads: Sequence[int]) -> Tensor:
    rank = len(pads) // 2
    sides = list(zip(input.shape[::-1], pads[::2], pads[1::2]))[::-1]
    by_axis = [axes.padding(rule, *side) for side in sides]
    if input.dim() - rank not in (1, 2) or grad.shape[:-rank] != input.shape[:-rank]:
        shapes = f"{list(grad.shape)} and {list(input.shape)}"
        raise RuntimeError(f"the gradient and input of {rank}-D padding do not fit: {shapes}")
    if rule == Rule.REFLECT and any(max(before, after) >= side for side, before, after in sides):
        raise RuntimeError(f"the padding {pads} must be less than the sides of {list(input.shape)}")
    channels_last = input.is_cpu and input.dim() == rank + 2 and looks_channels_last(input)
    if grad.is_complex():
        parts = (
            axes.backward(part, by_axis, channels_last, call.route)
            for part in (grad.real, grad.imag)
        )
        return torch.complex(*parts)
    return axes.backward(grad, by_axis, channels_last, call.route)


reflect_backward = partial(_backward, Rule.REFLECT)
replicate_backward = partial(_backward, Rule.REPLICATE)


def _pad(mode: str, pads: tuple[int, ...], *shape: int) -> Sample:
    name = f"pad {mode} {len(shape) - 2}-D"
    return Sample(name, partial(F.pad, pad=pads, mode=mode), of_shape(*shape))


SAMPLES = tuple(
    _pad(mode, (3, 2, -1, 4, 1, 1)[: 2 * rank], 2, 3, *(4, 6, 7)[-rank:])
    for mode in ("reflect", "replicate")
    for rank in (1, 2, 3)
)
BENCHMARKS = (
    _pad("reflect", (3,) * 4, 8, 64, 256, 256),
    _pad("replicate", (3,) * 4, 8, 64, 256, 256),
    _pad("replicate", (1,) * 6, 2, 32, 64, 64, 64),
)
