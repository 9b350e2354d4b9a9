"""torchvision's operators on boxes. Those that are not here take the route "torch" of `ops`."""

from __future__ import annotations

from typing import Any

from torch import Tensor

from ...ops.call import Call
from ...primitives import box_totals, boxes
from ...primitives.boxes import Pooling, Rule, plain
from ..routes import route_for
from ..suspension import suspended


def of_the_catalog(family: str, function: str) -> Any:
    """A function of `ops`, on the route that is made of tensor operations."""

    def on_the_plain_route(*inputs: Any) -> Any:
        from ...ops.catalog import FAMILIES

        (module,) = (each.module for each in FAMILIES if each.name == family)
        return getattr(module, function)(Call("torch", NotImplemented), *inputs)

    return on_the_plain_route


def _pool(maps: Tensor, rois: Tensor, pooling: Pooling) -> Any:
    boxes.check(maps, rois, maps.shape, pooling)
    if not (maps.numel() and rois.numel()):
        return boxes.pool(maps, rois, pooling, "torch")
    with suspended():
        output = box_totals.pool(maps, rois, pooling, route_for(maps))
    return (output, plain.channel_mapping(output)) if pooling.position_sensitive else output


def roi_align(maps: Tensor, rois: Tensor, *options: Any) -> Tensor:
    return _pool(maps, rois, Pooling(Rule.ALIGN, *options))


def roi_align_backward(grad: Tensor, rois: Tensor, scale: float, *options: Any) -> Tensor:
    rows, columns, *shape, ratio, aligned = options
    pooling = Pooling(Rule.ALIGN, scale, rows, columns, ratio, aligned)
    boxes.check_gradient(grad, rois, shape, pooling)
    if not (grad.numel() and all(shape)):
        return grad.new_zeros(shape)
    with suspended():
        return box_totals.pool_backward(grad, rois, shape, pooling, route_for(grad))


def ps_roi_align(maps: Tensor, rois: Tensor, *options: Any) -> tuple[Tensor, Tensor]:
    pooling = Pooling(Rule.ALIGN, *options)._replace(aligned=True, position_sensitive=True)
    return _pool(maps, rois, pooling)


def ps_roi_pool(maps: Tensor, rois: Tensor, *options: Any) -> tuple[Tensor, Tensor]:
    return _pool(maps, rois, Pooling(Rule.MEAN, *options)._replace(position_sensitive=True))
