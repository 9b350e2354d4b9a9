"""Sums whose bits do not depend on the order of their terms. `primitives.totals` says how."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Callable

import torch
from torch import Tensor

from ...primitives import totals
from ...runtime.tensors import slices, working_dtype
from ..fusing import tracing
from ..routes import route_for
from ..suspension import suspended

_TERMS_AT_ONCE = 2**24  # each takes about 24 bytes


def along(terms: Tensor, dims: Sequence[int]) -> Tensor:
    """The sums in the working dtype. The dimensions are kept."""
    dims, dtype = [*dims], working_dtype(terms)
    if tracing.here.is_tracing:
        return terms.sum(dims, keepdim=True)
    with suspended():
        if terms.numel() and dims:
            return totals.along(terms, dims, route_for(terms))
        return terms.sum(dims, keepdim=True, dtype=dtype) if dims else terms.to(dtype, copy=True)


def mean_along(terms: Tensor, dims: Sequence[int]) -> Tensor:
    if tracing.here.is_tracing:  # the kernel knows the count only when it runs
        return terms.mean([*dims], keepdim=True)
    return along(terms, dims) / math.prod(terms.shape[dim] for dim in dims)


def by_slot(slots: int, slot: Tensor, terms_of: Callable[[slice], Tensor], width: int) -> Tensor:
    """[slots, width]: for each slot, the sum of the rows of terms that `slot` gives to it.

    `terms_of` gives some columns of all rows. It is called piece by piece, to bound the memory.
    """
    pieces = []
    for part in slices(max(width, 1), _TERMS_AT_ONCE // max(len(slot), slots, 1)):
        terms = terms_of(part)
        with suspended():
            pieces.append(totals.by_slot(slots, slot, terms, route_for(terms)))
    return torch.cat(pieces, 1) if len(pieces) > 1 else pieces[0]


def rows_by_slot(slots: int, slot: Tensor, terms: Tensor) -> Tensor:
    return by_slot(slots, slot, lambda columns: terms[:, columns], terms.shape[1])
