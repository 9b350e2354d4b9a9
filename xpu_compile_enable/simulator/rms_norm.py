"""The fused RMS norm that XPU has from torch 2.12. The CPU has no kernel for its backward."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from . import intel
from .facts import torch_is_at_least
from .races import with_other_last_bits

_BACKWARD = "aten::_fused_rms_norm_backward"


def _forward(
    input: Tensor, shape: Sequence[int], weight: Tensor | None, eps: float | None
) -> tuple[Tensor, Tensor]:
    values = input.to(torch.promote_types(input.dtype, torch.float32))
    eps = torch.finfo(values.dtype).eps if eps is None else eps
    scale = (values.square().mean([*range(-len(shape), 0)], keepdim=True) + eps).rsqrt()
    output = values * scale if weight is None else values * scale * weight
    return output.to(input.dtype).contiguous(), scale


def _backward(
    grad: Tensor,
    input: Tensor,
    shape: Sequence[int],
    scale: Tensor,
    weight: Tensor | None,
    wanted: Sequence[bool],
) -> tuple[Any, Any]:
    normal, weighted = input * scale, grad.to(scale) * (1 if weight is None else weight)
    along = (weighted * normal).mean([*range(-len(shape), 0)], keepdim=True)
    of_input = ((weighted - normal * along) * scale).to(input.dtype).contiguous()
    width = math.prod(shape)
    if intel.faults_of(_BACKWARD) and width > 1024 and input.numel() < 40 * width:
        of_input = with_other_last_bits(of_input)  # `When.FEW_LONG_ROWS`
    of_weight = None
    if weight is not None and wanted[1]:
        of_weight = (grad * normal).reshape(-1, *shape).sum(0).to(weight.dtype)
    return of_input if wanted[0] else None, of_weight


KERNELS: dict[str, Any] = {}
if torch_is_at_least(intel.FUSED_RMS_NORM_SINCE):
    KERNELS = {"aten::_fused_rms_norm": _forward, _BACKWARD: _backward}
