"""Every operator that the plugin serves, and when. This loads inside `import torch`.

It feeds the patches, `verify`, the tests, the benchmarks and the docs. The facts about XPU are from
the release branches of intel/torch-xpu-ops; those about CUDA from torch's own sources.
"""

from __future__ import annotations

import math
from typing import Any

from .._core.private_names import FOR_ATTENTION, FOR_GUARDS
from .._core.versions import NEVER, Span, torch_minor
from ..fixes import decompositions, python_roi_align
from .family import (
    Compiled,
    Composite,
    Family,
    Operator,
    Trait,
    kept_from_inductor,
    missing_on_xpu,
)

_TORCH = "https://github.com/pytorch/pytorch/"
_VISION = "https://github.com/pytorch/vision/blob/main/torchvision/csrc/ops/cuda/"
_INTEL = "https://github.com/intel/torch-xpu-ops/"
_INTEL_SOURCES = _INTEL + "blob/main/src/ATen/native/xpu/"

_IN_2_4, _TO_2_5 = Span(before=(2, 5)), Span(before=(2, 6))
_IN_2_11, _WITH_LANCZOS = Span((2, 11), (2, 12)), Span((2, 12))
_FROM_2_9 = Span((2, 9))
_MAXIMUM = 2  # EmbeddingBag's code for mode="max"
_LENGTHS = ("targets", "input_lengths", "target_lengths")
# Before torch 2.9 our kernels stand above all devices, so CPU tensors would pay for this gain.
_FOR_SPEED: dict[str, Any] = dict(xpu=_FROM_2_9, cuda=_FROM_2_9, cpu=NEVER, only_for_speed=True)
_LEFT_TO_INDUCTOR = Compiled(leave_to_inductor=True)
_ALWAYS_CALLED = Compiled(on_every_device=True)  # Inductor's own code would be an index_put
_RESIZING = Compiled(always_aliased=True, forward_is_decomposed=True)
_ANTIALIASED = Compiled(always_aliased=True)
_CTC = Trait.READS_ON_THE_HOST | Trait.UNTRACEABLE


def _is_floating(tensor: Any) -> bool:
    return tensor.is_floating_point() or tensor.is_complex()


def _integers_on_xpu(inputs: dict[str, Any], span: Span) -> bool:
    """From 2.11, torch leaves sums of integers to Intel's atomic kernels. Some of those raise."""
    return inputs["self"].is_xpu and not _is_floating(inputs["self"]) and torch_minor() in span


def _cumsum_is_floating(inputs: dict[str, Any]) -> bool:
    dtype = inputs["dtype"] or inputs["self"].dtype
    return dtype.is_floating_point or dtype.is_complex


def _has_few_long_rows(inputs: dict[str, Any]) -> bool:
    """Whether Intel's norms split a row among work-groups. The bounds cover its largest GPU."""
    width = math.prod(inputs["normalized_shape"])
    rows = inputs["input"].numel() // max(width, 1)
    return (0 < rows < 64 and width > 512) or (0 < rows < 256 and width > 1024)


_NORM: dict[str, Any] = dict(
    cuda=NEVER, only_if=_has_few_long_rows, compiled=_LEFT_TO_INDUCTOR, traits=Trait.NO_KERNEL
)

