"""Recurrent layers: the fused cells that every GPU uses, and cuDNN's whole layers."""

from __future__ import annotations

import functools
from typing import Any

import torch
from torch import Tensor

from ...simulator.recurrent import KERNELS as _CELLS
from .. import _torch_private, effects
from ..calls import BoundCall, tensors_in
from ..findings import CannotJudge

_LAYERS = (torch.rnn_relu, torch.rnn_tanh, torch.lstm, torch.gru)  # by cuDNN's number for the mode
_GATES = (1, 1, 4, 3)  # of each of those layers


def _weights(call: BoundCall, has_biases: bool) -> list[Tensor]:
    """The weights in their usual shapes, since autocast passes each as a single column."""
    gates = _GATES[call.get("mode")] * call.get("hidden_size")
    shapes = [(gates, -1)] * 2 + [(gates,)] * (2 * has_biases) + [(call.get("proj_size"), -1)]
    per_layer = call.get("weight_stride0")
    return [each.reshape(shapes[n % per_layer]) for n, each in enumerate(call.get("weight"))]


def _layer(call: BoundCall) -> tuple[Tensor, ...]:
    if effects.has_dropout(call):
        raise CannotJudge("its dropout is the device's own")
    layer: Any = _LAYERS[call.get("mode")]
    state = call.get("hx") if call.get("cx") is None else (call.get("hx"), call.get("cx"))
    has_biases = call.get("weight_stride0") >= 4
    layers, is_bidirectional = call.get("num_layers"), call.get("bidirectional")
    options = _weights(call, has_biases), has_biases, layers, 0.0, False, is_bidirectional
    if sizes := call.get("batch_sizes"):
        return tuple(layer(call.get("input"), torch.tensor(sizes), state, *options))
    return tuple(layer(call.get("input"), state, *options, call.get("batch_first")))


def _layer_backward(call: BoundCall) -> tuple[Any, ...]:
    def tracked(name: str, leaf: Any) -> Any:
        is_input = name in ("input", "hx", "cx", "weight") and leaf is not None
        return leaf.detach().requires_grad_() if is_input else leaf

    with _torch_private.autograd_again():
        call = call.map(tracked)
        inputs = [call.get(name) for name in ("input", "hx", "cx", "weight")]
        grads = [call.get(name) for name in ("grad_output", "grad_hy", "grad_cy")]
        pairs = [(output, grad) for output, grad in zip(_layer(call), grads) if grad is not None]
        outputs, given = zip(*pairs)
        found = iter(torch.autograd.grad(outputs, tensors_in(inputs), given, allow_unused=True))
    return *(None if each is None else next(found) for each in inputs[:3]), list(found)


TWINS: dict[str, Any] = {
    **{
        name.removeprefix("aten::"): functools.partial(BoundCall.run, function=cell)
        for name, cell in _CELLS.items()
    },
    "_cudnn_rnn": _layer,
    "_cudnn_rnn_backward": _layer_backward,
}
