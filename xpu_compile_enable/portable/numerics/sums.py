"""Sums whose bits do not depend on the order of their terms. `primitives.totals` says how."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Callable

from torch import Tensor

from ...primitives import totals
from ...runtime.tensors import working_dtype
from ..fusing import tracing
from ..routes import route_for
from ..suspension import suspended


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
    count = math.prod(terms.shape[dim] for dim in dims)
    if not (terms.numel() and dims):
        return along(terms, dims) / count
    with suspended():
        return totals.along(terms, [*dims], route_for(terms), count)


def by_slot(slots: int, slot: Tensor, terms_of: Callable[[slice], Tensor], width: int) -> Tensor:
    """[slots, width]: for each slot, the sum of the rows of terms that `slot` gives to it.

    `terms_of` gives some columns of all rows. It runs on the stock kernels.
    """
    with suspended():
        return totals.by_slot_in_pieces(slots, slot, terms_of, width, route_for(slot))


def rows_by_slot(slots: int, slot: Tensor, terms: Tensor) -> Tensor:
    return by_slot(slots, slot, lambda columns: terms[:, columns], terms.shape[1])