# fmt: off
FAMILIES = (
    Family(
        "roi_align", "roi_align is deterministic, forward and backward",
        Operator("torchvision::roi_align", "forward"),
        Operator("torchvision::_roi_align_backward", "backward", "roi_align_backward_kernel",
                 adds_second_derivative=True),
        waits_for=python_roi_align.MODULE, python_fix=python_roi_align.skip,
        upstream=_INTEL + "issues/1264",
    ),
    Family(
        "grid_sample", "grid_sample has a deterministic backward, in 2-D and 3-D",
        Operator("aten::grid_sampler_2d_backward", "backward", "grid_sampler_2d_backward"),
        Operator("aten::grid_sampler_3d_backward", "backward", "grid_sampler_3d_backward"),
        # CUDA takes cuDNN's kernel for one combination of options. It uses atomics too.
        Operator("aten::cudnn_grid_sampler_backward", "cudnn_backward", xpu=NEVER, cpu=NEVER),
        missing_on_xpu("aten::grid_sampler_3d", _TO_2_5),
        upstream=_TORCH + "issues/68959",
    ),
    Family(
        "nll_loss", "per-pixel cross_entropy and nll_loss are deterministic",
        Operator("aten::nll_loss2d_forward", "forward", "nll_loss2d_forward", xpu_lacks=_IN_2_4,
                 only_if=lambda inputs: inputs["reduction"] != 0, compiled=_LEFT_TO_INDUCTOR,
                 traits=Trait.NO_KERNEL | Trait.ROUNDS_OFTEN | Trait.OWN_LAYOUT),
        Operator("aten::nll_loss2d_backward", "backward", xpu_lacks=_IN_2_4,
                 compiled=_LEFT_TO_INDUCTOR, traits=Trait.NO_KERNEL | Trait.OWN_LAYOUT),
        upstream=_TORCH + "issues/17350",
    ),
    Family(
        "adaptive_pool", "adaptive average and max pooling have a deterministic backward",
        Operator("aten::_adaptive_avg_pool2d_backward", "average_2d_backward",
                 "adaptive_avg_pool2d_backward"),
        Operator("aten::_adaptive_avg_pool3d_backward", "average_3d_backward",
                 "adaptive_avg_pool3d_backward"),
        Operator("aten::adaptive_avg_pool3d_backward.grad_input", "average_3d_backward",
                 "adaptive_avg_pool3d_backward"),
        Operator("aten::adaptive_max_pool2d_backward", "max_2d_backward",
                 "adaptive_max_pool2d_backward"),
        Operator("aten::adaptive_max_pool3d_backward", "max_3d_backward"),
        upstream=_TORCH + "issues/131972",
    ),
    Family(
        "interpolate", "linear, cubic and antialiased resizing have a fast deterministic backward",
        Operator("aten::upsample_linear1d_backward", "linear_backward",
                 "upsample_linear1d_backward", compiled=_RESIZING),
        # On XPU with torch 2.6 it raises nothing, and varies.
        Operator("aten::upsample_bilinear2d_backward", "linear_backward",
                 "upsample_bilinear2d_backward", compiled=_RESIZING),
        Operator("aten::upsample_trilinear3d_backward", "linear_backward",
                 "upsample_trilinear3d_backward", compiled=_RESIZING),
        Operator("aten::upsample_bicubic2d_backward", "cubic_backward",
                 "upsample_bicubic2d_backward", compiled=_RESIZING),
        Operator("aten::_upsample_bilinear2d_aa_backward", "antialiased_linear_backward",
                 "upsample_bilinear2d_aa_backward", compiled=_ANTIALIASED),
        Operator("aten::_upsample_bicubic2d_aa_backward", "antialiased_cubic_backward",
                 "upsample_bicubic2d_aa_backward", compiled=_ANTIALIASED),
        missing_on_xpu("aten::_upsample_bicubic2d_aa", _IN_2_4),
        missing_on_xpu("aten::_upsample_lanczos2d_aa", _WITH_LANCZOS),
        missing_on_xpu("aten::_upsample_lanczos2d_aa_backward", _WITH_LANCZOS,
                       compiled=_ANTIALIASED),
        missing_on_xpu("aten::_upsample_inter_area2d", Span((2, 16))),
        # The stock backward of nearest resizing gathers. The compiled one would be an index_put.
        *(kept_from_inductor(f"aten::{kind}{rank}d_backward",
                             always_aliased=True, forward_is_decomposed=True)
          for kind in ("upsample_nearest", "_upsample_nearest_exact") for rank in (1, 2, 3)),
        python_fix=decompositions.skip_for_resizing,
        upstream=_TORCH + "issues/50198",
    ),
    Family(
        "deform_conv2d", "deform_conv2d is deterministic, forward and backward",
        Operator("torchvision::deform_conv2d", "forward"),
        Operator("torchvision::_deform_conv2d_backward", "backward", "compute_grad_input"),
        waits_for="torchvision.ops", upstream=_VISION + "deform_conv2d_kernel.cu",
    ),
    Family(
        "ps_roi_align", "ps_roi_align is deterministic",
        Operator("torchvision::ps_roi_align", "forward"),
        Operator("torchvision::_ps_roi_align_backward", "backward", "ps_roi_align_backward_kernel"),
        waits_for="torchvision.ops", upstream=_VISION + "ps_roi_align_kernel.cu",
    ),
    Family(
        "roi_pool", "roi_pool is deterministic",
        Operator("torchvision::roi_pool", "forward"),
        Operator("torchvision::_roi_pool_backward", "backward", "roi_pool_backward_kernel"),
        waits_for="torchvision.ops", upstream=_VISION + "roi_pool_kernel.cu",
    ),
    Family(
        "ps_roi_pool", "ps_roi_pool is deterministic",
        Operator("torchvision::ps_roi_pool", "forward"),
        Operator("torchvision::_ps_roi_pool_backward", "backward", "ps_roi_pool_backward_kernel"),
        waits_for="torchvision.ops", upstream=_VISION + "ps_roi_pool_kernel.cu",
    ),
    Family(
        "pool3d", "3-D max and average pooling have a deterministic backward",
        Operator("aten::max_pool3d_with_indices_backward", "max_backward",
                 "max_pool3d_with_indices_backward"),
        Operator("aten::avg_pool3d_backward", "average_backward", "avg_pool3d_backward",
                 compiled=_LEFT_TO_INDUCTOR),
        # Inductor's forward needs tuning by timing, and without that takes several times as long.
        kept_from_inductor("aten::max_pool3d_with_indices",
                           channels_last_if="max_is_channels_last"),
        python_fix=decompositions.skip_for_max_pool3d,
        upstream=_INTEL_SOURCES + "DilatedMaxPool3d.cpp",
    ),
    Family(
        "pad", "reflection and replication padding have a fast deterministic backward",
        Operator("aten::reflection_pad1d_backward", "reflect_backward",
                 "reflection_pad1d_backward", compiled=_LEFT_TO_INDUCTOR),
        Operator("aten::reflection_pad2d_backward", "reflect_backward",
                 "reflection_pad2d_backward", xpu=Span(before=(2, 12)),
                 compiled=_LEFT_TO_INDUCTOR),
        Operator("aten::reflection_pad3d_backward", "reflect_backward",
                 "reflection_pad3d_backward", compiled=_LEFT_TO_INDUCTOR),
        Operator("aten::replication_pad1d_backward", "replicate_backward",
                 "replication_pad1d_backward"),
        Operator("aten::replication_pad2d_backward", "replicate_backward",
                 "replication_pad2d_backward"),
        Operator("aten::replication_pad3d_backward", "replicate_backward",
                 "replication_pad3d_backward"),
        missing_on_xpu("aten::reflection_pad3d", _IN_2_4),
        missing_on_xpu("aten::replication_pad3d", _IN_2_4),
        python_fix=decompositions.skip_for_padding,
        upstream=_INTEL_SOURCES + "sycl/ReflectionPadKernels.cpp",
    ),
    Family(
        "max_unpool", "max unpooling is deterministic: of two values for a pixel, the last stays",
        Operator("aten::max_unpool2d", "forward", "max_unpooling2d_forward",
                 compiled=Compiled(channels_last_if="is_channels_last_2d",
                                   alerting_decomposition="_max_unpoolnd")),
        Operator("aten::max_unpool3d", "forward_3d", "max_unpooling3d_forward",
                 compiled=Compiled(channels_last_if="is_channels_last_3d",
                                   alerting_decomposition="_max_unpoolnd")),
        upstream=_INTEL_SOURCES + "sycl/MaxUnpoolingKernels.cpp",
    ),
    Family(
        "fractional_max_pool", "fractional max pooling has a deterministic backward",
        Operator("aten::fractional_max_pool2d_backward", "backward",
                 "fractional_max_pool2d_backward"),
        Operator("aten::fractional_max_pool3d_backward", "backward",
                 "fractional_max_pool3d_backward"),
        upstream=_INTEL_SOURCES + "FractionalMaxPool3d.cpp",
    ),
    Family(
        "ctc_loss", "ctc_loss has a deterministic backward",
        Operator("aten::_ctc_loss_backward", "backward", "ctc_loss_backward",
                 may_be_on_cpu=_LENGTHS, traits=_CTC),
        Operator("aten::_ctc_loss_backward.Tensor", "backward", "ctc_loss_backward",
                 may_be_on_cpu=_LENGTHS, traits=_CTC),
        missing_on_xpu("aten::_ctc_loss.Tensor", _TO_2_5),
        private_names=("torch:ops.aten._ctc_loss",),
        upstream=_INTEL_SOURCES + "sycl/LossCTCKernels.cpp",
    ),
    Family(
        "median", "median, nanmedian and kthvalue give the index that a stable sort gives",
        Operator("aten::median.dim", "median", "median",
                 compiled=Compiled(cuda_alert="median CUDA with indices output")),
        Operator("aten::nanmedian.dim", "nanmedian", "median"),
        Operator("aten::kthvalue", "kthvalue", "kthvalue", cuda=Span(before=(2, 11))),
        upstream=_INTEL_SOURCES + "Sorting.cpp",
    ),
    Family(
        "topk", "topk avoids a kernel of Intel's that has a race",
        Operator("aten::topk", "topk", xpu=Span((2, 13), (2, 14)), cuda=NEVER,
                 only_if=lambda inputs: inputs["k"] <= 256 and inputs["self"].numel() >= 4096,
                 traits=Trait.NO_KERNEL),
        upstream=_INTEL + "commit/b9bb64795",
    ),
    Family(
        "histogram", "histc, weighted bincount, histogram and histogramdd are deterministic",
        Operator("aten::histc", "histc", "_histc",
                 compiled=Compiled(cuda_alert="_histc_cuda with floating point input"),
                 traits=Trait.NO_KERNEL | Trait.READS_ON_THE_HOST),
        Operator("aten::bincount", "bincount", "_bincount",
                 only_if=lambda inputs: inputs["weights"] is not None,
                 traits=Trait.READS_ON_THE_HOST | Trait.UNTRACEABLE),
        missing_on_xpu("aten::histogram.bin_ct", stock_error="histogramdd",
                       traits=Trait.UNTRACEABLE),
        missing_on_xpu("aten::histogram.bins_tensor", stock_error="histogramdd",
                       traits=Trait.UNTRACEABLE),
        missing_on_xpu("aten::_histogramdd_bin_edges"),
        missing_on_xpu("aten::_histogramdd_from_bin_cts"),
        missing_on_xpu("aten::_histogramdd_from_bin_tensors"),
        upstream=_INTEL_SOURCES + "SummaryOps.cpp",
    ),
    Family(
        "scatter_reduce", "index_reduce and the products of scatter are deterministic",
        Operator("aten::index_reduce", "index_reduce", "index_reduce", traits=Trait.ROUNDS_OFTEN),
        Operator("aten::scatter_reduce.two", "scatter_reduce", "scatter_reduce",
                 only_if=lambda inputs: inputs["reduce"] == "prod"
                 or (inputs["reduce"] in ("sum", "mean") and _integers_on_xpu(inputs, _IN_2_11)),
                 # torch's own derivative of a product looks for zeros on the host.
                 traits=Trait.NO_KERNEL | Trait.ROUNDS_OFTEN | Trait.READS_ON_THE_HOST),
        Operator("aten::scatter.reduce", "scatter", "scatter_reduce",
                 only_if=lambda inputs: inputs["reduce"] == "multiply"
                 or _integers_on_xpu(inputs, Span((2, 11))),
                 traits=Trait.NO_KERNEL),
        Operator("aten::scatter_add", "scatter_add", "scatter_add_kernel", xpu=_IN_2_11,
                 cuda=NEVER, cpu=NEVER, only_if=lambda inputs: not _is_floating(inputs["self"]),
                 traits=Trait.NO_KERNEL),
        upstream=_INTEL_SOURCES + "sycl/ScatterGatherKernels.cpp",
    ),
    Family(
        "put", "put_, and so the backward of take, is deterministic",
        Operator("aten::put_", "put", "put_"),
        upstream=_INTEL_SOURCES + "sycl/Indexing.cpp",
    ),
    Family(
        "embedding_bag", 'EmbeddingBag(mode="max") has a deterministic backward',
        Operator("aten::_embedding_bag_dense_backward", "max_backward", "embedding_bag_backward",
                 only_if=lambda inputs: inputs["mode"] == _MAXIMUM),
        upstream=_INTEL_SOURCES + "sycl/EmbeddingBag.cpp",
    ),
    Family(
        "cumsum", "cumsum of floating-point values is deterministic",
        Operator("aten::cumsum", "cumsum", "cumsum_cuda_kernel", xpu=NEVER, cuda=_TO_2_5,
                 only_if=_cumsum_is_floating, compiled=_LEFT_TO_INDUCTOR, traits=Trait.NO_KERNEL),
        upstream=_TORCH + "issues/75240",
    ),
    Family(
        "attention", "scaled_dot_product_attention is deterministic, fast, and keeps no scores",
        Composite("aten::scaled_dot_product_attention", "scaled_dot_product",
                  traits=Trait.OWN_LAYOUT | Trait.NEEDS_MATRIX_UNITS),
        # oneDNN's kernel. It raises nothing, and has a race.
        Operator("aten::_scaled_dot_product_fused_attention_overrideable", "in_place_of_onednn",
                 xpu=Span((2, 7)), cuda=NEVER, cpu=NEVER),
        private_names=(*FOR_ATTENTION, *FOR_GUARDS, "torch._C:_are_functorch_transforms_active"),
        upstream=_TORCH + "issues/192158",
    ),
    Family(
        "norm", "layer norm and RMS norm of a few long rows avoid a race in Intel's kernels",
        Operator("aten::native_layer_norm", "layer_forward", xpu=Span((2, 5), (2, 7)), cpu=NEVER,
                 **_NORM),
        Operator("aten::native_layer_norm_backward", "layer_backward", xpu=Span(before=(2, 15)),
                 **_NORM),
        Operator("aten::_fused_rms_norm_backward", "rms_backward", xpu=Span((2, 12), (2, 15)),
                 cpu=NEVER, **_NORM),
        upstream=_INTEL + "commit/d9c2f29e0",
    ),
    Family(
        "dot", "dot and vdot of real vectors avoid oneMKL, which does not promise to repeat",
        *(Operator(name, "dot", xpu=Span((2, 11)), cuda=NEVER, compiled=_LEFT_TO_INDUCTOR,
                   only_if=lambda inputs: inputs["self"].is_floating_point(),
                   traits=Trait.NO_KERNEL)
          for name in ("aten::dot", "aten::vdot")),
        upstream=_INTEL_SOURCES + "Blas.cpp",
    ),
    Family(
        "scatter", "scatter, scatter_add and index_add are faster than torch's deterministic ones",
        Operator("aten::scatter.src", "scatter", **_FOR_SPEED, compiled=_LEFT_TO_INDUCTOR),
        Operator("aten::scatter_add", "scatter_add", **_FOR_SPEED, compiled=_ALWAYS_CALLED,
                 only_if=lambda inputs: inputs["self"].is_floating_point()),
        Operator("aten::index_add", "index_add", **_FOR_SPEED, compiled=_ALWAYS_CALLED,
                 only_if=lambda inputs: inputs["self"].is_floating_point()),
        upstream=_TORCH + "blob/main/aten/src/ATen/native/TensorAdvancedIndexing.cpp",
    ),
)
# fmt: on
