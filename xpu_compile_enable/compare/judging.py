"""Measures each pair of sketches against the yardstick."""

from __future__ import annotations

import collections
import math
import statistics
from collections.abc import Iterable
from typing import NamedTuple

from ..records import sketches
from ..records.sketches import Key, Spread, Yardstick
from .matching import Matching, Pair
from .yardsticks import has_few_numbers, length

# How many yardsticks a distance may be. The second is for a yardstick that may be short by chance:
# that of a few numbers, or of a later step, in which one unstable direction leads all others.
# In a narrow type, rounding flips so many choices that this holds for every gradient.
_MARGIN, _WIDE_MARGIN = 4, 64
# Where flipped choices may explain a difference, it counts only from this share of its allowance.
# A few gradients or weights may hang on one choice alone, so a part of them all has to reach it.
_CERTAIN_AT, _CERTAIN_PART = 16, 0.25
# Evidence of a difference is dropped if it is this much larger than the results could have hidden.
_REFUTED_AT = 100


class Reading(NamedTuple):
    """Both figures are relative to the size of the first run's tensor."""

    pair: Pair
    error: float
    allowed: float
    may_be_a_flip: bool

    @property
    def key(self) -> Key:
        return self.pair.key

    @property
    def share(self) -> float:
        if not self.error or math.isinf(self.allowed):
            return 0.0
        return self.error / self.allowed if self.allowed else math.inf


class Judgement(NamedTuple):
    readings: list[Reading]
    differences: list[Reading]  # the earliest first
    doubtful: list[Reading]  # differences that flipped choices could explain
    refuted: list[Reading]  # inner differences that reach no result
    unmatched: list[Key]

    def of(self, what: str, step: int | None = 0) -> list[Reading]:
        readings = (each for each in self.readings if each.key.what == what)
        return [each for each in readings if step in (None, each.key.step)]

    def sensitivity(self) -> dict[str, float]:
        """For each kind of tensor, the relative change that would have shown in a typical one."""
        groups = {what: self.of(what) for what in (sketches.RETURNED, sketches.GRADIENT)}
        if not groups[sketches.GRADIENT]:
            groups[sketches.SAVED] = self.of(sketches.SAVED, None)
        found = {what: _typical_allowance(readings) for what, readings in groups.items()}
        return {what: value for what, value in found.items() if value is not None}


def judge(
    matching: Matching, of_first: Yardstick, of_second: Yardstick, *, is_narrow: bool
) -> Judgement:
    readings = [
        _read(pair, [of_first[pair.key], of_second.get(pair.second_key, Spread())], is_narrow)
        for pair in matching.pairs
    ]
    groups = collections.defaultdict(list)
    for each in readings:
        groups[each.key[:2]].append(each.share > _CERTAIN_AT)
    widespread = {
        group for group, found in groups.items() if statistics.mean(found) >= _CERTAIN_PART
    }
    differences: list[Reading] = []
    doubtful: list[Reading] = []
    for each in (each for each in readings if each.share > 1):
        stands_alone = each.key.what in (*sketches.OF_A_BATCH, sketches.SAVED)
        is_certain = each.share > _CERTAIN_AT and (stands_alone or each.key[:2] in widespread)
        (differences if is_certain or not each.may_be_a_flip else doubtful).append(each)
    judgement = Judgement(readings, differences, doubtful, [], matching.unmatched)
    if any(each.pair.is_a_result for each in judgement.differences):
        return judgement
    hidden = _REFUTED_AT * min(judgement.sensitivity().values(), default=math.inf)
    # Whatever follows from a large inner difference may be small, and is no evidence either.
    if any(each.error > hidden for each in judgement.differences):
        return judgement._replace(differences=[], refuted=judgement.differences)
    return judgement


def _read(pair: Pair, spreads: list[Spread], is_narrow: bool) -> Reading:
    first, second = pair.first, pair.second
    size = length(first.values) or length(second.values) or 1.0
    spread = max(each.size for each in spreads) / size + max(first.rounding, second.rounding)
    is_sure = pair.key.step == 0 and not has_few_numbers(first)
    is_sure &= not (is_narrow and pair.key.what == sketches.GRADIENT)
    # In a narrow type, an optimizer such as Adam turns a flipped sign into a whole step.
    may_be_a_flip = any(each.follows_a_choice for each in spreads) or (
        is_narrow and pair.key.step > 0
    )
    is_alike = (first.form, first.text, first.not_finite) == (
        second.form,
        second.text,
        second.not_finite,
    )
    error = length(first.values - second.values) / size if is_alike else math.inf
    return Reading(pair, error, spread * (_MARGIN if is_sure else _WIDE_MARGIN), may_be_a_flip)


def _typical_allowance(readings: Iterable[Reading]) -> float | None:
    used = [each for each in readings if each.pair.first.values.any() or each.pair.first.has_nan]
    allowances = [each.allowed for each in used] or [each.allowed for each in readings]
    return statistics.median_high(allowances) if allowances else None
