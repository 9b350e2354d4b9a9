"""Activation functions, and their gradients."""

from __future__ import annotations

import math

import torch
from torch import Tensor

from .. import private
from ..rows import Call
from ..suspension import suspended
from .precision import pointwise, widened

_ROOT_OF_A_HALF, _GAUSSIAN_PEAK = 0.7071067811865476, 0.3989422804014327
_GELU_SLOPE, _GELU_CUBIC = 1.5957691216057308, 0.044715  # the slope is the root of 8 / pi


def relu(call: Call) -> Tensor:
    """Unlike the stock relu, the stock threshold leaves no zero negative on any device."""
    threshold = private.redispatcher(call.form.name.replace("relu", "threshold"))
    with suspended():
        return threshold(call.keys, *call.args, 0, 0, **call.kwargs)


def is_threshold_of_zero(x: Tensor, threshold: float, _value: float) -> bool:
    return threshold == 0 or not x.is_floating_point()


def is_gradient_of_relu(_grad: Tensor, _x: Tensor, threshold: float) -> bool:
    return threshold == 0


@pointwise(1)
def threshold(x: Tensor, threshold: float, value: float) -> Tensor:
    return x.masked_fill(x <= threshold, value)


@pointwise(2)
def threshold_backward(grad: Tensor, x: Tensor, threshold: float) -> Tensor:
    return grad.masked_fill(x <= threshold, 0)


@pointwise(2)
def hardtanh_backward(grad: Tensor, x: Tensor, low: float, high: float) -> Tensor:
    return grad.masked_fill((x <= low) | (x >= high), 0)


@pointwise(1)
def hardshrink(x: Tensor, width: float) -> Tensor:
    return x.masked_fill(x.abs() <= width, 0)


@pointwise(1)
def softshrink(x: Tensor, width: float) -> Tensor:
    if width < 0:
        raise RuntimeError(f"softshrink's lambda must not be negative, but is {width}")
    return x - x.clamp(-width, width)


@pointwise(2)
def shrink_backward(grad: Tensor, x: Tensor, width: float) -> Tensor:
    return grad.masked_fill(x.abs() <= width, 0)


@pointwise(2)
def leaky_relu(x: Tensor, slope: Tensor) -> Tensor:
    return x.where(x > 0, x * slope)


@pointwise(2)
def leaky_relu_backward(grad: Tensor, x: Tensor, slope: float, is_result: bool) -> Tensor:
    if is_result and slope < 0:
        raise RuntimeError("an in-place leaky_relu with a negative slope has no gradient")
    return grad.where(x > 0, grad * slope)


def prelu_backward(grad: Tensor, x: Tensor, slope: Tensor) -> tuple[Tensor, Tensor]:
    return grad.where(x > 0, grad * slope), (grad * x).masked_fill(x > 0, 0)


@pointwise(1)
def elu(x: Tensor, alpha: float, scale: float, input_scale: float) -> Tensor:
    return (x * scale).where(x > 0, (x * input_scale).expm1() * (alpha * scale))


def celu(x: Tensor, alpha: float) -> Tensor:
    return elu(x, alpha, 1, 1 / alpha) if alpha else NotImplemented


@widened
def elu_backward(
    grad: Tensor, alpha: float, scale: float, input_scale: float, is_result: bool, x: Tensor
) -> Tensor:
    below = x + alpha * scale if is_result else (x * input_scale).exp() * (alpha * scale)
    return (grad * (below * input_scale)).where(x <= 0, grad * scale)


@pointwise(1)
def sigmoid(x: Tensor) -> Tensor:
    small = (-x.abs()).exp()
    leading = small.where(x < 0, 1)
    return leading - leading * (small / (small + 1))


@pointwise(2)
def sigmoid_backward(grad: Tensor, y: Tensor) -> Tensor:
    return grad * (1 - y) * y


@pointwise(2)
def tanh_backward(grad: Tensor, y: Tensor) -> Tensor:
    return grad * (1 - y * y)


@pointwise(1)
def logit(x: Tensor, eps: float | None) -> Tensor:
    x = x if eps is None or eps < 0 else x.clamp(max=1 - eps).where(~(x < eps), eps)
    return (x / (1 - x)).log()


@pointwise(2)
def logit_backward(grad: Tensor, x: Tensor, eps: float | None) -> Tensor:
    edge, outside = (0.0, math.nan) if eps is None or eps < 0 else (eps, 0.0)
    return (grad / (x * (1 - x))).masked_fill((x < edge) | (x > 1 - edge), outside)


