"""Operators with several right answers. If the device gives one, that becomes the reference."""

from __future__ import annotations

import re
from typing import Any

import torch
from torch import Tensor

from .calls import BoundCall

_ALONG_A_DIMENSION = {"max", "min", "median", "nanmedian", "kthvalue", "mode", "topk", "sort"}
_POSITIONS_ONLY = {"argmax", "argmin"}
_MAX_POOL = re.compile(r"max_pool(\d)d(_with_indices)?$")
_OVERLAP_ROUNDING = 32  # roundings in one intersection over union, with room for cancellation
_BOXES_AT_ONCE = 1024


def selects(name: str) -> bool:
    """Whether the operator picks among its input's values, which may be equal."""
    return name in _ALONG_A_DIMENSION | _POSITIONS_ONLY or "max_pool" in name and "back" not in name


def settle(call: BoundCall, got: list[Any], exact: list[Any], unit: float) -> list[Any]:
    """`exact`, with the device's choice wherever that is as good. All tensors are on the CPU."""
    name = call.name.rstrip("_")
    if name == "torchvision::nms":
        return got if _is_a_suppression(call, got[0], unit) else exact
    if any(
        isinstance(a, Tensor) and b is not None and a.shape != b.shape for a, b in zip(got, exact)
    ):
        return exact
    if selects(name):
        return _settle_selection(call, got, exact)
    contested = _written_twice(call, exact[0]) if exact else None
    return exact if contested is None else [_any_candidate(call, got[0], exact[0], contested)]


def _settle_selection(call: BoundCall, got: list[Any], exact: list[Any]) -> list[Any]:
    has_positions = len(got) == 2 or call.name in _POSITIONS_ONLY
    values, dim = call.get("self"), call.get("dim")
    if not has_positions or call.get("stable") or not values.dim() or not got[-1].numel():
        return exact
    ours, theirs = got[-1], exact[-1]
    if pool := _MAX_POOL.search(call.name):
        values, ours, theirs = (each.flatten(-int(pool[1])) for each in (values, ours, theirs))
        dim = -1
    elif dim is None and call.name in _POSITIONS_ONLY:
        values, ours, theirs, dim = values.flatten(), ours.flatten(), theirs.flatten(), 0
    dim = -1 if dim is None else dim
    if ours.dim() < values.dim():
        ours, theirs = ours.unsqueeze(dim), theirs.unsqueeze(dim)

    picked = values.gather(dim, ours.clamp(0, values.shape[dim] - 1))
    wanted = values.gather(dim, theirs)
    in_any_order = call.get("sorted") is False
    if in_any_order:
        is_right = (picked.sort(dim).values == wanted.sort(dim).values).all(dim, keepdim=True)
    else:
        is_right = picked == wanted
    is_right = is_right & (ours >= 0) & (ours < values.shape[dim])
    if call.name in ("topk", "sort"):  # no position may be named twice
        is_right = is_right & (ours.sort(dim).values.diff(dim=dim) != 0).all(dim, keepdim=True)
    positions = ours.where(is_right, theirs).reshape(exact[-1].shape)
    return [picked.where(is_right, wanted), positions] if in_any_order else [*exact[:-1], positions]


def _written_twice(call: BoundCall, result: Any) -> Tensor | None:
    """For an operator that writes at given positions: where it was given one more than once."""
    name = call.name.strip("_").removeprefix("unsafe_").removesuffix("_impl")
    if call.get("accumulate", "reduce") or "value" in call.arguments:
        return None
    index, dim = call.get("index", "indices"), call.get("dim")

    def zeros() -> Tensor:
        return torch.zeros(result.shape, dtype=torch.int32)

    def ones(like: Tensor) -> Tensor:
        return torch.ones(like.shape, dtype=torch.int32)

    if name == "index_put":
        counts = torch.ops.aten.index_put(zeros(), index, ones(call.get("values")), True)
    elif name == "scatter":
        counts = zeros().scatter_add(dim, index, ones(index))
    elif name == "index_copy":
        counts = zeros().index_add(dim, index, ones(call.get("source")))
    elif name == "put":
        counts = zeros().flatten().index_put([index.flatten()], ones(index.flatten()), True)
    elif name.startswith("max_unpool"):
        planes = -len(call.get("output_size"))
        index = index.flatten(planes)
        counts = zeros().flatten(planes).scatter_add(-1, index, ones(index))
    else:
        return None
    contested: Tensor = counts.reshape(result.shape) > 1
    return contested


def _any_candidate(call: BoundCall, got: Tensor, exact: Tensor, contested: Tensor) -> Tensor:
    """Accept any of the values that were written to one place, since any may come last."""
    got = got.to(exact.dtype)
    if not contested.any() or exact.is_complex():
        return got.where(contested, exact)
    written = call.get("values", "src", "source", "self").double()
    return got.where(contested & torch.isin(got.double(), written), exact)


def _is_a_suppression(call: BoundCall, kept: Tensor, unit: float) -> bool:
    """Whether greedy suppression keeps these, for some order of ties and rounding of overlaps."""
    from torchvision.ops import box_iou

    boxes, scores, threshold = call.split()[0]
    if len(kept.unique()) < len(kept) or ((kept < 0) | (kept >= len(boxes))).any():
        return False
    slack = min(_OVERLAP_ROUNDING * unit, 0.05)
    turns = torch.full([len(boxes)], len(kept)).index_put_([kept], torch.arange(len(kept)))
    for part in torch.arange(len(boxes)).split(_BOXES_AT_ONCE):
        overlaps = box_iou(boxes[part], boxes[kept])
        is_earlier = (torch.arange(len(kept)) < turns[part, None]) & (
            scores[kept] >= scores[part, None]
        )
        must_go = (is_earlier & (overlaps > threshold + slack)).any(1)
        may_go = (is_earlier & (overlaps > threshold - slack)).any(1)
        if torch.where(turns[part] < len(kept), must_go, ~may_go).any():
            return False
    return bool((scores[kept].diff() <= 0).all())
