"""roi_pool's stock backward adds with atomics, and on XPU does not say so."""

from ._reroute import Reroute, operator_patch

PATCH = operator_patch(
    Reroute("torchvision::roi_pool", "roi_pool.forward", takes_stock=True),
    Reroute(
        "torchvision::_roi_pool_backward",
        "roi_pool.backward",
        python_alert="roi_pool_backward_kernel",
    ),
    name="roi_pool",
    why="roi_pool has a deterministic backward",
    module="torchvision.ops",
    upstream="https://github.com/pytorch/vision/blob/main/torchvision/csrc/ops/cuda/roi_pool_kernel.cu",
    remove_when="the stock backward is deterministic on XPU and CUDA",
)
