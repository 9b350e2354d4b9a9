"""Large convolutions in float64, computed in slabs of rows.

In float64 the CPU first copies out every window of the input. For a 3×3×3 kernel that is 27 times
the input, and more than a host has for one medical volume.

A convolution has a *windowed* side, and a *pointed* side with one point for each window. The input
is the windowed side, unless the convolution is transposed. A row is an index in dimension 2.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ..calls import BoundCall

aten = torch.ops.aten

MOST_COPIED = 2**26  # elements in the windows of one slab, unless a single row has more


def _slab_count(call: BoundCall) -> int:
    input, weight = call.get("input"), call.get("weight")
    if input.dtype != torch.float64 or len(call.arguments) > call.positional:  # as with `out=`
        return 1
    points = len(input) * math.prod(input.shape[2:])
    if not call.get("transposed"):
        points //= math.prod(call.get("stride"))
    return math.ceil(points * math.prod(weight.shape[1:]) * call.get("groups") / MOST_COPIED)


class _Rows:
    """Which rows of the two sides meet."""

    def __init__(self, call: BoundCall) -> None:
        self._stride, self._padding = call.get("stride")[0], call.get("padding")[0]
        self._span = call.get("dilation")[0] * (call.get("weight").shape[2] - 1) + 1
        self._points = self._windowed = call.get("input").shape[2]
        if call.get("transposed"):
            reach = self._reach(self._points) + call.get("output_padding")[0]
            self._windowed = reach - 2 * self._padding
        else:
            self._points = (self._windowed + 2 * self._padding - self._span) // self._stride + 1
        self._thickness = max(1, self._points // _slab_count(call))
        self.padded_count = max(self._reach(self._points), self._padding + self._windowed)

    def _reach(self, points: int) -> int:
        return (points - 1) * self._stride + self._span

    def slabs(self) -> Iterator[tuple[slice, slice]]:
        """Each slab's rows of the pointed side, and of the padded windowed side."""
        for first in range(0, self._points, self._thickness):
            end = min(first + self._thickness, self._points)
            yield slice(first, end), slice(first * self._stride, self._reach(end))

    def padded(self, windowed: Tensor) -> Tensor:
        after = self.padded_count - self._padding - self._windowed
        return F.pad(windowed, [0, 0] * (windowed.dim() - 3) + [self._padding, after])

    def unpadded(self, padded: Tensor) -> Tensor:
        return padded.narrow(2, self._padding, self._windowed)


def _without_padded_rows(call: BoundCall) -> BoundCall:
    """The padding for a slab, which brings its padded rows along.

    A list of one number stands for every dimension.
    """
    dimensions = call.get("weight").dim() - 2
    names = "padding", "output_padding"
    return call.given(**{name: [0, *(call.get(name) * dimensions)[1:dimensions]] for name in names})


def _convolution(call: BoundCall) -> Any:
    if _slab_count(call) <= 1:
        return call.run(aten.convolution)
    rows, slab = _Rows(call), _without_padded_rows(call).given(bias=None)
    input, bias = call.get("input"), call.get("bias")

    def of(part: Tensor) -> Tensor:
        result: Tensor = slab.given(input=part).run(aten.convolution)
        return result

    if call.get("transposed"):
        batch, channels, _, *rest = of(input[:, :, :1]).shape
        total = input.new_zeros(batch, channels, rows.padded_count, *rest)
        for points, windows in rows.slabs():
            total[:, :, windows] += of(input[:, :, points])
        output = rows.unpadded(total)
    else:
        padded = rows.padded(input)
        output = torch.cat([of(padded[:, :, windows]) for _, windows in rows.slabs()], 2)
    return output if bias is None else output.add_(bias.view(-1, *[1] * (output.dim() - 2)))


def _convolution_backward(call: BoundCall) -> Any:
    if _slab_count(call) <= 1:
        return call.run()
    rows, transposed = _Rows(call), call.get("transposed")
    grad, input, wanted = call.get("grad_output"), call.get("input"), call.get("output_mask")
    bias_grad = grad.sum([0, *range(2, grad.dim())])
    slab = _without_padded_rows(call).given(output_mask=[*wanted[:2], False])

    grad, input = (rows.padded(grad), input) if transposed else (grad, rows.padded(input))
    input_grad, weight_grad = torch.zeros_like(input), torch.zeros_like(call.get("weight"))
    for points, windows in rows.slabs():
        of_grad, of_input = (windows, points) if transposed else (points, windows)
        shares = slab.given(grad_output=grad[:, :, of_grad], input=input[:, :, of_input]).run()
        if wanted[0]:
            input_grad[:, :, of_input] += shares[0]
        if wanted[1]:
            weight_grad += shares[1]
    results = input_grad if transposed else rows.unpadded(input_grad), weight_grad, bias_grad
    return tuple(result if is_wanted else None for result, is_wanted in zip(results, wanted))


TWINS: dict[str, Any] = {
    "convolution": _convolution,
    "convolution_overrideable": _convolution,
    "convolution_backward": _convolution_backward,
}
