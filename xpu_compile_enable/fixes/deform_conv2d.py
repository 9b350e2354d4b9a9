"""deform_conv2d's stock backward adds the input's gradient with atomics."""

from ._reroute import Reroute, operator_patch

PATCH = operator_patch(
    Reroute("torchvision::deform_conv2d", "deform_conv2d.forward", takes_stock=True),
    Reroute(
        "torchvision::_deform_conv2d_backward",
        "deform_conv2d.backward",
        python_alert="compute_grad_input",
    ),
    name="deform_conv2d",
    why="deform_conv2d has a deterministic backward",
    module="torchvision.ops",
    upstream="https://github.com/pytorch/vision/blob/main/torchvision/csrc/ops/cuda/deform_conv2d_kernel.cu",
    remove_when="the stock backward is deterministic on XPU and CUDA",
)
