"""ps_roi_pool's stock backward adds with atomics, and on XPU does not say so."""

from ._reroute import Reroute, operator_patch

PATCH = operator_patch(
    Reroute("torchvision::ps_roi_pool", "position_sensitive.pool"),
    Reroute(
        "torchvision::_ps_roi_pool_backward",
        "position_sensitive.pool_backward",
        python_alert="ps_roi_pool_backward_kernel",
    ),
    name="ps_roi_pool",
    why="ps_roi_pool is deterministic",
    module="torchvision.ops",
    upstream="https://github.com/pytorch/vision/blob/main/torchvision/csrc/ops/cuda/ps_roi_pool_kernel.cu",
    remove_when="the stock backward is deterministic on XPU and CUDA",
)
