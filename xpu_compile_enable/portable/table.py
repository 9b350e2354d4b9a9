"""How the portable mode serves each operator. An operator that is not here is refused.

A name without a namespace is aten's. A row's name is that of one overload, and the `out=` and
in-place forms follow it. Views need no entry, and neither does an operator that torch writes in
terms of others, unless it picks those by the device.
"""

from __future__ import annotations

from functools import partial
from types import ModuleType

import torch

from .._core.undo import Function
from ..primitives.axes import Rule
from . import draws
from .formulas import (
    activations,
    arithmetic,
    attention,
    batch_norm,
    boxes,
    collectives,
    composites,
    convolution,
    derivatives,
    factorising,
    losses,
    norms,
    optimizers,
    ordering,
    products,
    ranges,
    recurrent,
    reductions,
    resampling,
    scatters,
)
from .formulas.boxes import of_the_catalog
from .formulas.precision import pointwise
from .numerics import error_function, exponentials, trigonometry
from .rows import Row, for_integers, formula, overwritten, procedure


def _words(*texts: str) -> frozenset[str]:
    return frozenset(word for text in texts for word in text.split())


# These have only one right answer, so the stock kernel serves every overload that has no row.
_STOCK = {
    "They make, move or select values": """
        _chunk_cat _copy_from _copy_from_and_resize _cudnn_rnn_flatten_weight _efficientzerotensor
        _lazy_clone _new_zeros_with_same_feature_meta _pack_padded_sequence _pin_memory
        _reshape_copy _resize_output _stack _to_copy _unsafe_index _unsafe_view as_strided_scatter
        block_diag cat channel_shuffle clone complex conj_physical _conj_physical constant_pad_nd
        copy diag_embed diagonal_backward diagonal_scatter embedding empty empty_like empty_permuted
        empty_strided eye fill flip from_file full full_like gather im2col index index_fill
        index_select lift lift_fresh_copy masked_fill masked_scatter masked_scatter_backward
        masked_select narrow_copy native_channel_shuffle new_empty new_empty_strided new_full
        new_ones new_zeros ones ones_like pixel_shuffle pixel_unshuffle reflection_pad1d
        reflection_pad2d reflection_pad3d repeat repeat_interleave replication_pad1d
        replication_pad2d replication_pad3d resize resize_as roll rot90 scalar_tensor scatter.value
        select_backward select_scatter set shallow_copy_data slice_backward slice_scatter
        split_with_sizes_copy stack take tril tril_indices triu triu_indices unsafe_split
        unsafe_split_with_sizes where zero zeros zeros_like
        _foreach_clone _foreach_copy _foreach_zero
    """,
    "They compare, count or search": """
        _cummax_helper _cummin_helper _is_all_true _is_any_true _unique _unique2 adaptive_max_pool2d
        adaptive_max_pool3d all any argmax argmin bucketize count_nonzero cummax cummin eq equal ge
        gt heaviside isin isinf isnan isneginf isposinf le logical_and logical_not logical_or
        logical_xor lt max.dim max_pool3d_with_indices min.dim ne nonzero
        nonzero_static searchsorted signbit unique_consecutive unique_dim unique_dim_consecutive
    """,
    "They are exact": """
        __ilshift__ __irshift__ __lshift__ __rshift__ bitwise_and bitwise_left_shift bitwise_not
        bitwise_or bitwise_right_shift bitwise_xor ceil copysign floor frac frexp gcd lcm nan_to_num
        neg nextafter round sign trunc _foreach_ceil _foreach_floor _foreach_frac _foreach_neg
        _foreach_round _foreach_sign _foreach_trunc
    """,
    "They ask about a tensor": """
        _assert_async _assert_scalar _assert_tensor_metadata _has_same_storage_numel
        _local_scalar_dense _nnz dense_dim is_coalesced is_pinned is_same_size is_set_to
        record_stream sparse_dim sym_constrain_range sym_constrain_range_for_size
    """,
    "They only call other operators, and the same ones on every device": """
        _trilinear _unsafe_index_put allclose arange bartlett_window blackman_window deg2rad
        hamming_window hann_window index_put linspace logspace rad2deg
    """,
}
STOCK = _words(*_STOCK.values())
# Their operators carry data or notes, or call served operators. Image decoders are not promised.
STOCK_NAMESPACES = _words(
    "c10d _c10d_functional _c10d_functional_autograd _dtensor fsdp image profiler _simulated_xpu"
)
# torch writes these in Python, but with other steps for each device.
REFUSED_NAMESPACES = _words("torch_nn")
DRAWS = draws.NAMES
FOREACH = _words("""
    abs acos add addcdiv addcmul asin atan clamp_max clamp_min cos cosh div erf exp expm1 lerp log
    log10 log1p log2 max maximum minimum mul norm pow reciprocal rsqrt sigmoid sin sinh sqrt sub tan
    tanh
""")


