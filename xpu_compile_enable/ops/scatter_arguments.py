"""Puts the arguments of scatter and index_add in the form that the scatter primitive takes."""

from __future__ import annotations

import torch
from torch import Tensor

from ..runtime.memory import unfilled_anywhere

OUT_OF_RANGE = "scatter: an index is out of bounds"


def fit_for_scatter(input: Tensor, dim: int, index: Tensor, source: Tensor) -> bool:
    """Whether scatter accepts these arguments, and no tensor is empty or has no dimension."""
    if not (_fit(input, dim, index, source) and index.dim() == input.dim()):
        return False
    limits = list(input.shape)
    limits[dim] = source.shape[dim]
    return all(n <= a and n <= b for n, a, b in zip(index.shape, limits, source.shape))


def fit_for_index_add(input: Tensor, dim: int, index: Tensor, source: Tensor) -> bool:
    """As `fit_for_scatter`, for index_add and index_reduce."""
    if not (_fit(input, dim, index, source) and index.dim() == 1):
        return False
    expected = list(input.shape)
    expected[dim] = len(index)
    return list(source.shape) == expected


def _fit(input: Tensor, dim: int, index: Tensor, source: Tensor) -> bool:
    fits = -input.dim() <= dim < input.dim() == source.dim() and source.dtype == input.dtype
    if not (fits and index.dtype in (torch.int64, torch.int32) and index.numel() and input.numel()):
        return False
    # Reading a GPU's index here would make the host wait, so there the kernels check its range.
    return not index.is_cpu or 0 <= int(index.min()) <= int(index.max()) < input.shape[dim]


def expanded(index: Tensor, dim: int, source: Tensor) -> Tensor:
    """Expand index_add's 1-D index to the source's shape, as scatter needs it."""
    shape = [1] * source.dim()
    shape[dim] = -1
    return index.view(shape).expand_as(source)


def writable_start(input: Tensor, may_write_input: bool) -> Tensor:
    """A contiguous tensor with the input's values, for the primitive to write to."""
    if may_write_input and input.is_contiguous():
        return input
    return unfilled_anywhere(input.shape, input.dtype, input.device).copy_(input)


def reached(result: Tensor, dim: int, index: Tensor) -> Tensor:
    """The part of the result that the index covers. In other dimensions it may cover less."""
    shape = list(index.shape)
    shape[dim] = result.shape[dim]
    return result if list(result.shape) == shape else result[tuple(map(slice, shape))]


def as_lines(
    target: Tensor, dim: int, index: Tensor, source: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Reshape all three to [outer, length, inner], where `length` is the dimension `dim`.

    `target` must be contiguous, and the index must cover all of it (see `reached`).
    """
    dim %= index.dim()
    if source.shape != index.shape:
        source = source[tuple(map(slice, index.shape))]
    shape = index.shape[:dim].numel(), -1, index.shape[dim + 1 :].numel()
    return target.view(shape), index.reshape(shape), source.reshape(shape)
