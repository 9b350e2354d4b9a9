"""The left factor as a view in which each place has all the pixels that its taps meet."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from torch import Tensor

from .rules import Sliding


class Patches(NamedTuple):
    sliding: Sliding
    places: Sequence[int]
    taps: Sequence[int]

    @classmethod
    def of(cls, sliding: Sliding, right: Tensor, result: Tensor) -> Patches:
        return cls(sliding, result.shape[3:], right.shape[3:])

    def padded(self, left: Tensor) -> Tensor:
        """With zeros where a tap falls outside. The dimensions keep their order in memory."""
        reach = self.sliding.reach(self.places, self.taps)
        by_axis = zip(left.shape[3:], self.sliding.padding, reach)
        shape = *left.shape[:3], *[max(pad, 0) + max(side, n - pad) for side, pad, n in by_axis]
        if shape == left.shape:
            return left
        order = sorted(range(left.dim()), key=left.stride, reverse=True)
        zeros = left.new_zeros([shape[dim] for dim in order]).movedim([*range(left.dim())], order)
        self.inside(zeros, left.shape[3:]).copy_(left)
        return zeros

    def inside(self, padded: Tensor, sides: Sequence[int]) -> Tensor:
        for dim, (pad, side) in enumerate(zip(self.sliding.padding, sides), 3):
            padded = padded.narrow(dim, max(pad, 0), side)
        return padded

    def view(self, padded: Tensor) -> Tensor:
        """[g, a, *places, k, *taps], of any tensor that has the padded factor's shape."""
        if not self.places:
            return padded
        group, row, term, *pitches = padded.stride()
        between = [pitch * step for pitch, step in zip(pitches, self.sliding.steps)]
        within = [pitch * gap for pitch, gap in zip(pitches, self.sliding.gaps)]
        met: Any = ..., *[slice(max(-pad, 0), None) for pad in self.sliding.padding]
        return padded[met].as_strided(
            (*padded.shape[:2], *self.places, padded.shape[2], *self.taps),
            (group, row, *between, term, *within),
        )
