"""The tiles of the attention kernels. They follow from a call's variant, and never from timing.

NVIDIA's are tuned on Hopper GPUs. Intel's are the largest for which ocloc reports no spills, and
are not tuned for speed.
"""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

import torch

from ...runtime.matrix_units import twice_the_registers
from .variants import Variant

_HOPPER = (9, 0)


class Tile(NamedTuple):
    own: int  # the rows whose results a program writes: keys in the keys' kernel, else queries
    step: int  # the rows of the other kind that it takes at a time
    warps: int
    stages: int
    apart: bool = False  # the key's and the value's gradients get a launch each
    registers: int | None = None  # a limit for each thread, so that more programs run at once


class Tiles(NamedTuple):
    forward: Tile
    queries: Tile
    keys: Tile


def padded(width: int) -> int:
    """A tile's sides are powers of two, and a matrix product needs at least 16."""
    return max(1 << (width - 1).bit_length(), 16)


def _for_hopper_in_half_precision(variant: Variant, width: int) -> Tiles:
    has_matrix_mask = variant.mask_has_rows and variant.mask_has_columns
    if width > 128:
        return Tiles(Tile(64, 32, 4, 2), Tile(128, 32, 8, 2), Tile(64, 32, 4, 2, apart=True))
    if width > 64:
        rows = Tile(128, 64, 8, 3) if variant.mask_dtype != torch.float32 else Tile(64, 32, 4, 3)
        if has_matrix_mask:
            return Tiles(rows, rows, Tile(64, 32, 4, 2))
        return Tiles(Tile(64, 64, 4, 3), Tile(64, 32, 4, 3), Tile(64, 32, 4, 3))
    if variant.length == "tiny":
        return Tiles(*[Tile(64, 32, 4, 1)] * 3)
    if variant.length == "short" and width > 32:
        return Tiles(*[Tile(64, 32, 4, 3)] * 3)
    rows = Tile(64, 32 if variant.dropout else 64, 4, 3)
    is_plain = variant.mask_dtype is None and not (variant.dropout or variant.causal)
    if is_plain and width == 64:
        return Tiles(rows, Tile(128, 64, 8, 3, registers=128), Tile(64, 64, 4, 3))
    if has_matrix_mask:
        return Tiles(rows, rows, Tile(64, 64, 4, 2))
    return Tiles(
        rows, rows, Tile(128, 32, 4, 3) if variant.length == "short" else Tile(64, 64, 4, 3)
    )


def _for_hopper_in_float32(variant: Variant, width: int) -> Tiles:
    if width > 128:
        return Tiles(Tile(32, 32, 4, 1), Tile(16, 32, 4, 1), Tile(16, 32, 4, 1, apart=True))
    if width > 64:
        return Tiles(Tile(128, 32, 8, 2), Tile(32, 32, 4, 2), Tile(32, 32, 4, 2))
    if variant.length == "tiny":
        return Tiles(*[Tile(64, 32, 4, 1)] * 3)
    if width <= 32:
        return Tiles(Tile(128, 32, 8, 2), Tile(128, 32, 8, 2), Tile(128, 32, 4, 2))
    # A matrix of the mask, or a third stage, needs room in shared memory too.
    step = 32 if variant.mask_has_rows else 64
    return Tiles(Tile(128, step, 8, 3), Tile(128, step, 8, 2), Tile(128, step, 8, 2))


def _for_less_shared_memory(variant: Variant, width: int) -> Tiles:
    """Other NVIDIA GPUs may have as little as 99 KiB."""
    row_bytes = width * variant.dtype.itemsize
    if row_bytes <= 256:
        return Tiles(*[Tile(64, 32, 4, 2)] * 3)
    return Tiles(*[Tile(32 if row_bytes <= 512 else 16, 16, 4, 1)] * 3)


def _for_intel(variant: Variant, width: int) -> Tiles:
    """A warp has eight rows, which is one tile of the matrix units."""
    is_plain = variant.mask_dtype is None and not variant.dropout
    rows = Tile(64, 32 if width <= 32 or is_plain else 16, 8, 1)
    return Tiles(rows, rows, Tile(64, 16, 8, 1, apart=True))


def _tiles(variant: Variant, device: torch.device) -> Tiles:
    width = padded(max(variant.width, variant.value_width))
    if device.type == "xpu":
        return _for_intel(variant, width)
    if device.type == "cuda" and torch.cuda.get_device_capability(device) != _HOPPER:
        return _for_less_shared_memory(variant, width)
    if variant.dtype == torch.float32:
        return _for_hopper_in_float32(variant, width)
    return _for_hopper_in_half_precision(variant, width)


@functools.cache
def settings_for(kernel: str, variant: Variant, device: torch.device) -> dict[str, Any]:
    """The constants and options of a kernel: a field of `Tiles`, or "mask"."""
    settings: dict[str, Any]
    if kernel == "mask":
        row_bytes = padded(max(variant.width, variant.value_width)) * variant.dtype.itemsize
        side = 64 if row_bytes <= 128 else 32 if row_bytes <= 512 else 16
        settings = dict(QUERIES=side, KEYS=side, num_warps=4, num_stages=2 if side == 64 else 1)
        if device.type == "xpu":
            settings = dict(QUERIES=64, KEYS=16, num_warps=8, num_stages=1)
    else:
        tile = getattr(_tiles(variant, device), kernel)
        own, other = ("KEYS", "QUERIES") if kernel == "keys" else ("QUERIES", "KEYS")
        # The last tiles are short, since a class token leaves 197 or 257 rows. A diagonal is long.
        last = 64 if variant.causal else 16 if variant.length == "short" else 32
        settings = {own: tile.own, other: tile.step, "LAST": min(last, tile.step)}
        settings.update(num_warps=tile.warps, num_stages=tile.stages)
        if tile.registers and device.type == "cuda":
            settings["maxnreg"] = tile.registers
    if device.type == "xpu":
        settings["grf_mode"] = twice_the_registers()
    return settings


def sums_apart(variant: Variant, device: torch.device) -> bool:
    return _tiles(variant, device).keys.apart
