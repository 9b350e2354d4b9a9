"""Launches the products' kernels."""

from __future__ import annotations

from typing import Any, NamedTuple

import torch
from torch import Tensor

from ...runtime.matrix_units import twice_the_registers
from ...runtime.memory import unfilled
from ...runtime.tuning import Tuning, blocks
from ..totals import triton as totals
from . import triton_bytes, triton_cutting, triton_floats
from .layouts import RUN, Access, Lines, Variant, three
from .rules import TERMS_IN_INT32, Precision, Sliding

_PROGRAMS = 256  # a long sum is split until there are about so many
_FEWEST_TERMS = 256  # of one split

_CUT = {  # by whether it reads across the rows
    False: Tuning(
        nvidia=dict(ROWS=16, TERMS=128, num_warps=4), intel=dict(ROWS=4, TERMS=64, num_warps=8)
    ),
    True: Tuning(
        nvidia=dict(ROWS=32, TERMS=64, num_warps=4), intel=dict(ROWS=16, TERMS=16, num_warps=8)
    ),
}
_PRODUCT = Tuning(
    nvidia=dict(ROWS=128, COLUMNS=64, STEP=64, num_warps=8, num_stages=3),
    intel=dict(ROWS=32, COLUMNS=32, STEP=32, num_warps=8),
)
_NARROW = dict(COLUMNS=16)
_JOIN = Tuning(
    nvidia=dict(SPLITS=4, BLOCK=64, num_warps=4), intel=dict(SPLITS=2, BLOCK=32, num_warps=4)
)
_INFINITIES = Tuning(nvidia=dict(SIDE=32, num_warps=4), intel=dict(SIDE=16, num_warps=8))
_IN_ORDER = Tuning(nvidia=dict(SIDE=32, num_warps=4), intel=dict(SIDE=16, num_warps=8))


class _Bytes(NamedTuple):
    lines: Lines
    digits: Tensor  # [digits, lines, padded terms]
    # For each line, twice its shift, plus 1 if its scale's values include infinity or NaN. A last
    # element starts as 0, and says whether the product met such a line.
    scales: Tensor


def in_order(
    left: Tensor, right: Tensor, bias: Tensor | None, result: Tensor, sliding: Sliding
) -> Tensor:
    (groups, rows, _, columns), settings = _sizes(result), _IN_ORDER.on(left.device)
    tiles = blocks(rows, settings["SIDE"]) * blocks(groups * columns, settings["SIDE"])
    triton_floats.multiply_in_order(
        (tiles, 1), left, right, result if bias is None else bias, result,
        *_of_the_result(bias, result), *_of_the_factors(left, right, result, sliding),
        ACROSS_ROWS=Access.of_result(result).across_rows, **settings,
    )  # fmt: skip
    return result


def in_bytes(
    left: Tensor,
    right: Tensor,
    bias: Tensor | None,
    result: Tensor,
    sliding: Sliding,
    precision: Precision,
    variant: Variant,
) -> Tensor:
    by_factor = zip(Lines.of(left, right, result, sliding), variant.accesses, variant.surveys)
    a, b = (_cut(*each, precision.digits) for each in by_factor)
    _multiply(a, b, bias, result, precision, variant)

    (groups, rows, _, columns), settings = _sizes(result), _INFINITIES.on(left.device)
    tiles = groups * blocks(rows, settings["SIDE"]) * blocks(columns, settings["SIDE"])
    triton_floats.put_infinities(
        (min(tiles, 2 * _PROGRAMS), 1), left, right, result if bias is None else bias, result,
        b.scales, len(b.scales) - 1,
        *_of_the_result(bias, result), *_of_the_factors(left, right, result, sliding),
        **settings, **_registers(left),
    )  # fmt: skip
    return result


def _sizes(result: Tensor) -> tuple[int, int, int, int]:
    """The groups, and of each the tiles' rows, the places of one `a`, and the columns."""
    places = result.shape[3:].numel()
    return len(result), result.shape[1] * places, places, result.shape[2]


def _of_the_result(bias: Tensor | None, result: Tensor) -> tuple[int, ...]:
    """The first 0 is a zero that the compiler cannot know, for `ieee.product`."""
    flat = result.view(*result.shape[:3], -1)
    return 0, int(bias is not None), *_sizes(result), *flat.stride()


