"""Scattering by a stable sort."""

from __future__ import annotations

import torch
from torch import Tensor

from ..._core.torch_private import assert_on_device
from ...runtime.tensors import slices, working_dtype
from ..sorted_sums.plain import add_at

_TERMS_AT_ONCE = 2**21  # each takes about 100 bytes


def add_into(result: Tensor, index: Tensor, source: Tensor, complaint: str = "") -> Tensor:
    for some in _whole_lines(index):
        part = result[some]
        positions, in_range = _positions(part, index[some], complaint)
        terms = source[some].flatten().where(in_range, False)
        if part.is_complex():
            for half, values in enumerate((terms.real, terms.imag)):
                _add(torch.view_as_real(part).view(-1), 2 * positions + half, values)
        else:
            _add(part.view(-1), positions, terms)
    return result


def _add(flat: Tensor, positions: Tensor, terms: Tensor) -> None:
    if flat.is_floating_point():
        add_at(flat, positions, terms.to(working_dtype(terms)))
    else:  # integers have the same sum in any order
        flat.index_put_((positions,), terms, accumulate=True)


def assign(result: Tensor, index: Tensor, source: Tensor, complaint: str = "") -> Tensor:
    for some in _whole_lines(index):
        positions, in_range = _positions(result[some], index[some], complaint)
        positions, terms = positions[in_range], source[some].flatten()[in_range]
        positions, order = positions.sort(stable=True)
        # Every term writes the value of its slot's last, so their order does not matter.
        last = torch.searchsorted(positions, positions, right=True) - 1
        result[some].view(-1)[positions] = terms[order[last]]
    return result


def multiply_into(result: Tensor, index: Tensor, source: Tensor, complaint: str = "") -> None:
    for some in _whole_lines(index):
        positions, in_range = _positions(result[some], index[some], complaint)
        terms = source[some].flatten().where(in_range, True)
        positions, order = positions.sort(stable=True)
        products = terms[order].to(
            working_dtype(terms) if terms.is_floating_point() else terms.dtype
        )
        # Each doubling takes in as many earlier terms again, until a slot's last has them all.
        for reach in (2**power for power in range((index.shape[1] - 1).bit_length())):
            same = positions[reach:] == positions[:-reach]
            products[reach:] = (products[reach:] * products[:-reach]).where(same, products[reach:])
        last, flat = torch.searchsorted(positions, positions, right=True) - 1, result[some].view(-1)
        flat[positions] = (flat[positions] * products[last]).to(flat.dtype)


def _whole_lines(index: Tensor) -> list[slice]:
    return list(slices(len(index), _TERMS_AT_ONCE // index[0].numel()))


def _positions(result: Tensor, index: Tensor, complaint: str) -> tuple[Tensor, Tensor]:
    """Each term's position in the flat result, or the nearest one, and whether it is in range."""
    outer, slots, inner = result.shape
    slot = index.clamp(0, slots - 1)
    in_range = (slot == index).flatten()
    if complaint:
        assert_on_device(in_range.all(), complaint)
    first_slot = torch.arange(outer, device=index.device)[:, None, None] * slots
    positions = (first_slot + slot) * inner + torch.arange(inner, device=index.device)
    return positions.flatten(), in_range
