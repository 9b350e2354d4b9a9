"""What Intel's backend does in each release of torch.

Read from the sources of intel/torch-xpu-ops, not observed on an Intel GPU:

    release/2.4   97d692eb8    release/2.8   3a9419c8b    release/2.12  62b793fed
    release/2.5   7e3d00ace    release/2.9   789f59d82    release/2.13  21172da81
    release/2.6   fe4ac6a68    release/2.10  60bb67cae    release/2.14  a4c530f07
    release/2.7   3ee2bd2f1    release/2.11  80f8591b5    main          ab84f925a

`main` of 2026-08-22 stands for 2.15 and later, whose branches did not exist yet. The kernels
added after that date were read from native_functions.yaml in torch 2.15 and 2.16. An aten
operator that is not listed has a repeatable kernel in every release. An operator of another
namespace that is not listed has no kernel.
"""

from __future__ import annotations

from .facts import NEVER, Arrival, Fault, Race, When, is_defined

LAST_BITS, ORDER = Race.LAST_BITS, Race.ORDER

# fmt: off
ARRIVALS = (
    Arrival("torchvision::nms", "2.4"),
    Arrival("torchvision::roi_align torchvision::_roi_align_backward", "2.6", on_cpu="2.4",
            bfloat16="2.8"),
    Arrival("torchvision::ps_roi_align torchvision::_ps_roi_align_backward", "2.7", bfloat16=NEVER),
    Arrival("torchvision::roi_pool torchvision::_roi_pool_backward", "2.7", bfloat16=NEVER),
    Arrival("torchvision::ps_roi_pool torchvision::_ps_roi_pool_backward", "2.7", bfloat16=NEVER),
    Arrival("torchvision::deform_conv2d torchvision::_deform_conv2d_backward", "2.7",
            bfloat16=NEVER),

    # Resizing and sampling
    Arrival("upsample_linear1d upsample_linear1d_backward", "2.5", on_cpu="2.4"),
    Arrival("upsample_bilinear2d upsample_bilinear2d_backward", "2.5", on_cpu="2.4"),
    Arrival("upsample_bicubic2d", "2.5", on_cpu="2.4"),
    Arrival("upsample_bicubic2d_backward", "2.6", on_cpu="2.4"),
    Arrival("upsample_trilinear3d upsample_trilinear3d_backward", "2.6", on_cpu="2.4"),
    Arrival("_upsample_bilinear2d_aa", "2.7", on_cpu="2.4"),
    Arrival("_upsample_bicubic2d_aa", "2.7", on_cpu="2.5"),
    Arrival("_upsample_bilinear2d_aa_backward _upsample_bicubic2d_aa_backward", "2.7"),
    Arrival("_upsample_lanczos2d_aa _upsample_lanczos2d_aa_backward", NEVER),
    Arrival("_upsample_inter_area2d", NEVER),
    Arrival("grid_sampler_2d grid_sampler_2d_backward", "2.5", on_cpu="2.4"),
    Arrival("grid_sampler_3d grid_sampler_3d_backward", "2.6"),

    # Pooling
    Arrival("_adaptive_avg_pool2d", "2.5", on_cpu="2.4"),
    Arrival("_adaptive_avg_pool3d _adaptive_avg_pool3d_backward", "2.6", on_cpu="2.4"),
    Arrival("adaptive_avg_pool3d_backward.grad_input", "2.6"),
    Arrival("adaptive_max_pool2d adaptive_max_pool2d_backward", "2.5", on_cpu="2.4"),
    Arrival("adaptive_max_pool3d adaptive_max_pool3d_backward", "2.6", on_cpu="2.4"),
    Arrival("avg_pool3d avg_pool3d_backward", "2.6", on_cpu="2.4"),
    Arrival("max_pool3d_with_indices max_pool3d_with_indices_backward", "2.6", on_cpu="2.4"),
    Arrival("fractional_max_pool2d fractional_max_pool2d_backward", "2.6", on_cpu="2.4"),
    Arrival("fractional_max_pool3d fractional_max_pool3d_backward", "2.6", on_cpu="2.4"),
    Arrival("max_unpool2d max_unpool3d", "2.6", on_cpu="2.4"),

    # Padding
    Arrival("reflection_pad1d reflection_pad1d_backward", "2.5", on_cpu="2.4"),
    Arrival("reflection_pad2d reflection_pad2d_backward", "2.5", on_cpu="2.4"),
    Arrival("reflection_pad3d reflection_pad3d_backward", "2.5"),
    Arrival("replication_pad1d replication_pad1d_backward", "2.5", on_cpu="2.4"),
    Arrival("replication_pad2d replication_pad2d_backward", "2.5", on_cpu="2.4"),
    Arrival("replication_pad3d replication_pad3d_backward", "2.5"),

    # Losses
    Arrival("nll_loss2d_forward nll_loss2d_backward", "2.5"),
    Arrival("_ctc_loss _ctc_loss_backward", "2.6", on_cpu="2.4"),
    Arrival("_ctc_loss.Tensor _ctc_loss_backward.Tensor", "2.6"),

    # Counting and selecting
    Arrival("bincount nanmedian.dim topk", "2.5", on_cpu="2.4"),
    Arrival("histc kthvalue", "2.6", on_cpu="2.4"),
    Arrival("histogram.bin_ct histogram.bins_tensor median.dim", "2.5"),
    Arrival("_histogramdd_bin_edges _histogramdd_from_bin_cts _histogramdd_from_bin_tensors",
            "2.16"),

    # Indexing
    Arrival("index_copy put_ take _embedding_bag_dense_backward", "2.6", on_cpu="2.4"),
    Arrival("index_reduce", "2.7", on_cpu="2.4"),

    # Random numbers from a key, and scaled products
    Arrival("_philox_key_split _philox_key_fold_in _philox_key_fold_in.Tensor _philox_normal_ "
            "_philox_uniform_ _philox_uniform_.Tensor _philox_randint_ _scaled_addmm", NEVER),
)

