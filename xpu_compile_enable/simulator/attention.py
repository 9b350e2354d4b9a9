"""scaled_dot_product_attention, with the choice of kernel that torch makes on XPU.

torch's own choice fails on the simulated device. Every kernel here computes the unfused algorithm.
"""

from __future__ import annotations

from functools import partial
from typing import Any

import torch
from torch import Tensor

from .._core import torch_private
from .._core.undo import Undo
from . import intel
from .facts import torch_is_at_least
from .races import with_other_last_bits

aten = torch.ops.aten
_backends = torch.backends.cuda  # despite the name, these switches hold for every device
_ONEDNN = "aten::_scaled_dot_product_fused_attention_overrideable"
_ONEDNN_MAX_WIDTH = 256
# torch.func reaches the composite kernel by these. Its wrappers of tensors may lack XPU's keys.
_KEYS_OF_TRANSFORMS = ("AutogradOther", "FuncTorchBatched", "FuncTorchVmapMode")
_registrations = Undo()  # never closed


def _choose_and_attend(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    **options: Any,
) -> Tensor:
    if not query.dtype == key.dtype == value.dtype:
        raise RuntimeError("Expected query, key, and value to have the same dtype")
    if attn_mask is not None and attn_mask.dtype == torch.bool:
        attn_mask = torch.zeros_like(attn_mask, dtype=query.dtype).where(attn_mask, -torch.inf)
    arguments = query, key, value, attn_mask, dropout_p, is_causal
    if torch_is_at_least(intel.ATTENTION_HAS_A_CHOICE_SINCE):
        if not dropout_p and _onednn_takes(query, key, value, attn_mask):
            return torch_private.find_operator(_ONEDNN)(*arguments, scale=options.get("scale"))[0]
        if not _another_kernel_is_allowed():
            raise RuntimeError("No available kernel. Aborting execution.")
    return aten._scaled_dot_product_attention_math(*arguments, **options)[0]


def _onednn_takes(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None) -> bool:
    """It has no backward, and until that came, nothing asked whether determinism is on."""
    inputs = query, key, value
    learns = any(tensor is not None and tensor.requires_grad for tensor in (*inputs, mask))
    return (
        bool(intel.faults_of(_ONEDNN))
        and torch._C._get_overrideable_sdp_enabled()
        and not torch_private.inside_torch_func()()
        and not (learns and torch.is_grad_enabled())
        and query.dtype != torch.float64
        and all(t.dim() == 4 and t.stride(3) == 1 and t.numel() > 0 for t in inputs)
        and query.shape[:2] == key.shape[:2] == value.shape[:2]
        and query.shape[3] == value.shape[3] <= _ONEDNN_MAX_WIDTH
    )


def _another_kernel_is_allowed() -> bool:
    """Intel's flash kernel has atomics, and is refused under determinism."""
    return (
        _backends.math_sdp_enabled()
        or (
            _backends.mem_efficient_sdp_enabled()
            and torch_is_at_least(intel.EFFICIENT_IS_MATH_SINCE)
        )
        or (_backends.flash_sdp_enabled() and not torch.are_deterministic_algorithms_enabled())
    )


def _onednn(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_bias: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    return_debug_mask: bool = False,
    scale: float | None = None,
) -> tuple[Any, ...]:
    """The real kernel's race shows in rare calls. Here the last bits change in every call."""
    arguments = query, key, value, attn_bias, dropout_p, is_causal
    exact = aten._scaled_dot_product_attention_math(*arguments, scale=scale)[0]
    output = torch.empty_like(query).copy_(with_other_last_bits(exact))
    log_sum = query.new_zeros(query.shape[:3], dtype=torch.float32)
    seed, offset = (torch.zeros((), dtype=torch.int64, device="cpu") for _ in range(2))
    return output, log_sum, None, None, query.shape[2], key.shape[2], seed, offset, None


def install() -> None:
    """The kernel stands for torch's composite one, which a plugin may hide and still call."""
    name = "aten::scaled_dot_product_attention"
    for key in ("XPU", "AutogradXPU"):
        torch_private.register_kernel(
            _registrations, name, key, _choose_and_attend, overridable=True
        )
    if intel.faults_of(_ONEDNN):
        torch_private.register_kernel(_registrations, _ONEDNN, "XPU", _onednn)

    overload = aten.scaled_dot_product_attention.default
    stock, composite = overload._op_dk, torch._C.DispatchKey.CompositeImplicitAutograd

    def call_by_key(key: Any, *args: Any, **kwargs: Any) -> Tensor:
        if key == composite and args and args[0].is_xpu:
            return _choose_and_attend(*args, **kwargs)
        return stock(key, *args, **kwargs)

    overload._op_dk = call_by_key
    for key in _KEYS_OF_TRANSFORMS:
        torch_private.register_kernel(_registrations, name, key, partial(call_by_key, composite))
