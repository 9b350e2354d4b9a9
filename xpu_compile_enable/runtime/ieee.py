"""Operations that Triton lacks, or might not round as IEEE 754 says. Exact kernels use these."""

from __future__ import annotations

import triton
import triton.backends
import triton.language as tl

from .routes import is_interpreting

# Intel's conversions of bfloat16 may flush subnormal numbers, and the interpreter's truncate.
_CONVERTS_BADLY = tl.constexpr("intel" in triton.backends.backends or is_interpreting())


@triton.jit
def as_bits(x: tl.tensor) -> tl.tensor:
    return x.to(tl.int32, bitcast=True)


@triton.jit
def as_float(bits: tl.tensor) -> tl.tensor:
    return bits.to(tl.float32, bitcast=True)


@triton.jit
def unfused(x: tl.tensor, zero: tl.tensor) -> tl.tensor:
    """The compiler does not know that `zero` is zero, so it cannot fuse this with an addition.

    Some versions of Intel's Triton ignore the option that would forbid that.
    """
    return as_float(as_bits(x) ^ zero)


@triton.jit
def product(a: tl.tensor, b: tl.tensor, zero: tl.tensor) -> tl.tensor:
    result = a * b
    if result.dtype == tl.float32:
        result = unfused(result, zero)
    return result


@triton.jit
def quotient(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    """In Intel's Triton 3.3, the precise division by zero gives NaN."""
    infinity = as_float(as_bits(b) | 0x7F800000)
    return tl.where(b == 0, a * infinity, tl.div_rn(a, b))


@triton.jit
def root(x: tl.tensor) -> tl.tensor:
    """Within one place of the nearest, which Triton's own roots are not on every GPU."""
    rough = tl.where(x == 0, x, tl.sqrt(x))
    better = (rough + quotient(x, rough)) * 0.5
    return tl.where(better == better, better, rough)


@triton.jit
def negated(x: tl.tensor) -> tl.tensor:
    """Triton's own subtracts from zero, which leaves a zero positive."""
    return with_sign(x, as_float(~as_bits(x))) if x.dtype == tl.float32 else -x


@triton.jit
def with_sign(x: tl.tensor, of: tl.tensor) -> tl.tensor:
    return as_float(as_bits(x) & 0x7FFFFFFF | as_bits(of) >> 31 << 31)


@triton.jit
def nearest(x: tl.tensor) -> tl.tensor:
    """Adding 2**23 rounds a smaller number to a whole one. A larger one is whole already."""
    whole = (as_bits(tl.abs(x) + 8388608.0) - 0x4B000000).to(tl.float32)
    return tl.where(tl.abs(x) < 8388608.0, with_sign(whole, x), x)


@triton.jit
def floor(x: tl.tensor) -> tl.tensor:
    whole = nearest(x)
    return tl.where(whole > x, whole - 1.0, whole)


@triton.jit
def larger(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    found = tl.where((a > b) | (a != a), a, b)
    return tl.where(found == 0, tl.zeros_like(found), found)


@triton.jit
def smaller(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    found = tl.where((a < b) | (a != a), a, b)
    return tl.where(found == 0, tl.zeros_like(found), found)


@triton.jit
def row_largest(x: tl.tensor, inside: tl.tensor) -> tl.tensor:
    """As a column. As in `larger`, NaN wins, and a zero is positive."""
    has_nan = tl.max((inside & (x != x)).to(tl.int32), 1) != 0
    found = tl.max(tl.where(inside & (x == x), x, -float("inf")), 1)
    return tl.where(has_nan, float("nan"), tl.where(found == 0, 0.0, found))[:, None]


@triton.jit
def loaded(pointer: tl.tensor, inside: tl.tensor) -> tl.tensor:
    value = tl.load(pointer, inside, 0)
    if value.dtype == tl.bfloat16:
        value = as_float(value.to(tl.int16, bitcast=True).to(tl.int32) << 16)
    return value.to(tl.float32)


@triton.jit
def store(pointer: tl.tensor, value: tl.tensor, inside: tl.tensor) -> None:
    if _CONVERTS_BADLY and pointer.dtype.element_ty == tl.bfloat16:
        bits = as_bits(value)
        rounded = tl.where(value != value, 0x7FC0, (bits + 0x7FFF + (bits >> 16 & 1)) >> 16)
        tl.store(pointer, rounded.to(tl.int16).to(tl.bfloat16, bitcast=True), inside)
    else:
        tl.store(pointer, value.to(pointer.dtype.element_ty), inside)
