"""ps_roi_pool: the mean of each bin's whole pixels. Each bin reads channels of its own."""

from __future__ import annotations

from functools import partial
from typing import Any

from torch import Tensor
from torchvision.ops import ps_roi_pool

from ..primitives import boxes
from .call import Call
from .samples import SMALL_MAPS_AND_BOXES, Sample, maps_and_boxes

_pooling = partial(boxes.Pooling, position_sensitive=True)


def forward(call: Call, input: Tensor, rois: Tensor, *options: Any) -> tuple[Tensor, Tensor]:
    """The options are the scale, the rows and the columns."""
    return boxes.pool(input, rois, _pooling(boxes.Rule.MEAN, *options), call.route)


def backward(call: Call, grad: Tensor, rois: Tensor, _mapping: Tensor, *options: Any) -> Tensor:
    """The options are those of `forward`, and then the four sizes of the input."""
    pooling = _pooling(boxes.Rule.MEAN_TO_EDGE, *options[:3])
    return boxes.pool_backward(grad, rois, options[3:], pooling, call.route)


SAMPLES = (Sample("ps_roi_pool", partial(ps_roi_pool, output_size=4), SMALL_MAPS_AND_BOXES),)
BENCHMARKS = (
    Sample(
        "ps_roi_pool",
        partial(ps_roi_pool, output_size=7),
        maps_and_boxes((490, 50, 76), 256, (2, 18)),
    ),
)
