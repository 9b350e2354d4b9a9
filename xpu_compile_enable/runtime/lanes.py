"""Index arithmetic for kernels whose strides are known only when they run."""

from __future__ import annotations

import triton
import triton.language as tl

from .._core.versions import minor_of

# If Triton cannot tell which axis of a tile is contiguous in memory, it lays a warp's lanes along
# this one. A kernel that has neighbours in memory on the other axis is several times slower.
LANES = tl.constexpr(int(minor_of(triton.__version__) >= (3, 7)))


@triton.jit
def on_axis(values: tl.tensor, AXIS: tl.constexpr) -> tl.tensor:
    """A row or a column of a tile, which varies along this axis."""
    return tl.expand_dims(values, 1 - AXIS)


@triton.jit
def divided(index: tl.tensor, length: tl.tensor) -> tl.tuple:
    """`divmod` of numbers that are not negative, which takes half the instructions."""
    quotient = (tl.cast(index, tl.uint32) // tl.cast(length, tl.uint32)).to(tl.int32)
    return quotient, index - quotient * length


@triton.jit
def by_axis(index: tl.tensor, ys: tl.tensor, xs: tl.tensor) -> tl.tuple:
    """The z, y and x of a flat index."""
    line, x = divided(index, xs)
    z, y = divided(line, ys)
    return z, y, x


@triton.jit
def as_pair(index: tl.tensor, inner: tl.tensor, is_turned: tl.tensor) -> tl.tuple:
    """The two parts of a flat index. The second counts up to `inner`, or if turned, the first."""
    slow, fast = divided(index, inner)
    return tl.where(is_turned != 0, fast, slow), tl.where(is_turned != 0, slow, fast)


@triton.jit
def within(coordinate: tl.tensor, side: tl.tensor) -> tl.tensor:
    return tl.cast(coordinate, tl.uint32) < tl.cast(side, tl.uint32)
