"""roi_pool: the maximum of each bin's whole pixels."""

from __future__ import annotations

from functools import partial
from typing import Any

from torch import Tensor
from torchvision.ops import roi_pool

from ..primitives import boxes
from .call import Call
from .samples import SMALL_MAPS_AND_BOXES, Sample, maps_and_boxes


def forward(call: Call, input: Tensor, rois: Tensor, *options: Any) -> tuple[Tensor, Tensor]:
    """The options are the scale, the rows and the columns."""
    return boxes.max_pool(input, rois, boxes.Pooling(boxes.Rule.MAX, *options), call.route)


def backward(call: Call, grad: Tensor, rois: Tensor, argmax: Tensor, *options: Any) -> Tensor:
    """The options are those of `forward`, and then the four sizes of the input."""
    pooling = boxes.Pooling(boxes.Rule.AROUND_MAX, *options[:3])
    return boxes.pool_backward(grad, rois, options[3:], pooling, call.route, argmax)


SAMPLES = (Sample("roi_pool", partial(roi_pool, output_size=4), SMALL_MAPS_AND_BOXES),)
BENCHMARKS = (
    Sample(
        "roi_pool", partial(roi_pool, output_size=7), maps_and_boxes((512, 50, 76), 512, (2, 18))
    ),
)
