"""The fused cells through which torch runs an LSTM or a GRU on a GPU. The CPU lacks them.

Each forward also returns a workspace, which only its own backward reads.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor


def _biased(gates: Tensor, bias: Tensor | None) -> Tensor:
    return gates if bias is None else gates + bias.to(gates.dtype)


def _lstm(
    from_input: Tensor,
    from_hidden: Tensor,
    cell: Tensor,
    input_bias: Tensor | None = None,
    hidden_bias: Tensor | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    gates = _biased(from_input, input_bias) + _biased(from_hidden, hidden_bias)
    write, keep, candidate, read = gates.chunk(4, 1)
    write, keep, candidate, read = write.sigmoid(), keep.sigmoid(), candidate.tanh(), read.sigmoid()
    cell = keep * cell + write * candidate
    return read * cell.tanh(), cell, torch.cat([write, keep, candidate, read], 1)


def _lstm_backward(
    grad_hidden: Tensor | None,
    grad_cell: Tensor | None,
    old_cell: Tensor,
    cell: Tensor,
    workspace: Tensor,
    has_bias: bool,
) -> tuple[Tensor, Tensor, Tensor | None]:
    write, keep, candidate, read = workspace.chunk(4, 1)
    grad_hidden = torch.zeros_like(cell) if grad_hidden is None else grad_hidden
    squashed = cell.tanh()
    through_hidden = grad_hidden * read * (1 - squashed**2)
    grad_cell = through_hidden if grad_cell is None else through_hidden + grad_cell
    by_gate = [
        grad_cell * candidate * write * (1 - write),
        grad_cell * old_cell * keep * (1 - keep),
        grad_cell * write * (1 - candidate**2),
        grad_hidden * squashed * read * (1 - read),
    ]
    grad_gates = torch.cat(by_gate, 1)
    return grad_gates, grad_cell * keep, grad_gates.sum(0) if has_bias else None


def _gru(
    from_input: Tensor,
    from_hidden: Tensor,
    hidden: Tensor,
    input_bias: Tensor | None = None,
    hidden_bias: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    input_reset, input_keep, fresh = _biased(from_input, input_bias).chunk(3, 1)
    hidden_reset, hidden_keep, recalled = _biased(from_hidden, hidden_bias).chunk(3, 1)
    reset, keep = (input_reset + hidden_reset).sigmoid(), (input_keep + hidden_keep).sigmoid()
    candidate = (fresh + reset * recalled).tanh()
    workspace = torch.cat([reset, keep, candidate, hidden, recalled], 1)
    return candidate + keep * (hidden - candidate), workspace


def _gru_backward(grad: Tensor, workspace: Tensor, has_bias: bool) -> tuple[Tensor | None, ...]:
    reset, keep, candidate, hidden, recalled = workspace.chunk(5, 1)
    grad_fresh = grad * (1 - keep) * (1 - candidate**2)
    grad_reset = grad_fresh * recalled * reset * (1 - reset)
    grad_keep = grad * (hidden - candidate) * keep * (1 - keep)
    to_input = torch.cat([grad_reset, grad_keep, grad_fresh], 1)
    to_hidden = torch.cat([grad_reset, grad_keep, grad_fresh * reset], 1)
    to_biases = (to_input.sum(0), to_hidden.sum(0)) if has_bias else (None, None)
    return to_input, to_hidden, grad * keep, *to_biases


KERNELS: dict[str, Callable[..., Any]] = {
    "aten::_thnn_fused_lstm_cell": _lstm,
    "aten::_thnn_fused_lstm_cell_backward_impl": _lstm_backward,
    "aten::_thnn_fused_gru_cell": _gru,
    "aten::_thnn_fused_gru_cell_backward": _gru_backward,
}
