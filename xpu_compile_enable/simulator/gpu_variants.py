"""Python kernels for the calls that torch makes only on a GPU, and that no CPU kernel accepts."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from . import recurrent, rms_norm

aten = torch.ops.aten


def _softmax(into: Callable[..., Tensor], logits: Tensor, dim: int, half_to_float: bool) -> Tensor:
    """A GPU's softmax can take float16 and return float32."""
    logits = logits.float() if half_to_float else logits
    return into(logits, dim, False, out=logits.new_empty(0))


def _softmax_backward(
    into: Callable[..., Tensor],
    out: str,
    grad: Tensor,
    output: Tensor,
    dim: int,
    dtype: torch.dtype,
) -> Tensor:
    return into(grad, output, dim, grad.dtype, **{out: grad.new_empty(0)}).to(dtype)


def _lstm(*args: Any) -> Any:
    """Run an LSTM cell by cell. With gradients off, torch would hand the whole layer to oneDNN."""
    if not torch.is_grad_enabled():
        args = tree_map_only(Tensor, Tensor.detach, args)
    with torch.enable_grad():
        return aten.lstm.input._op_dk(torch._C.DispatchKey.CompositeImplicitAutograd, *args)


# Operators that have no derivative of their own, so autograd must see the operations inside them.
_COMPOSITES: dict[str, Callable[..., Any]] = {
    "aten::lstm.input": _lstm,
}

KERNELS: dict[str, Callable[..., Any]] = {
    **_COMPOSITES,
    **recurrent.KERNELS,
    **rms_norm.KERNELS,
    "aten::_lazy_clone": torch.clone,  # Copy-on-write cannot manage the device's memory.
    # This keeps nn.TransformerEncoder from turning a padded batch into a nested tensor.
    "aten::_nested_tensor_from_mask_left_aligned": lambda batch, mask: False,
    "aten::_softmax": partial(_softmax, aten._softmax.out),
    "aten::_log_softmax": partial(_softmax, aten._log_softmax.out),
    "aten::_softmax_backward_data": partial(
        _softmax_backward, aten._softmax_backward_data.out, "grad_input"
    ),
    "aten::_log_softmax_backward_data": partial(
        _softmax_backward, aten._log_softmax_backward_data.out, "out"
    ),
}

_library = torch.library.Library("aten", "IMPL")


def install() -> None:
    for name, kernel in KERNELS.items():
        _library.impl(name, kernel, "XPU")
    for name, kernel in _COMPOSITES.items():
        _library.impl(name, kernel, "AutogradXPU")
