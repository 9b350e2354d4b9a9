"""grid_sample's stock backward adds the input's gradient with atomics."""

from ._reroute import Reroute, operator_patch

PATCH = operator_patch(
    Reroute("aten::grid_sampler_2d_backward", "grid_sample.backward", stock_alerts=True),
    Reroute("aten::grid_sampler_3d_backward", "grid_sample.backward", stock_alerts=True),
    # CUDA takes cuDNN's kernel for one combination of options. It uses atomics and says nothing.
    Reroute("aten::cudnn_grid_sampler_backward", "grid_sample.cudnn_backward"),
    name="grid_sample",
    why="grid_sample has a deterministic backward, in 2-D and 3-D",
    module="torch",
    upstream="https://github.com/pytorch/pytorch/issues/68959",
    remove_when="the stock backward is deterministic on XPU and CUDA",
)
