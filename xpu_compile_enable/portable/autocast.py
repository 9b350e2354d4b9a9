"""Autocast's lists, the same on every device. They follow CUDA's, which the CPU's do not."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from operator import attrgetter
from typing import Any, Callable

import torch
from torch import Tensor

from .._core import torch_private
from .._core.undo import Function
from ..runtime.overloads import Form
from .kernels import AUTOCAST_KEYS, with_tensors_for_numbers

Rule = Callable[[str, Iterable[Tensor]], torch.dtype]  # gets the device, and the tensors to be cast

_TO_HALF = """
    _convolution addbmm addmm addmv addr baddbmm bmm chain_matmul conv1d conv1d.padding conv2d
    conv2d.padding conv3d conv3d.padding conv_transpose1d conv_transpose2d.input
    conv_transpose3d.input convolution einsum gru_cell linalg_multi_dot linalg_vecdot linear
    lstm_cell matmul mm mv prelu rnn_relu_cell rnn_tanh_cell scaled_dot_product_attention
"""
_TO_FLOAT32 = """
    _upsample_bicubic2d_aa _upsample_bilinear2d_aa _upsample_nearest_exact1d
    _upsample_nearest_exact2d _upsample_nearest_exact3d acos asin binary_cross_entropy
    binary_cross_entropy_with_logits cdist cosh cosine_embedding_loss cosine_similarity
    ctc_loss.IntList ctc_loss.Tensor cumprod cumsum dist erfinv exp expm1 frobenius_norm.dim
    group_norm hinge_embedding_loss huber_loss kl_div l1_loss layer_norm linalg_matrix_norm
    linalg_matrix_norm.str_ord linalg_vector_norm log log10 log1p log2 log_softmax.int logsumexp
    margin_ranking_loss mse_loss native_layer_norm nll_loss nll_loss2d norm.Scalar
    norm.ScalarOpt_dim poisson_nll_loss pow.Scalar pow.Tensor_Scalar pow.Tensor_Tensor prod
    prod.dim_int reciprocal rms_norm rsqrt sinh smooth_l1_loss soft_margin_loss softmax.int
    softplus sum sum.dim_IntList tan triplet_margin_loss upsample_bicubic2d upsample_bilinear2d
    upsample_linear1d upsample_nearest1d upsample_nearest2d upsample_nearest3d upsample_trilinear3d
"""
_TO_THE_WIDEST = """
    addcdiv addcmul atan2 bilinear cross dot grid_sampler index_put scatter_add tensordot vdot
"""
# torchvision's compute in float32, and give their results in the dtype of their first input.
_OF_TORCHVISION = "deform_conv2d nms ps_roi_align ps_roi_pool roi_align roi_pool"


def _half(device: str, _: Iterable[Tensor]) -> torch.dtype:
    return torch.get_autocast_dtype(device)


def _float32(*_: Any) -> torch.dtype:
    return torch.float32


def _widest(device: str, tensors: Iterable[Tensor]) -> torch.dtype:
    dtypes = (tensor.dtype for tensor in tensors)
    return functools.reduce(torch.promote_types, dtypes, torch.get_autocast_dtype(device))


RULES: dict[str, Rule] = {
    **{f"aten::{name}": _half for name in _TO_HALF.split()},
    **{f"aten::{name}": _float32 for name in _TO_FLOAT32.split()},
    **{f"aten::{name}": _widest for name in _TO_THE_WIDEST.split()},
    **{f"torchvision::{name}": _float32 for name in _OF_TORCHVISION.split()},
}


def _is_special(value: Any) -> bool:
    """Whether it is a tensor for which the dispatcher may have another kernel."""
    return isinstance(value, Tensor) and (value.is_nested or not torch_private.is_ordinary(value))


def kernel_for(form: Form, device: str, composite: Function | None) -> Function:
    """If the operator is a composite of ours, plain tensors reach that kernel directly."""
    rule = RULES[form.name]
    operator = functools.cache(lambda: torch_private.find_operator(form.name))
    without_autocast = torch_private.excluding_dispatch_keys(AUTOCAST_KEYS[device])
    no_torch_function = torch_private.torch_function_guard()
    is_on_device = attrgetter(f"is_{device}")
    rounds_back = form.name.startswith("torchvision::") and form.name != "torchvision::nms"

    def is_cast(value: Any) -> bool:
        is_here = isinstance(value, Tensor) and is_on_device(value)
        return is_here and value.is_floating_point() and value.dtype != torch.float64

    def cast(value: Any, dtype: torch.dtype) -> Any:
        if isinstance(value, list):
            return [cast(each, dtype) for each in value]
        return value.to(dtype=dtype) if is_cast(value) and value.dtype != dtype else value

    def kernel(*args: Any, **kwargs: Any) -> Any:
        with without_autocast(), no_torch_function():
            dtype = rule(device, filter(is_cast, args))
            call = composite if composite and not any(map(_is_special, args)) else operator()
            results = call(*with_tensors_for_numbers(form, (*cast([*args], dtype),)), **kwargs)
            if not rounds_back:
                return results
            if isinstance(results, Tensor):
                return results.to(args[0].dtype)
            return results[0].to(args[0].dtype), *results[1:]

    return kernel
