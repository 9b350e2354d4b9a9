"""ps_roi_align: roi_align in which each bin reads channels of its own."""

from __future__ import annotations

from functools import partial
from typing import Any

from torch import Tensor
from torchvision.ops import ps_roi_align

from ..primitives import boxes
from .call import Call
from .samples import SMALL_MAPS_AND_BOXES, Sample, maps_and_boxes

_pooling = partial(boxes.Pooling, boxes.Rule.ALIGN, aligned=True, position_sensitive=True)


def forward(call: Call, input: Tensor, rois: Tensor, *options: Any) -> tuple[Tensor, Tensor]:
    """The options are the scale, the rows and columns, and the sampling ratio."""
    return boxes.pool(input, rois, _pooling(*options), call.route)


def backward(call: Call, grad: Tensor, rois: Tensor, _mapping: Tensor, *options: Any) -> Tensor:
    """The options are those of `forward`, and then the four sizes of the input."""
    return boxes.pool_backward(grad, rois, options[4:], _pooling(*options[:4]), call.route)


_align = partial(ps_roi_align, sampling_ratio=2)
SAMPLES = (Sample("ps_roi_align", partial(_align, output_size=4), SMALL_MAPS_AND_BOXES),)
BENCHMARKS = (
    Sample(
        "ps_roi_align", partial(_align, output_size=7), maps_and_boxes((490, 50, 76), 512, (2, 18))
    ),
)