def _of_the_factors(left: Tensor, right: Tensor, result: Tensor, sliding: Sliding) -> list[int]:
    sizes = result.shape[3:], right.shape[3:], left.shape[3:], sliding.steps, sliding.gaps
    by_axis = *[three(each, 1) for each in sizes], three(sliding.padding, 0)
    return [right.shape[2], *sum(by_axis, ())[1:], *_pitches(left), *_pitches(right)]


def _pitches(factor: Tensor) -> tuple[int, ...]:
    """That of a dimension of size 1 may be anything. As 0, it spoils no alignment."""
    pitches = [pitch * (size > 1) for size, pitch in zip(factor.shape, factor.stride())]
    return *pitches[:3], *three(pitches[3:], 0)


def _registers(tensor: Tensor) -> dict[str, str]:
    return {"grf_mode": twice_the_registers()} if tensor.is_xpu else {}


def _cut(lines: Lines, access: Access, surveys: bool, digits: int) -> _Bytes:
    factor, count = lines.factor, lines.rows * lines.pixels
    out = unfilled((digits, count, lines.runs * RUN), torch.int8, factor.device)
    scales = unfilled((count + 1,), torch.int32, factor.device)
    survey = scales if surveys else totals.survey(factor, range(2, factor.dim()))
    of_survey = (0, 0, 0) if surveys else survey.stride()[:3]
    settings = _CUT[access.across_rows].on(factor.device)
    across = 1 if surveys else blocks(lines.runs * RUN, settings["TERMS"])
    lengths, steps, *_ = zip(*lines.axes)
    triton_cutting.cut_into_bytes(
        (blocks(count, settings["ROWS"]) * across, 1), factor, survey, out, scales,
        across, lines.rows, factor.shape[1], lines.pixels, *lines.pitches, *lengths[1:],
        factor.shape[2] * lines.folded, lines.folded, lines.folded_gap, lines.runs,
        *three(factor.shape[3:], 1), *steps, *lines.padding, *_pitches(factor), *of_survey,
        DIGITS=digits, SURVEYS=surveys, ACROSS_ROWS=access.across_rows, VECTOR=access.vector,
        RUN=RUN, **settings,
    )  # fmt: skip
    return _Bytes(lines, out, scales)


def _multiply(
    a: _Bytes,
    b: _Bytes,
    bias: Tensor | None,
    result: Tensor,
    precision: Precision,
    variant: Variant,
) -> None:
    (groups, rows, _, columns), device = _sizes(result), result.device
    settings = {**_PRODUCT.on(device), **(_NARROW if variant.is_narrow else {})}
    tiles = groups * blocks(rows, settings["ROWS"]) * blocks(columns, settings["COLUMNS"])
    runs = per_split = a.lines.all_runs
    if variant.is_split:
        per_split = max(blocks(runs, max(_PROGRAMS // tiles, 1)), _FEWEST_TERMS // RUN)
        per_split = min(per_split, TERMS_IN_INT32 // RUN)
    splits = blocks(runs, per_split)
    shape = (splits, precision.levels, groups, rows, columns) if variant.is_split else (1,)
    partial = unfilled(shape, torch.int32, device)

    row_pitch, pixel_pitch = a.lines.pitches
    of_scales = row_pitch, pixel_pitch * a.lines.has_one_tap, b.lines.pitches[0]
    shared: Any = (
        a.scales, b.scales, partial, result if bias is None else bias, result,
        *_of_the_result(bias, result), *of_scales, splits,
    )  # fmt: skip
    constants = dict(LEVELS=precision.levels, LOWEST_BIT=precision.lowest_bit)
    by_place = [n.by_place * pitch for n, pitch in zip(a.lines.axes, a.lines.axis_pitches)]
    by_tap = [n.by_tap * p for f in (a, b) for n, p in zip(f.lines.axes, f.lines.axis_pitches)]
    triton_bytes.multiply_bytes(
        (tiles * splits, 1), a.digits, b.digits, *shared,
        runs, per_split, a.lines.runs, a.digits.shape[1], b.digits.shape[1],
        *three(result.shape[3:], 1)[1:], *a.lines.taps[1:], *by_place, *by_tap,
        DIGITS=precision.digits, **constants, RUN=RUN, IS_SPLIT=variant.is_split,
        ACROSS_ROWS=variant.accesses[2].across_rows, VECTOR=variant.accesses[2].vector,
        **settings, **_registers(result),
    )  # fmt: skip
    if variant.is_split:
        settings = _JOIN.on(device)
        grid = blocks(result.numel(), settings["BLOCK"]), 1
        triton_bytes.join_splits(grid, *shared, **constants, **settings)
