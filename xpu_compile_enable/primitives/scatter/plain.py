"""Scattering by a stable sort."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

import torch
from torch import Tensor

from ..._core.torch_private import assert_on_device
from ...runtime.tensors import slices, working_dtype
from ..sorted_sums.plain import add_at

_TERMS_AT_ONCE = 2**21  # each takes about 100 bytes


def add_into(result: Tensor, index: Tensor, source: Tensor, index_error: str = "") -> Tensor:
    for positions, in_range, terms in _pieces(result, index, source, index_error):
        terms = terms.where(in_range, False)
        if result.is_complex():
            for half, values in enumerate((terms.real, terms.imag)):
                _add(torch.view_as_real(result).view(-1), 2 * positions + half, values)
        else:
            _add(result.view(-1), positions, terms)
    return result


def _add(flat: Tensor, positions: Tensor, terms: Tensor) -> None:
    if flat.is_floating_point():
        add_at(flat, positions, terms.to(working_dtype(terms)))
    else:  # integers have the same sum in any order
        flat.index_put_((positions,), terms, accumulate=True)


def assign(result: Tensor, index: Tensor, source: Tensor, index_error: str = "") -> Tensor:
    for positions, in_range, terms in _pieces(result, index, source, index_error):
        positions, order = positions[in_range].sort(stable=True)
        # Each term writes the value of its slot's last term, so the order of writes cannot matter.
        last = torch.searchsorted(positions, positions, right=True) - 1
        result.view(-1)[positions] = terms[in_range][order[last]]
    return result


def multiply_into(result: Tensor, index: Tensor, source: Tensor, index_error: str = "") -> None:
    flat = result.view(-1)
    dtype = working_dtype(source) if source.is_floating_point() else source.dtype
    for positions, in_range, terms in _pieces(result, index, source, index_error):
        positions, order = positions.sort(stable=True)
        products = terms.where(in_range, True)[order].to(dtype)
        # A prefix product: each round doubles the number of earlier terms that a product includes,
        # until the last product of each slot includes all of the slot's terms.
        for reach in (2**power for power in range((index.shape[1] - 1).bit_length())):
            same = positions[reach:] == positions[:-reach]
            products[reach:] = (products[reach:] * products[:-reach]).where(same, products[reach:])
        last = torch.searchsorted(positions, positions, right=True) - 1
        flat[positions] = (flat[positions] * products[last]).to(flat.dtype)


def _pieces(
    result: Tensor, index: Tensor, source: Tensor, index_error: str
) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
    """For a few lines at a time: each term's position, whether it is in range, and its value.

    A position is an index into the flat result. A term out of range gets the nearest valid slot.
    """
    (outer, slots, inner), device = result.shape, index.device
    lines = _TERMS_AT_ONCE // index.shape[1]
    for some, part in itertools.product(slices(outer, lines // inner), slices(inner, lines)):
        named = index[some, :, part]
        slot = named.clamp(0, slots - 1)
        in_range = (slot == named).flatten()
        if index_error:
            assert_on_device(in_range.all(), index_error)
        first_slot = torch.arange(some.start, some.stop, device=device)[:, None, None] * slots
        positions = (first_slot + slot) * inner + torch.arange(part.start, part.stop, device=device)
        yield positions.flatten(), in_range, source[some, :, part].flatten()
