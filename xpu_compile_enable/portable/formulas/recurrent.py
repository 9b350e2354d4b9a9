"""Recurrent layers, cell by cell and above autograd. Each device has fused kernels of its own."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Callable

import torch
import torch.nn.functional as F
from torch import Tensor

State = list[Tensor]  # the hidden state, and an LSTM's cell state
Cell = Callable[[Tensor, Tensor, State], State]  # gets the gates from the input and from the state


def lstm(from_input: Tensor, from_state: Tensor, state: State) -> State:
    enter, forget, new, leave = (from_input + from_state).chunk(4, 1)
    cell = forget.sigmoid() * state[1] + enter.sigmoid() * new.tanh()
    return [leave.sigmoid() * cell.tanh(), cell]


def gru(from_input: Tensor, from_state: Tensor, state: State) -> State:
    (*gates, new), (*own_gates, own_new) = from_input.chunk(3, 1), from_state.chunk(3, 1)
    reset, keep = ((gate + own).sigmoid() for gate, own in zip(gates, own_gates))
    new = (new + reset * own_new).tanh()
    return [new + keep * (state[0] - new)]


def tanh(from_input: Tensor, from_state: Tensor, _: State) -> State:
    return [(from_input + from_state).tanh()]


def relu(from_input: Tensor, from_state: Tensor, _: State) -> State:
    return [(from_input + from_state).relu()]


def _as_state(hidden: Tensor | Sequence[Tensor]) -> State:
    return [hidden] if isinstance(hidden, Tensor) else [*hidden]


def one_step(cell: Cell, x: Tensor, hidden: Any, *weights: Any) -> Any:
    (of_input, of_state, input_bias, state_bias), state = weights, _as_state(hidden)
    if any(part.shape != (len(x), of_state.shape[1]) for part in state):
        return NotImplemented
    state = cell(F.linear(x, of_input, input_bias), F.linear(state[0], of_state, state_bias), state)
    return state[0] if len(state) == 1 else tuple(state)


def of_padded(cell: Cell, x: Tensor, hidden: Any, *options: Any) -> tuple[Tensor, ...]:
    *options, is_batch_first = options  # type: ignore[assignment]
    x = x.transpose(0, 1) if is_batch_first else x
    steps, batch = x.shape[:2]
    if not steps:
        return NotImplemented
    output, *state = _layers(cell, x.flatten(0, 1), [batch] * steps, hidden, *options)
    output = output.unflatten(0, (steps, batch))
    return output.transpose(0, 1) if is_batch_first else output, *state


def of_packed(cell: Cell, x: Tensor, sizes: Tensor, *inputs: Any) -> tuple[Tensor, ...]:
    return _layers(cell, x, sizes.tolist(), *inputs)


def _layers(
    cell: Cell, x: Tensor, sizes: list[int], hidden: Any, weights: list[Tensor], *options: Any
) -> tuple[Tensor, ...]:
    """`x` has the rows of one step after another, and `sizes` says how many each step has."""
    has_biases, layers, dropout, is_training, is_bidirectional = options
    directions, first, finals = 1 + is_bidirectional, _as_state(hidden), []
    count = len(weights) // (layers * directions)
    for layer in range(layers):
        x, outputs = F.dropout(x, dropout, is_training) if layer else x, []
        for place in range(layer * directions, (layer + 1) * directions):
            own: list[Any] = weights[place * count : (place + 1) * count]
            own = own if has_biases else [*own[:2], None, None, *own[2:]]
            start, is_reversed = [part[place] for part in first], place % directions == 1
            output, final = _sweep(cell, x, sizes, start, own, is_reversed)
            outputs.append(output)
            finals.append(final)
        x = torch.cat(outputs, 1)
    return x, *map(torch.stack, zip(*finals))


def _sweep(
    cell: Cell, x: Tensor, sizes: list[int], state: State, weights: list[Any], is_reversed: bool
) -> tuple[Tensor, State]:
    of_input, of_state, input_bias, state_bias, *projection = weights
    order, outputs = -1 if is_reversed else 1, []
    for gates in F.linear(x, of_input, input_bias).split(sizes)[::order]:
        running = [part[: len(gates)] for part in state]  # the other sequences are shorter
        new = cell(gates, F.linear(running[0], of_state, state_bias), running)
        if projection:
            new[0] = F.linear(new[0], *projection)
        outputs.append(new[0])
        state = [torch.cat([part, old[len(gates) :]]) for part, old in zip(new, state)]
    return torch.cat(outputs[::order]), state
