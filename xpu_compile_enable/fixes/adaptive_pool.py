"""The stock backward of adaptive pooling adds with atomics. The 1-D forms call the 2-D ones."""

from ._reroute import Reroute, operator_patch

PATCH = operator_patch(
    Reroute(
        "aten::_adaptive_avg_pool2d_backward", "adaptive_pool.average_backward", stock_alerts=True
    ),
    Reroute("aten::adaptive_max_pool2d_backward", "adaptive_pool.max_backward", stock_alerts=True),
    name="adaptive_pool",
    why="adaptive average and max pooling have a deterministic backward",
    module="torch",
    upstream="https://github.com/pytorch/pytorch/issues/131972",
    remove_when="the stock backward is deterministic on XPU and CUDA",
)
