"""ps_roi_align's stock backward adds with atomics."""

from ._reroute import Reroute, operator_patch

PATCH = operator_patch(
    Reroute("torchvision::ps_roi_align", "position_sensitive.align"),
    Reroute(
        "torchvision::_ps_roi_align_backward",
        "position_sensitive.align_backward",
        python_alert="ps_roi_align_backward_kernel",
    ),
    name="ps_roi_align",
    why="ps_roi_align is deterministic",
    module="torchvision.ops",
    upstream="https://github.com/pytorch/vision/blob/main/torchvision/csrc/ops/cuda/ps_roi_align_kernel.cu",
    remove_when="the stock backward is deterministic on XPU and CUDA",
)
