"""Launches the products' kernels."""

from __future__ import annotations

from typing import Any, NamedTuple

import torch
from torch import Tensor

from ...runtime.matrix_units import twice_the_registers
from ...runtime.memory import unfilled
from ...runtime.tuning import Tuning, blocks
from . import triton_bytes, triton_cutting, triton_floats, variants
from .layouts import RUN, SCALES_ALIGNED, Lines, innermost, three
from .rules import Precision, Sliding
from .variants import Access, Cutting, Sharing, Variant

_LOOKING_FOR_INFINITIES = 512  # programs, at most

# These tables go by whether neighbours in memory lie across the rows.
_CUT = {  # NVIDIA's tile is as wide as the variant says, and reads so many bytes
    False: Tuning(nvidia=dict(BYTES=8192, num_warps=8), intel=dict(ROWS=4, TERMS=64, num_warps=8)),
    True: Tuning(nvidia=dict(BYTES=16384, num_warps=4), intel=dict(ROWS=16, TERMS=16, num_warps=8)),
}
_FLOATS_ON_INTEL = dict(FAST=16, SLOW=16, num_warps=8)
_IN_ORDER = {
    False: Tuning(nvidia=dict(FAST=32, SLOW=16, num_warps=4), intel=_FLOATS_ON_INTEL),
    True: Tuning(nvidia=dict(FAST=128, SLOW=8, num_warps=4), intel=_FLOATS_ON_INTEL),
}
_PATCHES = {
    False: Tuning(nvidia=dict(FAST=128, SLOW=2, num_warps=1), intel=_FLOATS_ON_INTEL),
    True: Tuning(nvidia=dict(FAST=128, SLOW=4, num_warps=4), intel=_FLOATS_ON_INTEL),
}
_JOIN = {
    Sharing.FEW: Tuning(
        nvidia=dict(SPLITS=1, BLOCK=512, num_warps=4), intel=dict(SPLITS=1, BLOCK=64, num_warps=4)
    ),
    Sharing.MANY: Tuning(
        nvidia=dict(SPLITS=8, BLOCK=32, num_warps=2), intel=dict(SPLITS=4, BLOCK=16, num_warps=4)
    ),
}
_INFINITIES = Tuning(nvidia=dict(SIDE=32, num_warps=4), intel=dict(SIDE=16, num_warps=8))


class _Bytes(NamedTuple):
    lines: Lines
    # For each line, or each row that was surveyed, the worth of a 1. It is negative if there is
    # infinity or NaN. One more starts as 0, and says whether the product met such a scale. Behind
    # these lie the digits, as [digits, runs, lines, RUN].
    scales: Tensor


def in_order(
    left: Tensor, right: Tensor, bias: Tensor | None, result: Tensor, sliding: Sliding
) -> Tensor:
    across_rows = Access.of_result(result).across_rows
    settings = _IN_ORDER[across_rows].on(result.device)
    by_term = right.movedim((0, 1), (-2, -1)).contiguous()
    triton_floats.multiply_in_order(
        _grid(result, across_rows, settings),
        left, by_term, result if bias is None else bias, result,
        *_of_the_result(bias, result), *_of_the_sliding(left, right, result, sliding),
        ACROSS_ROWS=across_rows, **settings,
    )  # fmt: skip
    return result


def add_patches(patches: Tensor, bias: Tensor | None, result: Tensor, sliding: Sliding) -> Tensor:
    rank, across_rows = len(sliding.steps), Access.of_result(result).across_rows
    sizes = result.shape[3:], patches.shape[3:-rank], patches.shape[-rank:], sliding.steps
    pitches = patches.stride()[3:-rank], patches.stride()[-rank:]
    by_axis = *[three(n, 1) for n in sizes], *[three(n, 0) for n in (sliding.padding, *pitches)]
    settings = _PATCHES[across_rows].on(result.device)
    triton_floats.add_patches(
        _grid(result, across_rows, settings),
        patches, result if bias is None else bias, result,
        *_of_the_result(bias, result), *sum(by_axis, ())[1:], *patches.stride()[:3],
        ACROSS_ROWS=across_rows, **settings,
    )  # fmt: skip
    return result


def _grid(result: Tensor, across_rows: bool, settings: dict[str, int]) -> tuple[int, int]:
    groups, rows, _, columns = _sizes(result)
    fast, slow = (rows, groups * columns) if across_rows else (groups * columns, rows)
    return blocks(fast, settings["FAST"]) * blocks(slow, settings["SLOW"]), 1


