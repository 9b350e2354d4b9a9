"""Products whose bits depend on neither the order of the sums nor the device.

    result[g, a, b, place] = bias[g, b] + Σ k Σ tap  left[g, a, k, pixel] * right[g, b, k, tap]

`Sliding` gives the pixel at which a place and a tap meet. Each of those has up to three axes. With
none, this is a batch of matrix products. With some, it is a convolution or its weight's gradient.

`in_bytes` cuts the factors into bytes, whose products it sums exactly, as `rules.py` says.
`in_order` adds the terms in float32, one after another. Both write to a result of any layout and
floating-point type, and their two forms give the same bits. Neither factor may be empty.
`add_patches` finishes a transposed convolution that has a stride.
"""

from __future__ import annotations

from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from ...runtime import matrix_units
from ...runtime.routes import Primitive
from ...runtime.self_check import wave
from .. import totals
from . import layouts, plain
from .layouts import Lines
from .rules import Precision, Sliding
from .variants import Access, Variant

__all__ = ["Sliding", "add_patches", "in_bytes", "in_order"]


def in_bytes(
    left: Tensor, right: Tensor, bias: Tensor | None, result: Tensor, sliding: Sliding, route: str
) -> Tensor:
    if route != "torch" and (matrices := layouts.as_matrices(left, right, result, sliding)):
        in_bytes(*matrices[:2], bias, matrices[2], Sliding(), route)
        return result
    inputs, precision = (left, right, bias, result, sliding), Precision.of(left, right)
    if route != "torch":
        both = Lines.of(left, right, result, sliding)
        if layouts.fit_int32(both, result):
            variant = Variant.of(both, result, precision)
            surveys = _surveys(left, right, variant, route)
            return IN_BYTES(route, *inputs, variant, *surveys)
    return plain.in_bytes(*inputs, precision)


def _surveys(left: Tensor, right: Tensor, variant: Variant, route: str) -> list[Tensor | None]:
    """Each row's largest value, for a factor whose cutting does not find that."""
    return [
        None if cutting.surveys else totals.survey(factor, [*range(2, factor.dim())], route)
        for factor, cutting in zip((left, right), variant.cuttings)
    ]


def in_order(
    left: Tensor, right: Tensor, bias: Tensor | None, result: Tensor, sliding: Sliding, route: str
) -> Tensor:
    has_kernel = left.dtype != torch.float64 and layouts.can_be_indexed(left, right, result)
    return IN_ORDER(route if has_kernel else "torch", left, right, bias, result, sliding)


def add_patches(
    patches: Tensor, bias: Tensor | None, result: Tensor, sliding: Sliding, route: str
) -> Tensor:
    """Each pixel of the result adds what lands on it of [g, a, b, *taps, *places], tap by tap."""
    has_kernel = patches.dtype == torch.float32 and max(sliding.gaps) == 1
    if (
        has_kernel
        and patches.numel()
        and result.numel()
        and layouts.can_be_indexed(patches, result)
    ):
        return ADD_PATCHES(route, patches, bias, result, sliding)
    return plain.add_patches(patches, bias, result, sliding)


def _triton() -> ModuleType:
    from . import triton

    return triton


def _dtypes(left: Tensor, right: Tensor, _: Any, result: Tensor) -> tuple[torch.dtype, ...]:
    return left.dtype, right.dtype, result.dtype


def _laid_out(dtype: torch.dtype, innermost: int, *shape: int) -> Tensor:
    return wave(dtype, *shape).movedim(innermost, -1).contiguous().movedim(-1, innermost)


def _example_in_bytes(dtypes: tuple[torch.dtype, ...], variant: Variant) -> tuple[Any, ...]:
    """With rows of many sizes, down to subnormal ones, and with an infinity."""
    terms, sides, taps, places = 328, [], [], []
    if variant.slides and any(cutting.surveys for cutting in variant.cuttings):
        terms, sides, taps, places = 136, [4, 5], [1, 1], [2, 7]
    elif variant.slides:
        terms, sides, taps, places = 24 if variant.cuttings[0].folds else 64, [4, 5], [2, 3], [2, 3]
    accesses = *[cutting.access for cutting in variant.cuttings], variant.result
    shapes = (2, 16, terms, *sides), (2, 24, terms, *taps), (2, 16, 24, *places)
    left, right, result = (
        _laid_out(dtype, 1 if access.across_rows else 2, *shape)
        for dtype, access, shape in zip(dtypes, accesses, shapes)
    )
    left.movedim(1, -1).mul_(torch.logspace(-4, 2, 16))
    left[1, 3, 5], left[0, 9] = torch.inf, left[0, 9] * 1e-39
    sliding = Sliding([2, 1], [1, 2], [0, 1]) if variant.slides else Sliding()
    inputs = left, right, wave(dtypes[2], 2, 24), result, sliding
    return *inputs, variant, *_surveys(left, right, variant, "torch")


def _example_in_order(dtypes: tuple[torch.dtype, ...], across_rows: bool) -> tuple[Any, ...]:
    left, right = wave(dtypes[0], 5, 3, 2, 6, 7), wave(dtypes[1], 5, 2, 2, 3, 2)
    left[0, 1] *= 1e-39
    result = _laid_out(dtypes[2], 1 if across_rows else 2, 5, 3, 2, 3, 5)
    return left, right, wave(dtypes[2], 5, 2), result, Sliding([2, 1], [1, 2], [1, 0])


def _example_of_patches(dtype: torch.dtype, across_rows: bool) -> tuple[Any, ...]:
    result = _laid_out(dtype, 1 if across_rows else 2, 2, 3, 5, 6, 9)
    patches = wave(torch.float32, 2, 3, 5, 3, 2, 3, 4)
    return patches, wave(dtype, 2, 5), result, Sliding([2, 3], [1, 1], [1, 0])


def _plain_in_bytes(*args: Any) -> Tensor:
    left, right, bias, result, sliding, variant, *_ = args
    return plain.in_bytes(left, right, bias, result, sliding, variant.tiling.precision)


def _why_plain_is_faster(left: Tensor, *_: Any) -> str | None:
    has_units = matrix_units.used_by_triton(left.device)
    return None if has_units else "Triton does not use this GPU's matrix units"


IN_BYTES = Primitive(
    "products",
    _plain_in_bytes,
    lambda: _triton().in_bytes,
    lambda *args: (_dtypes(*args[:4]), args[5]),
    _example_in_bytes,
    _why_plain_is_faster,
    same_bits=True,
)
IN_ORDER = Primitive(
    "short products",
    plain.in_order,
    lambda: _triton().in_order,
    lambda *args: (_dtypes(*args[:4]), Access.of_result(args[3]).across_rows),
    _example_in_order,
    same_bits=True,
)
ADD_PATCHES = Primitive(
    "sums of patches",
    plain.add_patches,
    lambda: _triton().add_patches,
    lambda _, bias, result, sliding: (result.dtype, Access.of_result(result).across_rows),
    _example_of_patches,
    same_bits=True,
)
