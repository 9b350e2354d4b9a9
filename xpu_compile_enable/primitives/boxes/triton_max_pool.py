"""roi_pool's forward kernel: each program scans a few bins, for a block of channels."""

from __future__ import annotations

import triton.language as tl

from ...runtime.launching import Kernel
from .triton_samples import MAX, cut_bin, load_box


@Kernel.specialised_on("channels")
def find_maxima(
    input: tl.tensor,
    rois: tl.tensor,
    output: tl.tensor,
    argmax: tl.tensor,
    channels: int,
    images: int,
    height: int,
    width: int,
    scale: float,
    rows: int,
    columns: int,
    CHANNELS_LAST: tl.constexpr,
    BINS: tl.constexpr,
    CHANNELS: tl.constexpr,
) -> None:
    bins = rows * columns
    box = (tl.program_id(0) // tl.cdiv(bins, BINS)).to(tl.int64)
    bin = tl.program_id(0) % tl.cdiv(bins, BINS) * BINS + tl.arange(0, BINS)[:, None]
    channel = tl.program_id(1) * CHANNELS + tl.arange(0, CHANNELS)[None, :]
    image, x0, y0, x1, y1 = load_box(rois + box * 5, images, scale)
    area = tl.full([], 1, tl.int64) * height * width
    source = input + image * area * channels + (channel if CHANNELS_LAST else channel * area)
    pitch = channels if CHANNELS_LAST else 1

    y, _, ny = cut_bin(y0, y1, bin // columns, rows, height, 0, 0, MAX)
    x, _, nx = cut_bin(x0, x1, bin % columns, columns, width, 0, 0, MAX)
    live = (tl.where(bin < bins, image, -1) >= 0) & (ny > 0) & (nx > 0)
    down, across = tl.where(live, ny, 0).to(tl.int32), tl.where(live, nx, 0).to(tl.int32)
    corner = (y + 0.5).to(tl.int64) * width + (x + 0.5).to(tl.int64)

    # As in the stock kernel, the search starts at the lowest finite number, so -inf never wins.
    LOWEST: tl.constexpr = (
        -1.7976931348623157e308 if x.dtype == tl.float64 else -3.4028234663852886e38
    )
    best = tl.full([BINS, CHANNELS], LOWEST, x.dtype)
    place = tl.full([BINS, CHANNELS], -1, tl.int32)
    most_across = tl.max(across)
    for i in range(tl.max(down)):
        for j in range(most_across):
            pixel = corner + tl.full([], 1, tl.int64) * i * width + j
            inside = (i < down) & (j < across) & (channel < channels)
            value = tl.load(source + pixel * pitch, inside, float("-inf")).to(x.dtype)
            place = tl.where(value > best, pixel.to(tl.int32), place)
            best = tl.where(value > best, value, best)

    best = tl.where(image >= 0, tl.where(live, best, 0), float("nan"))
    target, wanted = (box * channels + channel) * bins + bin, (bin < bins) & (channel < channels)
    tl.store(output + target, best, wanted)
    tl.store(argmax + target, place, wanted)