def _unless_integers(function: Function) -> Row:
    return formula(function, for_integers)


def _own_names(module: ModuleType, names: str, row: Function = formula) -> dict[str, Row]:
    """For the operators whose functions have their names."""
    return {name: row(getattr(module, name)) for name in names.split()}


def _elementary(function: Function) -> Row:
    return formula(pointwise(1)(function))


def _by_rank(name: str, function: Function, *ranks: int) -> dict[str, Row]:
    return {name.format(rank): formula(partial(function, rank)) for rank in ranks}


def _filtering(name: str, rule: Rule) -> dict[str, Row]:
    return _both_passes(name, rule, resampling.resize, resampling.resize_backward)


def _copying(name: str, offset: float) -> dict[str, Row]:
    passes = resampling.nearest, resampling.nearest_backward
    by_rank = (_both_passes(name.format(rank), offset, *passes) for rank in (1, 2, 3))
    return {name: row for rows in by_rank for name, row in rows.items()}


def _both_passes(name: str, kind: object, forward: Function, backward: Function) -> dict[str, Row]:
    rows = formula(partial(forward, kind)), formula(partial(backward, kind))
    return dict(zip((name, f"{name}_backward"), rows))


_ACTIVATIONS = """
    celu elu elu_backward gelu gelu_backward glu glu_backward hardshrink hardsigmoid
    hardsigmoid_backward hardswish hardswish_backward hardtanh_backward leaky_relu
    leaky_relu_backward log_sigmoid_backward logit logit_backward mish mish_backward sigmoid
    sigmoid_backward silu silu_backward softplus softplus_backward softshrink tanh_backward
"""
_BY_NAMES = {
    "add.Tensor add.Scalar": formula(arithmetic.add, arithmetic.is_one_sum),
    "sub.Tensor sub.Scalar": formula(arithmetic.sub, arithmetic.is_one_sum),
    "rsub.Tensor rsub.Scalar": formula(arithmetic.rsub, arithmetic.is_one_sum),
    "mul.Tensor mul.Scalar": formula(arithmetic.mul, arithmetic.is_one_operation),
    "div.Tensor div.Scalar div.Tensor_mode div.Scalar_mode": formula(
        arithmetic.div, arithmetic.is_true_division
    ),
    "floor_divide floor_divide.Scalar": _unless_integers(arithmetic.floor_divide),
    "fmod.Tensor fmod.Scalar": _unless_integers(arithmetic.fmod),
    "remainder.Tensor remainder.Scalar remainder.Scalar_Tensor": _unless_integers(
        arithmetic.remainder
    ),
    "addcmul": _unless_integers(arithmetic.addcmul),
    "addcdiv": _unless_integers(arithmetic.addcdiv),
    "lerp.Scalar lerp.Tensor": _unless_integers(arithmetic.lerp),
    "reciprocal": formula(arithmetic.reciprocal),
    "sqrt": formula(arithmetic.sqrt),
    "rsqrt": formula(arithmetic.rsqrt),
    "hypot": formula(arithmetic.hypot),
    "pow.Tensor_Scalar": _unless_integers(arithmetic.power_by_number),
    "pow.Tensor_Tensor pow.Scalar": _unless_integers(arithmetic.power),
    "round.decimals": _unless_integers(arithmetic.round_to_decimals),
    "xlogy.Tensor xlogy.Scalar_Self xlogy.Scalar_Other": formula(arithmetic.xlogy),
    "special_xlog1py special_xlog1py.self_scalar special_xlog1py.other_scalar": formula(
        arithmetic.xlog1py
    ),
    "logaddexp": formula(arithmetic.logaddexp),
    "polar": formula(arithmetic.polar),
    "abs": formula(arithmetic.complex_size, arithmetic.is_real),
    "sgn": formula(arithmetic.complex_sign, arithmetic.is_real),
    # Elementary functions.
    **_own_names(exponentials, "exp exp2 expm1 log log2 log10 log1p", _elementary),
    **_own_names(exponentials, "sinh cosh tanh atanh", _elementary),
    **_own_names(trigonometry, "sin cos tan asin acos atan", _elementary),
    **_own_names(error_function, "erf erfinv", _elementary),
    "atan2": formula(pointwise(2)(trigonometry.atan2)),
    # Activations.
    **_own_names(activations, _ACTIVATIONS),
    "relu": Row(activations.relu, for_integers),
    "threshold": formula(activations.threshold, activations.is_threshold_of_zero),
    "threshold_backward": formula(activations.threshold_backward, activations.is_gradient_of_relu),
    "hardshrink_backward softshrink_backward": formula(activations.shrink_backward),
    "_prelu_kernel": formula(activations.leaky_relu),
    "_prelu_kernel_backward": formula(activations.prelu_backward),
    "log_sigmoid_forward": formula(activations.log_sigmoid),
    "native_dropout_backward": formula(activations.dropout_backward),
    # Reductions and scans.
    "sum": _unless_integers(reductions.of_everything(reductions.total)),
    "sum.dim_IntList": _unless_integers(reductions.total),
    "nansum": _unless_integers(reductions.total_of_numbers),
    "mean": formula(reductions.of_everything(reductions.mean)),
    "mean.dim": formula(reductions.mean),
    "var.correction": formula(reductions.spread(torch.positive, with_mean=False)),
    "std.correction": formula(reductions.spread(torch.sqrt, with_mean=False)),
    "var_mean.correction": formula(reductions.spread(torch.positive, with_mean=True)),
    "std_mean.correction": formula(reductions.spread(torch.sqrt, with_mean=True)),
    "prod": _unless_integers(reductions.of_everything(reductions.product)),
    "prod.dim_int": _unless_integers(reductions.product),
    "linalg_vector_norm": formula(reductions.vector_norm),
    "norm.Scalar norm.ScalarOpt_dim norm.ScalarOpt_dim_dtype": formula(reductions.norm),
    "dist": formula(reductions.distance),
    "trace": _unless_integers(reductions.trace),
    "logsumexp": formula(reductions.logsumexp),
    "cumsum": _unless_integers(reductions.scan(torch.add)),
    "cumprod": _unless_integers(reductions.scan(torch.mul)),
    "logcumsumexp": formula(reductions.logcumsumexp),
    "_softmax": formula(reductions.softmax),
    "_log_softmax": formula(reductions.log_softmax),
    "_safe_softmax": formula(reductions.softmax_or_zeros),
    "_softmax_backward_data": formula(reductions.softmax_backward),
    "_log_softmax_backward_data": formula(reductions.log_softmax_backward),
    # Norms.
    "native_layer_norm": formula(norms.layer_norm),
    "native_layer_norm_backward": formula(norms.layer_norm_backward),
    "native_group_norm": formula(norms.group_norm),
    "native_group_norm_backward": formula(norms.group_norm_backward),
    "native_batch_norm": formula(batch_norm.forward),
    "native_batch_norm_backward": formula(batch_norm.backward),
    **{
        f"batch_norm_{step}": formula(getattr(batch_norm, step))
        for step in _words("stats gather_stats_with_counts elemt backward_reduce backward_elemt")
    },
    # Losses.
    **{
        f"{name}_loss{suffix}": formula(getattr(losses, name + suffix))
        for name in ("mse", "smooth_l1", "huber", "soft_margin")
        for suffix in ("", "_backward")
    },
    "binary_cross_entropy": formula(losses.binary_cross_entropy),
    "binary_cross_entropy_backward": formula(losses.binary_cross_entropy_backward),
    "binary_cross_entropy_with_logits": formula(losses.binary_cross_entropy_with_logits),
    "nll_loss_forward nll_loss2d_forward": formula(losses.nll),
    "nll_loss_backward nll_loss2d_backward": formula(losses.nll_backward),
    "_ctc_loss _ctc_loss.Tensor": formula(losses.ctc),
    "_ctc_loss_backward _ctc_loss_backward.Tensor": formula(of_the_catalog("ctc_loss", "backward")),
    "_use_cudnn_ctc_loss _use_cudnn_ctc_loss.Tensor _use_miopen_ctc_loss "
    "_use_miopen_ctc_loss.Tensor": formula(lambda *_: False),
    # Products and convolutions.
    **_own_names(products, "addbmm addmm addmv addr baddbmm bmm dot mm mv", _unless_integers),
    "vdot": _unless_integers(products.dot),
    "linalg_cross": _unless_integers(products.cross),
    "linalg_qr": formula(factorising.qr),
    "convolution _convolution": _unless_integers(convolution.convolution),
    "convolution_backward": formula(convolution.convolution_backward),
    "col2im": formula(convolution.fold),
    "unfold_backward": formula(convolution.unfold_backward),
    # Pooling, resizing, padding and sampling.
    **{f"avg_pool{n}d": _unless_integers(partial(resampling.average_pool, n)) for n in (2, 3)},
    "max_pool2d_with_indices": formula(resampling.max_pool, resampling.is_contiguous),
    **_by_rank("avg_pool{}d_backward", resampling.average_pool_backward, 2, 3),
    **_by_rank("_adaptive_avg_pool{}d", resampling.adaptive_pool, 2, 3),
    **_by_rank("_adaptive_avg_pool{}d_backward", resampling.adaptive_pool_backward, 2, 3),
    **_by_rank("max_pool{}d_with_indices_backward", scatters.max_pool_backward, 2, 3),
    **_by_rank("adaptive_max_pool{}d_backward", scatters.max_pool_backward, 2, 3),
    **_by_rank("fractional_max_pool{}d", resampling.fractional_max_pool, 2, 3),
    **_by_rank("fractional_max_pool{}d_backward", scatters.max_pool_backward, 2, 3),
    **_by_rank("max_unpool{}d", scatters.max_unpool, 2, 3),
    **_filtering("upsample_linear1d", Rule.LINEAR),
    **_filtering("upsample_bilinear2d", Rule.LINEAR),
    **_filtering("upsample_trilinear3d", Rule.LINEAR),
    **_filtering("upsample_bicubic2d", Rule.CUBIC),
    **_filtering("_upsample_bilinear2d_aa", Rule.ANTIALIASED_LINEAR),
    **_filtering("_upsample_bicubic2d_aa", Rule.ANTIALIASED_CUBIC),
    **_copying("upsample_nearest{}d", offset=0),
    **_copying("_upsample_nearest_exact{}d", offset=0.5),
    **{
        f"{kind}_pad{rank}d_backward": formula(of_the_catalog("pad", f"{verb}_backward"))
        for kind, verb in {"reflection": "reflect", "replication": "replicate"}.items()
        for rank in (1, 2, 3)
    },
    "grid_sampler_2d grid_sampler_3d": formula(resampling.grid_sample),
    "grid_sampler_2d_backward grid_sampler_3d_backward": formula(
        of_the_catalog("grid_sample", "backward")
    ),
    "affine_grid_generator": formula(resampling.affine_grid),
    # Scatters.
    "scatter.src scatter.reduce scatter.value_reduce": formula(scatters.scatter),
    "scatter_add scatter_reduce.two": formula(scatters.scatter_reduce),
    "index_add": formula(scatters.index_add),
    "index_copy": formula(scatters.index_copy),
    "index_reduce": formula(scatters.index_reduce),
    "_index_put_impl": formula(scatters.index_put, scatters.has_one_value_for_each_place),
    "put": formula(scatters.put),
    "bincount": formula(scatters.bincount, scatters.has_no_weights),
    "histc": formula(of_the_catalog("histogram", "histc")),
    "embedding_dense_backward": formula(scatters.embedding_backward),
    "_embedding_bag _embedding_bag_forward_only": formula(scatters.embedding_bag),
    "_embedding_bag_backward": formula(scatters.embedding_bag_backward),
    "_embedding_bag_per_sample_weights_backward": formula(scatters.bag_weights_backward),
    # Order.
    "amax amin aminmax max min maximum minimum fmax fmin clamp clamp.Tensor clamp_min "
    "clamp_min.Tensor clamp_max clamp_max.Tensor hardtanh": Row(
        ordering.without_negative_zeros, for_integers
    ),
    "sort": formula(ordering.sort, ordering.is_trivial),
    "sort.stable": formula(ordering.stable_sort, ordering.is_trivial),
    "topk": formula(of_the_catalog("topk", "topk"), ordering.is_trivial),
    "kthvalue": formula(of_the_catalog("median", "kthvalue"), ordering.is_trivial),
    "median.dim": formula(of_the_catalog("median", "median"), ordering.is_trivial),
    "nanmedian.dim": formula(of_the_catalog("median", "nanmedian"), ordering.is_trivial),
    "median": formula(partial(ordering.median_of_all, torch.median), ordering.is_trivial),
    "nanmedian": formula(partial(ordering.median_of_all, torch.nanmedian), ordering.is_trivial),
    # Ranges.
    "arange.start_out": overwritten(ranges.arange),
    "linspace.out": overwritten(ranges.linspace),
    "logspace.out": overwritten(ranges.logspace),
    # Optimizers.
    "_fused_adam_ _fused_adam_.tensor_lr": procedure(partial(optimizers.adam, False)),
    "_fused_adamw_ _fused_adamw_.tensor_lr": procedure(partial(optimizers.adam, True)),
    "_fused_sgd_ _fused_sgd_.tensor_lr": procedure(optimizers.sgd),
    "_fused_adagrad_ _fused_adagrad_.tensor_lr": procedure(optimizers.adagrad),
    "_amp_foreach_non_finite_check_and_unscale_": procedure(
        optimizers.unscale, optimizers.are_float32
    ),
    "_amp_update_scale_": procedure(optimizers.update_scale),
    # Across ranks.
    "c10d::allreduce_ c10d::allreduce_coalesced_ c10d::reduce_": Row(
        collectives.all_reduce, collectives.has_one_right_answer
    ),
    "c10d::reduce_scatter_ c10d::_reduce_scatter_base_ c10d::reduce_scatter_tensor_coalesced_": Row(
        collectives.reduce_scatter, collectives.has_one_right_answer
    ),
    # torchvision.
    "torchvision::nms": formula(ordering.nms),
    "torchvision::roi_align": formula(boxes.roi_align),
    "torchvision::_roi_align_backward": formula(boxes.roi_align_backward),
    "torchvision::ps_roi_align": formula(boxes.ps_roi_align),
    "torchvision::ps_roi_pool": formula(boxes.ps_roi_pool),
    **{
        f"torchvision::{name}": formula(of_the_catalog(name, "forward"))
        for name in ("roi_pool", "deform_conv2d")
    },
    **{
        f"torchvision::_{name}_backward": formula(of_the_catalog(name, "backward"))
        for name in ("roi_pool", "ps_roi_align", "ps_roi_pool", "deform_conv2d")
    },
}
ROWS = {name: row for names, row in _BY_NAMES.items() for name in names.split()}

