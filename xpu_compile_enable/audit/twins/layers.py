"""Twins that call the CPU's operator of another name, or a formula of a line or two."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from ..calls import BoundCall

aten = torch.ops.aten


def _batch_norm(call: BoundCall) -> Any:
    return call.run(aten.native_batch_norm)


def _batch_norm_backward(call: BoundCall) -> Any:
    input, grad, *statistics, epsilon = call.split()[0][:8]
    return aten.native_batch_norm_backward(grad, input, *statistics, True, epsilon, [True] * 3)


def _softmax(call: BoundCall) -> Any:
    """Softmax, also from float16 to float32, which only a GPU's kernel offers."""
    return call.given(half_to_float=False).run()


def _log_sigmoid_backward(call: BoundCall) -> Any:
    """The CPU's reads a buffer that a GPU's forward leaves empty."""
    return call.get("grad_output") * torch.sigmoid(-call.get("self"))


def _max_unpool(call: BoundCall) -> Tensor:
    """The CPU's own refuses to run under determinism."""
    values, size = call.get("self"), call.get("output_size")
    planes, indices = values.flatten(-len(size)), call.get("indices").flatten(-len(size))
    empty: Tensor = planes.new_zeros(*planes.shape[:-1], torch.Size(size).numel())
    return empty.scatter(-1, indices, planes).unflatten(-1, size)


def _put(call: BoundCall) -> Tensor:
    """The CPU's own refuses to run under determinism."""
    target, index = call.get("self"), call.get("index").flatten()
    source, adds = call.get("source").flatten(), bool(call.get("accumulate"))
    result: Tensor = target.flatten().index_put([index], source, adds).view(target.shape)
    return target.copy_(result) if call.name.endswith("_") else result


def _ctc_loss(call: BoundCall) -> tuple[Tensor]:
    *inputs, blank, _deterministic, zero_infinity = call.split()[0]
    return (aten._ctc_loss(*inputs, blank, zero_infinity)[0],)


def _roi_align(call: BoundCall) -> Any:
    """torchvision's `roi_align`, so that the plugin's own operator does not judge itself."""
    return torch.ops.torchvision.roi_align(*call.split()[0][:7])


def _roi_align_backward(call: BoundCall) -> Any:
    grad, rois, scale, shape, ratio, aligned = call.split()[0][:6]
    options = *grad.shape[2:], *shape, ratio, aligned
    return torch.ops.torchvision._roi_align_backward(grad, rois, scale, *options)


TWINS: dict[str, Any] = {
    "cudnn_batch_norm": _batch_norm,
    "miopen_batch_norm": _batch_norm,
    "cudnn_batch_norm_backward": _batch_norm_backward,
    "miopen_batch_norm_backward": _batch_norm_backward,
    "_softmax": _softmax,
    "_log_softmax": _softmax,
    "log_sigmoid_backward": _log_sigmoid_backward,
    "max_unpool2d": _max_unpool,
    "max_unpool3d": _max_unpool,
    "put": _put,
    "put_": _put,
    "_cudnn_ctc_loss": _ctc_loss,
    "xpu_compile_enable::roi_align": _roi_align,
    "xpu_compile_enable::roi_align_backward": _roi_align_backward,
}
