"""The forward kernel: each program averages the samples of a few bins, for a block of channels."""

from __future__ import annotations

import triton
import triton.language as tl

from ...runtime.launching import Kernel
from .triton_samples import ALIGN, cut_bin, load_box, sample_taps, samples_between

# Each lane normally takes one bin. If a bin has more samples than this, each lane takes a sample.
_CROWDED = tl.constexpr(64)


@Kernel.specialised_on("channels")
def pool_bins(
    input: tl.tensor,
    rois: tl.tensor,
    output: tl.tensor,
    mapping: tl.tensor,
    channels: int,
    images: int,
    height: int,
    width: int,
    scale: float,
    rows: int,
    columns: int,
    ratio: int,
    aligned: int,
    RULE: tl.constexpr,
    SENSITIVE: tl.constexpr,
    CHANNELS_LAST: tl.constexpr,
    BINS: tl.constexpr,
    CHANNELS: tl.constexpr,
) -> None:
    bins, lane = rows * columns, tl.arange(0, BINS)
    box = (tl.program_id(0) // tl.cdiv(bins, BINS)).to(tl.int64)
    first_bin = tl.program_id(0) % tl.cdiv(bins, BINS) * BINS
    channel = tl.program_id(1) * CHANNELS + tl.arange(0, CHANNELS)[None, :]
    image, x0, y0, x1, y1 = load_box(rois + box * 5, images, scale)
    # The planes of a position-sensitive map, one for each bin, are read as one tall map.
    area = tl.full([], 1, tl.int64) * height * width * (bins if SENSITIVE else 1)
    source = input + image * area * channels + (channel if CHANNELS_LAST else channel * area)
    pitch = channels if CHANNELS_LAST else 1
    wanted = channel < channels

    bin = first_bin + lane
    y, dy, ny = cut_bin(y0, y1, bin // columns, rows, height, ratio, aligned, RULE)
    x, dx, nx = cut_bin(x0, x1, bin % columns, columns, width, ratio, aligned, RULE)
    top, down = samples_between(-1, height, y, dy, ny, ratio)
    left, across = samples_between(-1, width, x, dx, nx, ratio)
    defined = tl.where(bin < bins, image, -1) >= 0
    live = defined & (down > 0) & (across > 0)
    down, across = tl.where(live, down, 0), tl.where(live, across, 0)
    most_down, most_across = tl.max(down), tl.max(across)

    total = tl.zeros([BINS, CHANNELS], x.dtype)
    if most_down.to(tl.int64) * most_across <= _CROWDED:
        plane_row = bin * height if SENSITIVE else 0
        for i in range(most_down):
            row, upper, lower = sample_taps(top + i, y, dy, ny, height)
            for j in range(most_across):
                column, near, far = sample_taps(left + j, x, dx, nx, width)
                total = _add_sample(
                    total,
                    source,
                    wanted & live[:, None],
                    pitch,
                    width,
                    plane_row + row,
                    column,
                    upper,
                    lower,
                    near,
                    far,
                )
    else:
        for turn in range(BINS):
            mine = lane == turn
            wide = _pick(across, mine)
            samples = _pick(down, mine).to(tl.int64) * wide
            one_y, one_dy, one_ny, one_top = (
                _pick(y, mine),
                _pick(dy, mine),
                _pick(ny, mine),
                _pick(top, mine),
            )
            one_x, one_dx, one_nx, one_left = (
                _pick(x, mine),
                _pick(dx, mine),
                _pick(nx, mine),
                _pick(left, mine),
            )
            one_plane_row = (first_bin + turn) * height if SENSITIVE else 0
            shares = tl.zeros([BINS, CHANNELS], x.dtype)
            for start in range(0, samples, BINS):
                sample = start + lane
                row, upper, lower = sample_taps(
                    one_top + (sample // wide).to(x.dtype), one_y, one_dy, one_ny, height
                )
                column, near, far = sample_taps(
                    one_left + (sample % wide).to(x.dtype), one_x, one_dx, one_nx, width
                )
                shares = _add_sample(
                    shares,
                    source,
                    wanted & (sample < samples)[:, None],
                    pitch,
                    width,
                    one_plane_row + row,
                    column,
                    upper,
                    lower,
                    near,
                    far,
                )
            total = tl.where(mine[:, None], tl.sum(shares, 0)[None, :], total)

    if SENSITIVE and RULE == ALIGN:  # ps_roi_align divides zero by zero
        defined = defined & (ny != 0) & (nx != 0)
    total = tl.where(defined[:, None], total, float("nan"))
    target = (box * channels + channel) * bins + bin[:, None]
    exists = wanted & (bin < bins)[:, None]
    tl.store(output + target, total, exists)
    if SENSITIVE:
        tl.store(mapping + target, channel * bins + bin[:, None], exists)


@triton.jit
def _pick(values: tl.tensor, mine: tl.tensor) -> tl.tensor:
    return tl.sum(tl.where(mine, values, 0))


@triton.jit
def _add_sample(
    total: tl.tensor,
    source: tl.tensor,
    wanted: tl.tensor,
    pitch: tl.tensor,
    width: tl.tensor,
    row: tl.tensor,
    column: tl.tensor,
    upper: tl.tensor,
    lower: tl.tensor,
    near: tl.tensor,
    far: tl.tensor,
) -> tl.tensor:
    pixel = row.to(tl.int64) * width + column
    for corner in tl.static_range(4):
        weight = ((lower if corner // 2 else upper) * (far if corner % 2 else near))[:, None]
        offset = (pixel + corner // 2 * width + corner % 2) * pitch
        # A corner past the map's edge has no weight, so it is not read.
        value = tl.load(source + offset[:, None], wanted & (weight != 0), 0).to(total.dtype)
        total = tl.fma(tl.broadcast_to(weight, total.shape), value, total)
    return total