_CELLS = {
    "lstm": recurrent.lstm,
    "gru": recurrent.gru,
    "rnn_tanh": recurrent.tanh,
    "rnn_relu": recurrent.relu,
}
# These stand above autograd. If one gives NotImplemented, torch's own code runs.
COMPOSITES: dict[str, Function] = {
    "matmul": composites.matmul,
    "linear": composites.linear,
    "dropout": composites.dropout,
    "batch_norm": composites.batch_norm,
    "rms_norm": composites.rms_norm,
    "_weight_norm": composites.weight_norm,
    "adaptive_avg_pool2d": partial(composites.adaptive_pool, 2),
    "adaptive_avg_pool3d": partial(composites.adaptive_pool, 3),
    "grid_sampler": composites.grid_sample,
    "cdist": composites.cdist,
    "scaled_dot_product_attention": attention.attend,
    **{f"{name}.input": partial(recurrent.of_padded, cell) for name, cell in _CELLS.items()},
    **{f"{name}.data": partial(recurrent.of_packed, cell) for name, cell in _CELLS.items()},
    **{f"{name}_cell": partial(recurrent.one_step, cell) for name, cell in _CELLS.items()},
}

# These stand above autograd too, but only while a gradient is recorded.
DERIVATIVES: dict[str, Function] = {
    name: getattr(derivatives, name.partition(".")[0].removesuffix("_"))
    for name in _words("""
        atan2 atan2_ binary_cross_entropy_with_logits clamp clamp.Tensor clamp_ clamp_.Tensor
        clamp_max clamp_max.Tensor clamp_max_ clamp_max_.Tensor clamp_min clamp_min.Tensor
        clamp_min_ clamp_min_.Tensor fmax fmin
    """)
} | dict.fromkeys(_words("max min median nanmedian"), derivatives.of_ties)