# A fault holds only while the operator has a kernel of its own, unless it says `on_cpu_too`.
FAULTS = (
    Fault("torchvision::_roi_align_backward", "roi_align_backward_kernel_xpu", LAST_BITS,
          when=When.NOT_EMPTY),
    Fault("torchvision::_ps_roi_align_backward", "ps_roi_align_backward_kernel_xpu", LAST_BITS,
          when=When.NOT_EMPTY),
    Fault("torchvision::_deform_conv2d_backward", "compute_grad_input", LAST_BITS,
          when=When.NOT_EMPTY),
    Fault("torchvision::_roi_pool_backward torchvision::_ps_roi_pool_backward", race=LAST_BITS),

    # Resizing and sampling
    Fault("upsample_linear1d_backward", "upsample_linear1d_backward_out_xpu", LAST_BITS,
          races_when=When.SIZE_CHANGES),
    Fault("upsample_bilinear2d_backward", race=LAST_BITS, when=When.SIZE_CHANGES),
    Fault("upsample_bilinear2d_backward", "upsample_bilinear2d_backward_xpu", last="2.5"),
    Fault("upsample_bilinear2d_backward", "upsample_bilinear2d_backward_out_xpu", first="2.7"),
    Fault("upsample_bicubic2d_backward", "upsample_bicubic2d_backward_out_xpu", LAST_BITS,
          races_when=When.SIZE_CHANGES),
    Fault("upsample_trilinear3d_backward", "upsample_trilinear3d_backward_out_xpu", LAST_BITS,
          races_when=When.SIZE_CHANGES),
    Fault("_upsample_bilinear2d_aa_backward", "upsample_bilinear2d_aa_backward_out_xpu", LAST_BITS,
          races_when=When.SIZE_CHANGES),
    Fault("_upsample_bicubic2d_aa_backward", "upsample_bicubic2d_aa_backward_out_xpu", LAST_BITS,
          races_when=When.SIZE_CHANGES),
    Fault("grid_sampler_2d_backward", "grid_sampler_2d_backward_xpu", LAST_BITS),
    Fault("grid_sampler_3d_backward", "grid_sampler_3d_backward_xpu", LAST_BITS),

    # Pooling
    Fault("_adaptive_avg_pool2d_backward", "_adaptive_avg_pool2d_backward",
          when=When.POOLS_TO_SEVERAL_PIXELS, first="2.5", last="2.5"),
    Fault("_adaptive_avg_pool2d_backward", "_adaptive_avg_pool2d_backward", first="2.6",
          last="2.6"),
    Fault("_adaptive_avg_pool2d_backward", "adaptive_avg_pool2d_backward_xpu", first="2.7"),
    Fault("_adaptive_avg_pool3d_backward adaptive_avg_pool3d_backward.grad_input",
          "adaptive_avg_pool3d_backward_xpu", LAST_BITS, races_when=When.VOLUME_DIVIDES_UNEVENLY),
    Fault("adaptive_max_pool2d_backward", "adaptive_max_pool2d_backward_xpu", LAST_BITS),
    Fault("adaptive_max_pool3d_backward", race=LAST_BITS, when=When.VOLUME_DIVIDES_UNEVENLY),
    Fault("avg_pool3d_backward", "avg_pool3d_backward_xpu", LAST_BITS,
          races_when=When.WINDOWS_OVERLAP),
    Fault("max_pool3d_with_indices_backward", "max_pool3d_with_indices_backward{_out}_xpu",
          LAST_BITS, races_when=When.WINDOWS_OVERLAP),
    Fault("fractional_max_pool2d_backward", "fractional_max_pool2d_backward_xpu", LAST_BITS),
    Fault("fractional_max_pool3d_backward", "fractional_max_pool3d_backward{_out}_xpu", LAST_BITS),
    Fault("max_unpool2d", "max_unpooling2d_forward_out", on_cpu_too=True),
    Fault("max_unpool3d", "max_unpooling3d_forward_out", on_cpu_too=True),

    # Padding. Under determinism `F.pad` avoids the replication kernels, but TorchScript does not.
    Fault("reflection_pad1d_backward", "reflection_pad1d_backward_out_xpu", LAST_BITS),
    Fault("reflection_pad2d_backward", "reflection_pad2d_backward{_out}_xpu", LAST_BITS,
          last="2.11"),
    Fault("reflection_pad2d_backward", race=LAST_BITS, when=When.DETERMINISM_IS_OFF, first="2.12"),
    Fault("reflection_pad3d_backward", "reflection_pad3d_backward_out_xpu", LAST_BITS),
    Fault("replication_pad1d_backward", "replication_pad1d_backward_xpu", LAST_BITS),
    Fault("replication_pad2d_backward", "replication_pad2d_backward_xpu", LAST_BITS),
    Fault("replication_pad3d_backward", "replication_pad3d_backward_xpu", LAST_BITS),

    # Losses
    Fault("nll_loss2d_forward", "nll_loss2d_forward_kernel", LAST_BITS, when=When.LOSS_IS_REDUCED,
          last="2.6"),
    Fault("nll_loss2d_forward", "nll_loss2d_forward_xpu", LAST_BITS, when=When.LOSS_IS_REDUCED,
          first="2.7"),
    Fault("_ctc_loss_backward _ctc_loss_backward.Tensor", "ctc_loss_backward_kernel", LAST_BITS,
          last="2.6"),
    Fault("_ctc_loss_backward _ctc_loss_backward.Tensor", "ctc_loss_backward_xpu", LAST_BITS,
          first="2.7"),

    # Attention. torch chooses oneDNN's kernel if no gradient is needed, even under determinism.
    # Its race is in sdpa/micro.cl (uxlfoundation/oneDNN#5976), and was seen in pytorch#192158.
    Fault("_scaled_dot_product_fused_attention_overrideable", race=LAST_BITS, first="2.7",
          last="2.14"),

    # Norms. The last work-group of a row may read stale sums (sycl/Norm.h, mended by d9c2f29e0).
    Fault("native_layer_norm", race=LAST_BITS, when=When.FEW_LONG_ROWS, first="2.5", last="2.6"),
    Fault("native_layer_norm_backward", race=LAST_BITS, when=When.FEW_LONG_ROWS, last="2.14"),
    Fault("_fused_rms_norm_backward", race=LAST_BITS, when=When.FEW_LONG_ROWS, first="2.12",
          last="2.14"),

    # It allocates both gradients, whatever `output_mask` says (pytorch#172310).
    Fault("convolution_backward", race=Race.LEFTOVER, last="2.10"),

    # Counting and selecting
    Fault("bincount", "_bincount_xpu", LAST_BITS, when=When.WEIGHTED),
    Fault("histc", "_histc_xpu", last="2.12"),
    Fault("histc", "_histc_xpu with floating point input", when=When.FLOATING_POINT, first="2.13"),
    Fault("histogram.bin_ct", "histogramdd_linear_kernel_xpu", last="2.5"),
    Fault("histogram.bins_tensor", "histogramdd_kernel_xpu", last="2.5"),
    Fault("histogram.bin_ct histogram.bins_tensor", "histogramdd_xpu_kernel_template", first="2.6"),
    Fault("histogram.bin_ct histogram.bins_tensor", race=LAST_BITS, when=When.WEIGHTED),
    # Inferred, not read: on other devices, these two operators share the kernel of `histogram`.
    Fault("_histogramdd_from_bin_cts _histogramdd_from_bin_tensors",
          "histogramdd_xpu_kernel_template"),
    Fault("median.dim nanmedian.dim", "median XPU with indices output"),
    Fault("kthvalue", "kthvalue XPU"),
    Fault("topk", race=LAST_BITS, when=When.FEW_OF_A_LONG_SLICE, first="2.13", last="2.13"),

    # Indexing. Under determinism torch sends sums and plain scatters to index_put, which sorts.
    Fault("index_add index_copy scatter.src scatter_add scatter.reduce scatter_reduce.two",
          race=ORDER, when=When.DETERMINISM_IS_OFF),
    Fault("scatter.reduce", "scatter_reduce_kernel", ORDER, when=When.PRODUCT),
    Fault("scatter_reduce.two", "scatter_reduce_kernel_prod", ORDER, when=When.PRODUCT),
    # From 2.11, sums of integers skip index_put and reach Intel's kernels, which still raise.
    Fault("scatter_add", "scatter_add_kernel", when=When.INTEGER_SUM, first="2.11", last="2.11"),
    Fault("scatter_reduce.two", "scatter_reduce_kernel_sum", when=When.INTEGER_SUM, first="2.11",
          last="2.11"),
    Fault("scatter_reduce.two", "scatter_reduce_kernel_mean", when=When.INTEGER_MEAN, first="2.11",
          last="2.11"),
    Fault("scatter.reduce", "scatter_reduce_kernel", when=When.INTEGER_SUM, first="2.11"),
    Fault("index_reduce", "index_reduce_xpu", ORDER),
    Fault("put_", race=ORDER),
    Fault("put_", "put_", when=When.OVERWRITES, last="2.6", on_cpu_too=True),
    Fault("put_", "put_", first="2.7"),
    Fault("_embedding_bag_dense_backward", race=LAST_BITS, when=When.BAG_MAXIMUM),
    Fault("_embedding_bag_dense_backward", "embedding_bag_backward_xpu_max", when=When.BAG_MAXIMUM,
          first="2.7"),
)
# fmt: on

