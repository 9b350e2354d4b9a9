"""Operators that write terms to the places that an index names, where a place may get several.

Of several values for one place, the last stays. Each place has a scale of its own for its sum, so a
sample never sees its batch.
"""

from __future__ import annotations

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ..._core.undo import Function
from ...ops import scatter_arguments
from ...primitives import scatter as scatter_primitive
from ...runtime.tensors import laid_out_as
from ..numerics import sums
from ..suspension import suspended
from .precision import wide, widened

_SUM, _MEAN, _MAX = range(3)  # EmbeddingBag's modes


def _places(x: Tensor, read: Function) -> Tensor:
    """The flat places in `x` that `read` takes its values from. It checks the index's range too."""
    return read(torch.arange(x.numel(), device=x.device).view(x.shape))


def _assigned(x: Tensor, places: Tensor, values: Tensor) -> Tensor:
    if not places.numel():
        return x.clone()
    terms, last = torch.arange(places.numel(), device=x.device), places.new_full([x.numel()], -1)
    with suspended():
        last.scatter_reduce_(0, places.flatten(), terms, "amax")
    return laid_out_as(x, values.flatten()[last].where(last >= 0, x.flatten()))


def _sums(slots: int, slot: Tensor, terms: Tensor) -> Tensor:
    """For each slot, the sum of its rows of terms."""
    if terms.is_floating_point() or terms.is_complex():
        return sums.rows_by_slot(slots, slot, wide(terms))
    with suspended():
        return terms.new_zeros(slots, terms.shape[1]).index_add_(0, slot, terms)


def _reduced(x: Tensor, places: Tensor, values: Tensor, how: str, with_own: bool = True) -> Tensor:
    places, values, own = places.flatten(), values.flatten(), x.flatten()
    if how in ("amax", "amin"):
        with suspended():
            extremes = own.scatter_reduce(0, places, values, how, include_self=with_own)
        return laid_out_as(x, extremes + 0 if x.is_floating_point() else extremes)
    if how not in ("sum", "mean", "prod"):
        return NotImplemented
    if how == "mean" or not with_own:
        counts = places.bincount(minlength=len(own))
        own = own if with_own else own.masked_fill(counts > 0, how == "prod")
    if how == "prod":
        result = own.clone()
        totals, index, factors = (each[None, :, None] for each in (result, places, values))
        scatter_primitive.multiply(totals, index, factors)
    else:
        result = own + _sums(len(own), places, values[:, None])[:, 0]
    if how == "mean":
        rounding = None if x.is_floating_point() else "floor"
        result = result.div((counts + with_own).clamp(min=1), rounding_mode=rounding)
    return laid_out_as(x, result)


def _of_scatter(x: Tensor, dim: int, index: Tensor, source: Any) -> tuple[Tensor, Tensor] | None:
    """The places and the values, or None if the arguments do not fit together."""
    if not isinstance(source, Tensor):
        source = x.new_full(index.shape, source)
    if not index.numel():
        return index.long(), source.new_empty(0)
    x, index, source = torch.atleast_1d(x, index, source)
    if not scatter_arguments.fit_for_scatter(x, dim, index.long(), source):
        return None
    return _places(x, lambda all: all.gather(dim, index)), source[(*map(slice, index.shape),)]


def scatter(x: Tensor, dim: int, index: Tensor, source: Any, how: str = "") -> Tensor:
    if how:
        how = {"add": "sum", "multiply": "prod"}.get(how, "")
        return scatter_reduce(x, dim, index, source, how)
    found = _of_scatter(x, dim, index, source)
    return _assigned(x, *found) if found else NotImplemented


def scatter_reduce(
    x: Tensor, dim: int, index: Tensor, source: Any, how: str = "sum", with_own: bool = True
) -> Tensor:
    found = _of_scatter(x, dim, index, source)
    return _reduced(x, *found, how, with_own) if found else NotImplemented


