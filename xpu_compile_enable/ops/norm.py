"""Layer norm and RMS norm of a few long rows, as plain sums.

Intel's kernels split such a row among work-groups, and the last may read the others' sums too soon.
"""

from __future__ import annotations

from collections.abc import Sequence

import torch.nn.functional as F
from torch import Tensor

from ..runtime.tensors import FLOATS, working_dtype
from .call import Call
from .samples import Sample, learned


def layer_forward(
    call: Call,
    input: Tensor,
    shape: Sequence[int],
    weight: Tensor | None,
    bias: Tensor | None,
    eps: float,
) -> tuple[Tensor, Tensor, Tensor]:
    if not _fits(input, shape, weight, bias):
        return NotImplemented
    values, row = _widened(input), _dimensions_of_a_row(shape)
    mean = values.mean(row, keepdim=True)
    centred = values - mean
    inverse_deviation = (centred.square().mean(row, keepdim=True) + eps).rsqrt()
    output = centred * inverse_deviation
    if weight is not None:
        output = output * weight
    if bias is not None:
        output = output + bias
    return output.to(input.dtype), mean, inverse_deviation


def layer_backward(
    call: Call,
    grad: Tensor,
    input: Tensor,
    shape: Sequence[int],
    mean: Tensor,
    inverse_deviation: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    wanted: Sequence[bool],
) -> tuple[Tensor | None, ...]:
    if not _fits(input, shape, weight, bias) or grad.shape != input.shape:
        return NotImplemented
    grad = _widened(grad)
    of_bias = _summed_for(bias, grad) if wanted[2] else None
    return *_backward(grad, input, shape, mean, inverse_deviation, weight, wanted), of_bias


def rms_backward(
    call: Call,
    grad: Tensor,
    input: Tensor,
    shape: Sequence[int],
    inverse_deviation: Tensor,
    weight: Tensor | None,
    wanted: Sequence[bool],
) -> tuple[Tensor | None, ...]:
    if not _fits(input, shape, weight) or grad.shape != input.shape:
        return NotImplemented
    return _backward(_widened(grad), input, shape, None, inverse_deviation, weight, wanted)


def _backward(
    grad: Tensor,
    input: Tensor,
    shape: Sequence[int],
    mean: Tensor | None,
    inverse_deviation: Tensor,
    weight: Tensor | None,
    wanted: Sequence[bool],
) -> tuple[Tensor | None, Tensor | None]:
    """The gradients of the input and of the weight. RMS norm has no `mean`."""
    row = _dimensions_of_a_row(shape)
    one_for_each_row = (*input.shape[: -len(shape)], *[1] * len(shape))
    scale, values = inverse_deviation.reshape(one_for_each_row), _widened(input)
    normal = (values if mean is None else values - mean.reshape(one_for_each_row)) * scale
    of_weight = _summed_for(weight, grad * normal) if wanted[1] else None
    if not wanted[0]:
        return None, of_weight
    weighted = grad if weight is None else grad * weight
    of_input = weighted - normal * (weighted * normal).mean(row, keepdim=True)
    if mean is not None:
        of_input -= weighted.mean(row, keepdim=True)
    return (of_input * scale).to(input.dtype), of_weight


def _fits(input: Tensor, shape: Sequence[int], *parameters: Tensor | None) -> bool:
    return (
        input.dtype in FLOATS
        and input.shape[-len(shape) :] == tuple(shape)
        and all(each is None or each.shape == tuple(shape) for each in parameters)
    )


def _widened(tensor: Tensor) -> Tensor:
    return tensor.contiguous().to(working_dtype(tensor))


def _dimensions_of_a_row(shape: Sequence[int]) -> list[int]:
    return list(range(-len(shape), 0))


def _summed_for(parameter: Tensor | None, terms: Tensor) -> Tensor | None:
    if parameter is None:
        return None
    return terms.reshape(-1, *parameter.shape).sum(0).to(parameter.dtype)


def _layer_norm(values: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return F.layer_norm(values, weight.shape, weight, bias)


def _rms_norm(values: Tensor, weight: Tensor) -> Tensor:
    return F.rms_norm(values, weight.shape, weight, eps=1e-5)


def _rows() -> tuple[Tensor, ...]:
    return learned(3, 2, 600), learned(2, 600, seed=1), learned(2, 600, seed=2)


SAMPLES = (
    Sample("layer_norm", _layer_norm, _rows),
    Sample("rms_norm", _rms_norm, lambda: _rows()[:2]),
)
BENCHMARKS = ()
