"""What Intel's backend (intel/torch-xpu-ops) does in each version of torch.

Read from its sources, not observed on an Intel GPU. An aten operator that is not listed has a
deterministic kernel in every version; an operator of any other namespace has none.
"""

from dataclasses import dataclass

import torch
from packaging.version import Version

Release = tuple[int, ...]

TORCH_RELEASE: Release = Version(torch.__version__).release[:2]
ALWAYS: Release = (0,)
NEVER: Release = (999,)


@dataclass(frozen=True)
class Kernel:
    """One of Intel's kernels. Before `since`, calling it raises unless it has a CPU fallback."""

    since: Release = ALWAYS
    cpu_fallback_before: bool = False
    bfloat16_since: Release = ALWAYS
    atomic: bool = False  # Sums with atomics, in an order that differs from call to call.
    alert: str = ""  # Its name in the error under determinism; without one it says nothing.


def _alerts(alert: str) -> Kernel:
    return Kernel(atomic=True, alert=alert)


# In 2.6 it has none, and varies silently whenever the size changes.
_BILINEAR_ALERT = {(2, 5): "upsample_bilinear2d_backward_xpu", (2, 6): ""}.get(
    (TORCH_RELEASE[0], TORCH_RELEASE[1]), "upsample_bilinear2d_backward_out_xpu"
)

KERNELS = {
    "torchvision::nms": Kernel(),
    "torchvision::roi_align": Kernel((2, 6), cpu_fallback_before=True, bfloat16_since=(2, 8)),
    "torchvision::_roi_align_backward": Kernel(
        (2, 6),
        cpu_fallback_before=True,
        bfloat16_since=(2, 8),
        atomic=True,
        alert="roi_align_backward_kernel_xpu",
    ),
    "torchvision::ps_roi_align": Kernel((2, 7), bfloat16_since=NEVER),
    "torchvision::_ps_roi_align_backward": Kernel(
        (2, 7), bfloat16_since=NEVER, atomic=True, alert="ps_roi_align_backward_kernel_xpu"
    ),
    "torchvision::deform_conv2d": Kernel((2, 7), bfloat16_since=NEVER),
    "torchvision::_deform_conv2d_backward": Kernel(
        (2, 7), bfloat16_since=NEVER, atomic=True, alert="compute_grad_input"
    ),
    "torchvision::roi_pool": Kernel((2, 7), bfloat16_since=NEVER),
    "torchvision::_roi_pool_backward": Kernel((2, 7), bfloat16_since=NEVER, atomic=True),
    "torchvision::ps_roi_pool": Kernel((2, 7), bfloat16_since=NEVER),
    "torchvision::_ps_roi_pool_backward": Kernel((2, 7), bfloat16_since=NEVER, atomic=True),
    "aten::_adaptive_avg_pool2d_backward": _alerts("adaptive_avg_pool2d_backward_xpu"),
    "aten::adaptive_max_pool2d_backward": _alerts("adaptive_max_pool2d_backward_xpu"),
    "aten::grid_sampler_2d_backward": _alerts("grid_sampler_2d_backward_xpu"),
    "aten::grid_sampler_3d_backward": _alerts("grid_sampler_3d_backward_xpu"),
    "aten::nll_loss2d_forward": _alerts("nll_loss2d_forward_xpu"),  # Unless reduction="none".
    "aten::upsample_linear1d_backward": _alerts("upsample_linear1d_backward_out_xpu"),
    "aten::upsample_bilinear2d_backward": _alerts(_BILINEAR_ALERT),
    "aten::upsample_trilinear3d_backward": _alerts("upsample_trilinear3d_backward_out_xpu"),
    "aten::upsample_bicubic2d_backward": _alerts("upsample_bicubic2d_backward_out_xpu"),
    "aten::_upsample_bilinear2d_aa": Kernel((2, 7), cpu_fallback_before=True),
    "aten::_upsample_bicubic2d_aa": Kernel((2, 7), cpu_fallback_before=True),
    "aten::_upsample_bilinear2d_aa_backward": Kernel(
        (2, 7), atomic=True, alert="upsample_bilinear2d_aa_backward_out_xpu"
    ),
    "aten::_upsample_bicubic2d_aa_backward": Kernel(
        (2, 7), atomic=True, alert="upsample_bicubic2d_aa_backward_out_xpu"
    ),
}

# The release that brought each SparseXPU kernel.
SPARSE_KERNELS_SINCE = {
    "aten::_sparse_coo_tensor_with_dims_and_tensors": (2, 5),
    "aten::_nnz": (2, 5),
    "aten::_values": (2, 5),
}
OTHER_SPARSE_KERNELS_SINCE = (2, 6)
