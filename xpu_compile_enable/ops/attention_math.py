"""torch's unfused attention. It keeps every score, but it repeats and has every derivative."""

from __future__ import annotations

import math

import torch
from torch import Tensor

from .._core import torch_private

_backends = torch.backends.cuda  # despite the name, these switches hold for every device


def only_math_is_allowed() -> bool:
    """The switch for oneDNN's kernel has no say, since older `sdpa_kernel`s leave it on."""
    return _backends.math_sdp_enabled() and not (
        _backends.flash_sdp_enabled()
        or _backends.mem_efficient_sdp_enabled()
        or _backends.cudnn_sdp_enabled()
    )


def attend(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    dropout: float,
    causal: bool,
    scale: float | None,
    grouped: bool,
) -> Tensor:
    if mask is not None and mask.dtype == torch.bool:
        mask = torch.zeros_like(mask, dtype=query.dtype).masked_fill(~mask, -math.inf)
    if mask is not None and causal:  # fused kernels take both, and math does not
        shape = query.shape[-2], key.shape[-2]
        later = torch.ones(shape, dtype=torch.bool, device=query.device).triu(1)
        mask, causal = torch.where(later, -math.inf, mask), False
    options = {"enable_gqa": True} if grouped else {}
    function = torch_private.find_operator("aten::_scaled_dot_product_attention_math")
    return function(query, key, value, mask, dropout, causal, scale=scale, **options)[0]
