"""roi_pool: the stock forward, shielded from bad boxes, and a backward without atomics."""

from __future__ import annotations

from typing import Any, Callable

import torch
from torch import Tensor

from . import boxes, routes
from .boxes import Pooling, Rule
from .tensors import working_dtype


def forward(
    stock: Callable[..., Any],
    input: Tensor,
    rois: Tensor,
    scale: float,
    rows: int,
    columns: int,
    *,
    route: str,
) -> tuple[Tensor, Tensor]:
    boxes.check(input, rois, input.shape, Pooling(Rule.MAX, scale, rows, columns))
    if not (len(input) and len(rois)):  # without an image, no box is good
        output = input.new_full((len(rois), input.shape[1], rows, columns), torch.nan)
        return output, torch.full_like(output, -1, dtype=torch.int32)
    dtype = working_dtype(input)
    far = boxes.FAR / max(abs(scale), 1e-20)
    safe, bad = routes.run(
        route, "boxes.shield", rois.to(dtype).contiguous(), len(input), scale, far
    )
    output, argmax = stock(input.to(dtype), safe, scale, rows, columns)
    # The backward skips bad boxes itself, so their argmax may be anything.
    return output.masked_fill_(bad, torch.nan).to(input.dtype), argmax


def backward(
    grad: Tensor,
    rois: Tensor,
    argmax: Tensor,
    scale: float,
    rows: int,
    columns: int,
    *input_shape: int,
    route: str,
) -> Tensor:
    pooling = Pooling(Rule.MAX, scale, rows, columns)
    return boxes.spread(grad, rois, input_shape, pooling, route, argmax)