@pointwise(1)
def silu(x: Tensor) -> Tensor:
    return x * x.sigmoid()


@pointwise(2)
def silu_backward(grad: Tensor, x: Tensor) -> Tensor:
    gate = x.sigmoid()
    return grad * gate * (x * (1 - gate) + 1)


def _is_approximate(kind: str) -> bool:
    if kind not in ("none", "tanh"):
        raise RuntimeError(f"gelu's approximate must be 'none' or 'tanh', not {kind!r}")
    return kind == "tanh"


def _gelu_gate(x: Tensor, kind: str) -> Tensor:
    if _is_approximate(kind):  # (1 + tanh(u)) / 2 is sigmoid(2u)
        return (x * (x * x * _GELU_CUBIC + 1) * _GELU_SLOPE).sigmoid()
    return ((x * _ROOT_OF_A_HALF).erf() + 1) * 0.5


@pointwise(1)
def gelu(x: Tensor, kind: str) -> Tensor:
    return x * _gelu_gate(x, kind)


@pointwise(2)
def gelu_backward(grad: Tensor, x: Tensor, kind: str) -> Tensor:
    gate, square = _gelu_gate(x, kind), x * x
    if _is_approximate(kind):
        slope = gate * (1 - gate) * ((square * (3 * _GELU_CUBIC) + 1) * _GELU_SLOPE)
    else:
        slope = (square * -0.5).exp() * _GAUSSIAN_PEAK
    return grad * (gate + x * slope)


def _softplus(x: Tensor) -> Tensor:
    return x.relu() + (-x.abs()).exp().log1p()


@pointwise(1)
def softplus(x: Tensor, beta: float, threshold: float) -> Tensor:
    return x.where(x * beta > threshold, _softplus(x * beta) / beta)


@pointwise(2)
def softplus_backward(grad: Tensor, x: Tensor, beta: float, threshold: float) -> Tensor:
    return grad.where(x * beta > threshold, grad * (x * beta).sigmoid())


@pointwise(1)
def mish(x: Tensor) -> Tensor:
    return x * _softplus(x).tanh()


@pointwise(2)
def mish_backward(grad: Tensor, x: Tensor) -> Tensor:
    gate = _softplus(x).tanh()
    return grad * (gate + x * x.sigmoid() * (1 - gate * gate))


@pointwise(1)
def _log_sigmoid(x: Tensor) -> Tensor:
    return -_softplus(-x)


def log_sigmoid(x: Tensor) -> tuple[Tensor, Tensor]:
    """The second result is a buffer for the CPU's stock backward."""
    return _log_sigmoid(x), x.new_empty(0)


def log_sigmoid_backward(grad: Tensor, x: Tensor, _buffer: Tensor) -> Tensor:
    return _log_sigmoid_backward(grad, x)  # as an option, each buffer would get its own kernel


@pointwise(2)
def _log_sigmoid_backward(grad: Tensor, x: Tensor) -> Tensor:
    return grad * (-x).sigmoid()


@pointwise(1)
def hardsigmoid(x: Tensor) -> Tensor:
    return (x + 3).clamp(0, 6) / 6


@pointwise(2)
def hardsigmoid_backward(grad: Tensor, x: Tensor) -> Tensor:
    return (grad / 6).where((x > -3) & (x < 3), 0)


@pointwise(1)
def hardswish(x: Tensor) -> Tensor:
    return x * (x + 3).clamp(0, 6) / 6


@pointwise(2)
def hardswish_backward(grad: Tensor, x: Tensor) -> Tensor:
    return (grad * (x / 3 + 0.5)).where(x < 3, grad).masked_fill(x <= -3, 0)


@widened
def glu(x: Tensor, dim: int) -> Tensor:
    if not x.dim() or x.shape[dim] % 2:
        return NotImplemented
    values, gates = x.tensor_split(2, dim)
    return values * gates.sigmoid()


@widened
def glu_backward(grad: Tensor, x: Tensor, dim: int) -> Tensor:
    values, gates = x.tensor_split(2, dim)
    gate = gates.sigmoid()
    return torch.cat([grad * gate, grad * values * (1 - gate) * gate], dim)


@pointwise(3)
def dropout_backward(grad: Tensor, mask: Tensor, scale: Tensor) -> Tensor:
    return grad * mask * scale
