"""All in a call of attention that selects its Triton kernels, and a small example of each kind."""

from __future__ import annotations

from typing import Any, NamedTuple

import torch
from torch import Tensor

from ...runtime.self_check import wave
from ...runtime.tuning import blocks
from . import plain
from .rules import Options, aligned

_VECTOR_BYTES = 16
_SHORT = 256  # keys
_TINY = 64
ENOUGH_PROGRAMS = 512
LEAST_SHARE = 256  # of queries, for one program of a sum that is split


class Variant(NamedTuple):
    dtype: torch.dtype
    width: int
    value_width: int
    unit: int  # every stride is a multiple of it, so the kernels can load whole vectors
    mask_dtype: torch.dtype | None
    mask_unit: int  # the same for the mask's strides and its length
    mask_has_rows: bool
    mask_has_columns: bool
    causal: bool
    dropout: bool
    length: str  # of the keys: "tiny", "short" or "long"
    # The rest concern only the backward.
    grouped: bool = False
    split: bool = False  # the key's gradient is summed in parts, as there are few keys
    mask_grad: str = ""  # if it is wanted: "by row", or "summed" where the mask has one row
    mask_grad_split: bool = False

    @classmethod
    def of(
        cls, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, options: Options,
        *others: Tensor,
    ) -> Variant:  # fmt: skip
        """The batch has no say, so that an image's output does not depend on it."""
        keys = key.shape[2]
        strides = [s for tensor in (query, key, value, *others) for s in strides_of(tensor)[:3]]
        of_mask = (0, 0, 0, 0) if mask is None else strides_of(mask)
        return cls(
            query.dtype,
            query.shape[3],
            value.shape[3],
            _unit(query, strides),
            None if mask is None else mask.dtype,
            1 if mask is None else _unit(mask, [*of_mask[:3], keys]),
            of_mask[2] != 0,
            of_mask[3] != 0,
            options.causal,
            options.dropout > 0,
            "tiny" if keys <= _TINY else "short" if keys <= _SHORT else "long",
        )


def strides_of(tensor: Tensor) -> tuple[int, ...]:
    """With 0 for a dimension of one element, so that it broadcasts."""
    return tuple([stride * (size > 1) for size, stride in zip(tensor.shape, tensor.stride())])


def _unit(tensor: Tensor, numbers: list[int]) -> int:
    vector = _VECTOR_BYTES // tensor.itemsize
    return 1 if any(number % vector for number in numbers) else vector


def parts_for(query: Tensor, key: Tensor) -> int:
    """Into how many parts to split the queries, when each block of keys sums over them."""
    programs = key.shape[0] * key.shape[1] * blocks(key.shape[2], _TINY)
    return max(min(ENOUGH_PROGRAMS // programs, query.shape[2] // LEAST_SHARE), 1)


def parts_for_mask(query: Tensor, key: Tensor, mask: Tensor) -> int:
    """Into how many parts to split the images and heads that share a tile of the mask."""
    matrices = mask.shape[0] * mask.shape[1]
    programs = matrices * blocks(query.shape[2], _TINY) * blocks(key.shape[2], _TINY)
    return max(min(ENOUGH_PROGRAMS // programs, query.shape[0] * query.shape[1] // matrices), 1)


def _values(dtype: torch.dtype, *shape: int, seed: int) -> Tensor:
    """Rows of a plain wave span only two dimensions, and their gradients would cancel."""
    return (wave(torch.float32, *shape) * (1000 + seed)).sin().to(dtype)


def _rows(variant: Variant, heads: int, count: int, width: int, seed: int) -> Tensor:
    padded = blocks(width, variant.unit) * variant.unit
    return _values(variant.dtype, 1, heads, count, padded, seed=seed)[..., :width]


def forward_example(variant: Variant) -> tuple[Any, ...]:
    """Two heads, with a whole tile of keys and a part of one."""
    queries, keys = 83, 144
    key_heads = 1 if variant.grouped else 2
    query = _rows(variant, 2, queries, variant.width, seed=0)
    key = _rows(variant, key_heads, keys, variant.width, seed=1)
    value = _rows(variant, key_heads, keys, variant.value_width, seed=2)
    mask = draws = None
    if variant.mask_dtype:
        mask = _values(torch.float32, 1, 1, queries, keys, seed=3)
        mask = mask > -0.7 if variant.mask_dtype == torch.bool else mask.to(variant.mask_dtype)
        mask = mask[:, :, : queries if variant.mask_has_rows else 1]
        mask = mask[..., : keys if variant.mask_has_columns else 1]
        if variant.mask_grad:
            mask = mask.expand(1, 1, queries if variant.mask_grad == "by row" else 1, keys)
    if variant.dropout:
        draws = (_values(torch.float32, 1, 2, aligned(queries) + aligned(keys), seed=4) * 2e9).int()
    options = Options(2 * variant.width**-0.5, variant.causal, 0.25 * variant.dropout, True)
    return query, key, value, mask, draws, options, variant


def backward_example(variant: Variant) -> tuple[Any, ...]:
    *inputs, options, _ = forward_example(variant)
    output, statistics = plain.forward(*inputs, options)  # type: ignore[call-arg]
    grad = _rows(variant, 2, output.shape[2], variant.value_width, seed=5)
    output = _rows(variant, 2, output.shape[2], variant.value_width, seed=6).copy_(output)
    return grad, *inputs, output, statistics, options, variant