def _of_lines(x: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor | None:
    """The places of `index_copy` and its kin, or None if the arguments do not fit together."""
    places = _places(x, lambda all: all.index_select(dim, index) if x.dim() else all[None][index])
    fits = source.shape == places.shape or source.numel() == places.numel() == 1
    return places if fits and source.dtype == x.dtype else None


def index_copy(x: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    places = _of_lines(x, dim, index, source)
    return NotImplemented if places is None else _assigned(x, places, source)


def index_reduce(x: Tensor, dim: int, index: Tensor, source: Tensor, *options: Any) -> Tensor:
    places = _of_lines(x, dim, index, source)
    return NotImplemented if places is None else _reduced(x, places, source, *options)


def index_add(x: Tensor, dim: int, index: Tensor, source: Tensor, alpha: float) -> Tensor:
    terms = source if alpha == 1 else (source * alpha).to(source.dtype)
    if not (
        x.dim() and source.numel() and scatter_arguments.fit_for_index_add(x, dim, index, source)
    ):
        return index_reduce(x, dim, index, terms, "sum")
    lines, rows = x.movedim(dim, 0), terms.movedim(dim, 0).reshape(index.numel(), -1)
    total = _sums(len(lines), index.long().flatten(), rows).view(lines.shape)
    return torch.empty_like(x).copy_((lines + total).movedim(0, dim))


def has_one_value_for_each_place(x: Tensor, indices: Any, values: Tensor, *options: bool) -> bool:
    are_masks = all(index is None or index.dtype == torch.bool for index in indices)
    return not options[0] and (are_masks or values.numel() == 1)


def index_put(x: Tensor, indices: Any, values: Tensor, adds: bool, _unsafe: bool = False) -> Tensor:
    if values.dtype != x.dtype:
        return NotImplemented
    places = _places(x, lambda all: torch.ops.aten.index(all, indices))
    values = (values if values.dim() else values.to(x.device)).expand_as(places)
    return _reduced(x, places, values, "sum") if adds else _assigned(x, places, values)


def put(x: Tensor, index: Tensor, source: Tensor, adds: bool) -> Tensor:
    if source.dtype != x.dtype or source.numel() != index.numel():
        return NotImplemented
    places = _places(x, lambda all: all.take(index))
    return _reduced(x, places, source, "sum") if adds else _assigned(x, places, source)


def has_no_weights(_bins: Tensor, weights: Tensor | None, _fewest: int) -> bool:
    return weights is None


def bincount(bins: Tensor, weights: Tensor, fewest: int) -> Tensor:
    slots = len(bins.bincount(minlength=fewest))
    weights = weights if weights.dtype == torch.float32 else weights.double()  # as in stock
    fits = weights.shape == bins.shape
    return _sums(slots, bins.long(), weights[:, None])[:, 0] if fits else NotImplemented


@widened
def embedding_backward(
    grad: Tensor, indices: Tensor, rows: int, padding: int, by_frequency: bool
) -> Tensor:
    used, slot, counts = indices.long().flatten().unique(return_inverse=True, return_counts=True)
    total = _sums(len(used), slot, grad.reshape(len(slot), grad.shape[-1]))
    total = (total / counts[:, None] if by_frequency else total).where(used[:, None] != padding, 0)
    with suspended():  # no row is named twice
        return grad.new_zeros(rows, grad.shape[-1]).index_copy_(0, used, total)


def embedding_bag(table: Tensor, indices: Tensor, offsets: Tensor, *options: Any) -> Any:
    """The bags; each index's bag; each bag's size; and for maxima, the rows that hold them."""
    _, mode, _, weights, ends_with_the_length, padding = options
    bags, indices = len(offsets) - ends_with_the_length, indices.long().flatten()
    if table.dim() != 2 or (weights is not None and (mode != _SUM or len(weights) != len(indices))):
        return NotImplemented
    every = torch.arange(len(indices), device=table.device)
    bag = torch.searchsorted(offsets[:bags].long().contiguous(), every, right=True) - 1
    members, rows = bag, indices
    if padding >= 0:
        counts = indices != padding
        members, rows = bag[counts], indices[counts]
        weights = None if weights is None else weights[counts]
    sizes = members.bincount(minlength=bags)

    def terms(columns: slice) -> Tensor:
        values = wide(table[:, columns].index_select(0, rows))
        return values if weights is None else values * wide(weights)[:, None]

    if mode == _MAX:
        output, chosen = _maxima(bags, members, terms(slice(None)), rows)
    else:
        output, chosen = sums.by_slot(bags, members, terms, table.shape[1]), sizes.clone()
    output = output / sizes.clamp(min=1)[:, None] if mode == _MEAN else output
    return output.to(table.dtype), bag, sizes, chosen


def _maxima(bags: int, bag: Tensor, values: Tensor, rows: Tensor) -> tuple[Tensor, Tensor]:
    """Each bag's maxima, and the first row that holds each. An empty bag has 0 and -1."""
    spread, shape = bag[:, None].expand_as(values), (bags, values.shape[1])
    maxima = values.new_zeros(shape).scatter_reduce(0, spread, values, "amax", include_self=False)
    terms = torch.arange(len(bag), device=bag.device)[:, None].where(
        values == maxima[bag], len(bag)
    )
    first = terms.new_full(shape, len(bag)).scatter_reduce(0, spread, terms, "amin")
    return maxima, F.pad(rows, (0, 1), value=-1)[first]


@widened
def embedding_bag_backward(
    grad: Tensor, indices: Tensor, _: Tensor, bag: Tensor, sizes: Tensor, chosen: Tensor, *rest: Any
) -> Tensor:
    rows, by_frequency, mode, is_sparse, weights, padding = rest
    if is_sparse:
        return NotImplemented
    if mode == _MAX:
        total = grad.new_zeros(rows, grad.shape[1])
        return total.scatter_add(0, chosen.clamp(min=0), grad.where(chosen >= 0, 0))
    terms = (grad / sizes.clamp(min=1)[:, None] if mode == _MEAN else grad)[bag]
    terms = terms if weights is None else terms * weights[:, None]
    return embedding_backward(terms, indices, rows, padding, by_frequency)


@widened
def bag_weights_backward(
    grad: Tensor, table: Tensor, indices: Tensor, _: Tensor, bag: Tensor, _mode: int, padding: int
) -> Tensor:
    return (grad[bag] * table[indices]).sum(1).where(indices != padding, 0)


def _by_plane(rank: int, maps: Tensor, indices: Tensor, pixels: int) -> Tensor:
    """Turn indices that count within each plane into flat places."""
    planes = maps.shape[:-rank]
    first = torch.arange(planes.numel(), device=maps.device) * pixels
    return indices + first.view(*planes, *[1] * rank)


def max_pool_backward(rank: int, grad: Tensor, x: Tensor, *options: Any) -> Tensor:
    """For any kind of max pooling. The last option is the pixel that each window chose."""
    places = _by_plane(rank, x, options[-1], x.shape[-rank:].numel())
    return laid_out_as(x, _sums(x.numel(), places.flatten(), grad.reshape(-1, 1)))


def max_unpool(rank: int, x: Tensor, indices: Tensor, sides: list[int], *steps: Any) -> Tensor:
    pixels = math.prod(sides)
    if indices.shape != x.shape or x.dim() - rank not in (1, 2) or len(sides) != rank:
        return NotImplemented
    if steps and min(steps[0]) < 1:
        raise RuntimeError(f"strides should be greater than zero, but got {steps[0]}")
    if ((indices < 0) | (indices >= pixels)).any():
        raise RuntimeError(f"Found an invalid max index (output volumes are of size {sides})")
    return _assigned(x.new_zeros(*x.shape[:-rank], *sides), _by_plane(rank, x, indices, pixels), x)