# The release that brought each SparseXPU kernel.
SPARSE_KERNELS_SINCE = {
    "aten::_sparse_coo_tensor_with_dims_and_tensors": "2.5",
    "aten::_nnz": "2.5",
    "aten::_values": "2.5",
}
OTHER_SPARSE_KERNELS_SINCE = "2.6"

# From this release, attention on XPU chooses among the kernels that `sdpa_kernel` allows, and
# raises if none is left. Both releases are inferred from torch's mkldnn/xpu/Attention.cpp.
ATTENTION_HAS_A_CHOICE_SINCE = "2.7"
EFFICIENT_IS_MATH_SINCE = "2.11"
FUSED_RMS_NORM_SINCE = "2.12"


def arrival_of(name: str) -> Arrival | None:
    """The row of ARRIVALS for the overload `name`, if there is one."""
    return next((arrival for arrival in ARRIVALS if arrival.covers(name)), None)


def faults_of(name: str) -> list[Fault]:
    """The faults of the overload `name` in the installed torch."""
    current = (fault for fault in FAULTS if fault.covers(name) and fault.is_current)
    return [fault for fault in current if fault.on_cpu_too or not lacks(name)]


def lacks(qualified_name: str) -> bool:
    """Whether, on the installed torch, XPU lacks this operator or runs it on the CPU."""
    arrival = arrival_of(qualified_name)
    return not (arrival.has_kernel if arrival else qualified_name.startswith("aten::"))


def faulty_operators() -> set[str]:
    """The operators that XPU lacks on this torch, or that can raise or vary under determinism.

    Each is named once, as its row names it. Its in-place and `out=` overloads share its faults.
    """
    missing = {name for arrival in ARRIVALS if arrival.is_missing for name in arrival.names}
    return set(filter(is_defined, missing)) | {
        name
        for row in FAULTS
        if row.race is not Race.LEFTOVER  # no program reads that memory
        for name in row.names
        if any(fault.when is not When.DETERMINISM_IS_OFF for fault in faults_of(name))
    }
