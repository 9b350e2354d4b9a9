"""How a factor is cut into bytes, and how the sums of their products become a float32.

A factor's values are scaled by a power of two and rounded to whole numbers, each of two to four
signed bytes: its *digits*. A *level* is the sum of the digits' products that have one weight. The
four highest levels are kept. With three, pretrained models' products were up to 3e-5 off.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Callable, NamedTuple

import torch
from torch import Tensor

LEVELS = 4
MOST_DIMS = 4  # of a factor's rows, and of its terms
LARGEST_PRODUCT = 2**14  # of two digits
# A longer row gets a further digit. Its small terms can add up to much, as those of a language
# model's gradient do beside the one for the right token.
LONG = 2**14
TERMS_IN_INT32 = (2**31 - 1) // (LEVELS * LARGEST_PRODUCT)


class Arrangement(NamedTuple):
    """How a tensor becomes one side of a product. So a convolution's patches need no copy."""

    # Gives a view, as [groups, *rows, *terms], of any tensor that has the factor's shape.
    view: Callable[[Tensor], Tensor]
    term_dims: int
    # The tensor's dimensions along which one scale holds. A row must lie within one scale.
    scaled_along: Sequence[int]

    def by_row(self, shift: Tensor, factor: Tensor) -> Tensor:
        """The factor's shifts as [groups, *rows]."""
        first_term: Any = ..., *[0] * self.term_dims
        return self.view(shift.expand_as(factor))[first_term]


def largest_finite(factor: Tensor, dims: Sequence[int]) -> Tensor:
    """The bits of the largest finite magnitudes, as those of a float32."""
    return factor.nan_to_num(0, 0, 0).abs_().amax([*dims], keepdim=True).float().view(torch.int32)


def shifts(largest: Tensor, digits: int) -> Tensor:
    """The power of two by which values are multiplied, from the bits of the largest of them."""
    # A value just below a power of two counts as that power, or its first digit could round to 128.
    return (8 * digits + 125) - ((largest + 2**17) >> 23).clamp_(min=32)


MATRICES = Arrangement(lambda factor: factor, 1, (2,))  # each row has a scale of its own