def in_bytes(
    left: Tensor,
    right: Tensor,
    bias: Tensor | None,
    result: Tensor,
    sliding: Sliding,
    variant: Variant,
    *surveys: Tensor | None,
) -> Tensor:
    by_factor = zip(Lines.of(left, right, result, sliding), variant.cuttings, surveys)
    a, b = (_cut(*each, variant.tiling.precision.digits) for each in by_factor)
    _multiply(a, b, bias, result, variant)

    (groups, rows, _, columns), settings = _sizes(result), _INFINITIES.on(left.device)
    tiles = groups * blocks(rows, settings["SIDE"]) * blocks(columns, settings["SIDE"])
    triton_floats.put_infinities(
        (min(tiles, _LOOKING_FOR_INFINITIES), 1),
        left, right, result if bias is None else bias, result, b.scales, b.lines.total,
        *_of_the_result(bias, result), *_of_the_sliding(left, right, result, sliding),
        *_pitches(right), **settings, **_registers(left),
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


def _of_the_sliding(left: Tensor, right: Tensor, result: Tensor, sliding: Sliding) -> list[int]:
    sizes = result.shape[3:], right.shape[3:], left.shape[3:], sliding.steps, sliding.gaps
    by_axis = *[three(each, 1) for each in sizes], three(sliding.padding, 0)
    return [right.shape[2], *sum(by_axis, ())[1:], *_pitches(left)]


def _pitches(factor: Tensor) -> tuple[int, ...]:
    """That of a dimension of size 1 may be anything. As 0, it spoils no alignment."""
    pitches = [pitch * (size > 1) for size, pitch in zip(factor.shape, factor.stride())]
    return *pitches[:3], *three(pitches[3:], 0)


def _registers(tensor: Tensor) -> dict[str, str]:
    return {"grf_mode": twice_the_registers()} if tensor.is_xpu else {}


def _cut(lines: Lines, cutting: Cutting, survey: Tensor | None, digits: int) -> _Bytes:
    factor, count = lines.factor, lines.total
    room = (count // SCALES_ALIGNED + 1) * SCALES_ALIGNED + digits * lines.runs * count * RUN // 4
    scales = unfilled([room], torch.float32, factor.device)
    survey, of_survey = (scales, (0, 0, 0)) if survey is None else (survey, survey.stride()[:3])
    settings = {**_CUT[cutting.access.across_rows].on(factor.device)}
    if tile := settings.pop("BYTES", 0) // factor.itemsize:
        settings.update(ROWS=tile // cutting.width, TERMS=cutting.width)
    parts = 1 if cutting.surveys else blocks(lines.runs * RUN, settings["TERMS"])
    lengths, steps, *_ = zip(*lines.axes)
    triton_cutting.cut_into_bytes(
        (blocks(count, settings["ROWS"]) * parts, 1), factor, survey, scales,
        count, lines.rows if lines.is_turned else lines.pixels, int(lines.is_turned),
        factor.shape[1], *lengths[1:],
        factor.shape[2] * lines.folded, lines.folded, lines.folded_gap, lines.runs,
        *three(factor.shape[3:], 1), *steps, *lines.padding, *_pitches(factor), *of_survey,
        DIGITS=digits, ACROSS_ROWS=cutting.access.across_rows, VECTOR=cutting.access.vector,
        SURVEYS=cutting.surveys, SLIDES=cutting.slides, FOLDS=cutting.folds, RUN=RUN, **settings,
    )  # fmt: skip
    return _Bytes(lines, scales)


def _multiply(a: _Bytes, b: _Bytes, bias: Tensor | None, result: Tensor, variant: Variant) -> None:
    precision, settings = variant.tiling.precision, variant.tiling.settings(result.device)
    tiles, runs = variant.tiling.tiles(result), a.lines.all_runs
    per_split, partial = runs, a.scales
    if is_split := variant.sharing is not Sharing.ONE:
        # A self-check's example is small, and yet has to be split.
        per_split = blocks(runs, max(variants.count_splits(variant.tiling, tiles, runs), 2))
        partial = _room_for_levels(blocks(runs, per_split), precision, result, variant.result)

    of_scales = a.lines.pitches if variant.cuttings[0].surveys else (1, 0)
    is_turned = innermost(result) == 1  # then a tile takes the `a` of one place
    shared: Any = (
        a.scales, b.scales, partial, result if bias is None else bias, result,
        *_of_the_result(bias, result),
        result.shape[1] if is_turned else result.shape[3:].numel(), int(is_turned),
        result.shape[1], *of_scales,
    )  # fmt: skip
    constants = dict(
        LEVELS=precision.levels,
        LOWEST_BIT=precision.lowest_bit,
        ACROSS_ROWS=variant.result.across_rows,
    )
    by_place = [n.by_place * pitch for n, pitch in zip(a.lines.axes, a.lines.axis_pitches)]
    by_tap = [n.by_tap * p for f in (a, b) for n, p in zip(f.lines.axes, f.lines.axis_pitches)]
    triton_bytes.multiply_bytes(
        (tiles * blocks(runs, per_split), 1), *shared,
        a.lines.pitches[0], b.lines.pitches[0],
        runs, per_split, a.lines.runs, a.lines.total, b.lines.total,
        *three(result.shape[3:], 1)[1:], *a.lines.taps, *by_place, *by_tap,
        DIGITS=precision.digits, RUN=RUN, SLIDES=variant.slides, IS_SPLIT=is_split,
        VECTOR=variant.result.vector, **constants, **settings, **_registers(result),
    )  # fmt: skip
    if is_split:
        settings = _JOIN[variant.sharing].on(result.device)
        grid = blocks(partial.shape[2:].numel(), settings["BLOCK"]), 1
        triton_bytes.join_splits(grid, *shared, len(partial), **constants, **settings)


def _room_for_levels(splits: int, precision: Precision, result: Tensor, access: Access) -> Tensor:
    """Its last dimension is the one on which the result has its neighbours in memory."""
    (groups, rows, _, columns), aligned = _sizes(result), triton_bytes.ALIGNED.value
    count, length = (columns, rows) if access.across_rows else (rows, columns)
    shape = splits, precision.levels, groups, count, blocks(length, aligned) * aligned
    return unfilled(shape, torch.int32, result.device)
