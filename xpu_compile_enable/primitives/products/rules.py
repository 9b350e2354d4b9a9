"""How a factor is cut into bytes, and how the sums of their products become a float32.

A factor's values are scaled by a power of two and rounded to whole numbers, each of two to four
signed bytes: its *digits*. Each row `[g, a]` or `[g, b]` has a scale of its own. If there is only
one tap, each pixel of a row has. A *level* is the sum of the digits' products that have one weight.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

LARGEST_PRODUCT = 2**14  # of two digits
TERMS_IN_INT32 = (2**31 - 1) // (4 * LARGEST_PRODUCT)  # a level has up to four of them for a term
# A longer row gets a further digit. Its small terms can add up to much, as those of a language
# model's gradient do beside the one for the right token.
LONG = 2**14


class Sliding(NamedTuple):
    """On each axis, a place and a tap meet at the pixel `place * step + tap * gap - padding`.

    Pixels beyond the left factor's sides are zero.
    """

    steps: Sequence[int] = ()
    gaps: Sequence[int] = ()
    padding: Sequence[int] = ()

    def reach(self, places: Sequence[int], taps: Sequence[int]) -> list[int]:
        """How many pixels lie from the first that is met to the last."""
        by_axis = zip(places, self.steps, taps, self.gaps)
        return [(n - 1) * step + (size - 1) * gap + 1 for n, step, size, gap in by_axis]


class Precision(NamedTuple):
    digits: int
    levels: int  # the highest are kept; with three, float32 products were up to 3e-5 off

    @classmethod
    def of(cls, left: Tensor, right: Tensor) -> Precision:
        digits, levels = (2, 3) if left.dtype == right.dtype == torch.bfloat16 else (3, 4)
        return cls(digits + (right.shape[2:].numel() > LONG), levels)

    @property
    def lowest_bit(self) -> int:
        """The weight of the lowest level that is kept, as a power of two."""
        return 8 * (2 * self.digits - 1 - self.levels)
