"""How an operator maps one axis of its input to the same axis of its output."""

from __future__ import annotations

import enum
import functools
from typing import NamedTuple


class Rule(enum.IntEnum):
    LINEAR = 0
    CUBIC = 1
    ANTIALIASED_LINEAR = 2
    ANTIALIASED_CUBIC = 3
    ADAPTIVE_MEAN = 4
    WINDOW_MEAN = 5
    REFLECT = 6
    REPLICATE = 7


class Axis(NamedTuple):
    """Output `o` lies at `origin + o * step` in the input, or for a window, starts there.

    For resizing, `origin`, `step` and `radius` are integers in units of 2**-bits pixels. float32
    coordinates would lose a weight's digits on a long axis, and Arc GPUs have no float64.
    """

    rule: Rule
    inputs: int
    outputs: int
    origin: int = 0
    step: int = 1
    radius: int = 0  # the filter's radius, or a window's size
    bits: int = 0
    divisor: int = 0  # what a window's sum is divided by; 0 means the number of its pixels
    counts_padding: bool = False  # whether that number includes the padding


@functools.lru_cache(maxsize=256)
def most_readers(axis: Axis) -> int:
    """How many outputs can read one pixel."""
    if axis.rule == Rule.ADAPTIVE_MEAN:
        return -(-axis.outputs // axis.inputs) + 1
    if axis.rule == Rule.WINDOW_MEAN:
        return -(-axis.radius // axis.step)
    if axis.rule in (Rule.REFLECT, Rule.REPLICATE):
        return 1  # a few pixels at the edges have more, but padding needs no table to hold them
    # The first and the last pixel are also read by every output that lies beyond them.
    at_the_start = -((axis.origin - axis.radius) // axis.step)
    before_the_last = (((axis.inputs - 1) << axis.bits) - axis.radius - axis.origin) // axis.step
    inside = -(-2 * axis.radius // axis.step)
    return min(max(inside, at_the_start, axis.outputs - before_the_last - 1), axis.outputs)


@functools.lru_cache(maxsize=256)
def resizing(rule: Rule, inputs: int, outputs: int, step: float, align_corners: bool) -> Axis:
    """`step` is the distance between neighbouring outputs, in input pixels."""
    radius = 1.0 if rule in (Rule.LINEAR, Rule.ANTIALIASED_LINEAR) else 2.0
    if rule in (Rule.ANTIALIASED_LINEAR, Rule.ANTIALIASED_CUBIC):
        # In the stock antialiased kernels, align_corners changes the step, but not the origin.
        radius, align_corners = radius * max(step, 1), False
    bits = 60 - int(inputs + (outputs + 4) * step + 4).bit_length()
    if bits < 16:
        raise RuntimeError(f"cannot resize {inputs} pixels to {outputs} in steps of {step:g}")
    unit = 1 << bits
    origin = 0 if align_corners else round((step - 1) / 2 * unit)
    return Axis(rule, inputs, outputs, origin, max(round(step * unit), 1), int(radius * unit), bits)


def windows(
    inputs: int,
    outputs: int,
    step: int,
    padding: int,
    size: int,
    divisor: int,
    counts_padding: bool,
) -> Axis:
    return Axis(Rule.WINDOW_MEAN, inputs, outputs, -padding, step, size, 0, divisor, counts_padding)


def padding(rule: Rule, inputs: int, before: int, after: int) -> Axis:
    return Axis(rule, inputs, inputs + before + after, origin=-before)
