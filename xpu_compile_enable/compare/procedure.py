"""Decides which variants of two subjects to run, and what they show together."""

from __future__ import annotations

from typing import Literal, NamedTuple

from ..records import sketches
from ..records.sketches import Habits, Measurement
from . import judging, matching
from .judging import Judgement, Reading
from .subjects import Subject, Unavailable, Variant

# Rounding is no verdict unless changes of these relative sizes would have shown.
_MUST_SHOW = 0.01  # in some kind of result
_MUST_SHOW_IN_EVERY_KIND = 1.0


class Comparison(NamedTuple):
    verdict: Literal["identical", "rounding", "different"] | None
    runs: tuple[Measurement, Measurement]  # as they are
    variant: Variant = Variant()  # of the judgement
    judgement: Judgement | None = None  # the one that decided
    as_they_are: Judgement | None = None  # where that one was made in float32
    problem: str = ""  # why there is no verdict

    @property
    def first(self) -> Reading | None:
        return (
            self.judgement.differences[0]
            if self.judgement and self.verdict == "different"
            else None
        )


def compare(first: Subject, second: Subject) -> Comparison:
    runs = first.measurement(Variant()), second.measurement(Variant())
    found = matching.match(*runs)
    if found.is_identical() and runs[0].steps == runs[1].steps:
        return Comparison("identical", runs)
    if not any(pair.is_a_result for pair in found.pairs):
        return Comparison(None, runs, problem=_NOTHING_MATCHED)

    one, other = (run.habits for run in runs)
    variant = Variant()
    if one.dropout and one.dropout == other.dropout and one.draws != other.draws:
        variant = Variant(with_dropout=False)  # the same masks, cut up otherwise
    try:
        return _in_both_precisions(first, second, Comparison(None, runs, variant))
    except Unavailable as error:
        reason = f"{_UNALIGNED} They could not be compared without dropout, since {error}"
        return Comparison(None, runs, problem=str(error) if variant.with_dropout else reason)


def _in_both_precisions(first: Subject, second: Subject, blank: Comparison) -> Comparison:
    """Float32 gives the sharp verdict. A fault of autocast shows only as the programs are."""
    if not any(run.habits.narrow for run in blank.runs):
        return _decide(first, second, blank)
    variant = blank.variant._replace(in_float32=True)
    try:
        sharp = _decide(first, second, blank._replace(variant=variant))
    except Unavailable as error:
        blunt = _decide(first, second, blank)
        cause = f" There is no sharper verdict in float32, since {error}"
        return blunt._replace(problem=blunt.problem and blunt.problem + cause)
    if sharp.verdict == "different":
        return sharp
    blunt = _decide(first, second, blank)
    if blunt.judgement and blunt.judgement.differences:
        return blunt
    return sharp._replace(as_they_are=blunt.judgement)


def _decide(first: Subject, second: Subject, blank: Comparison) -> Comparison:
    one, other = first.measurement(blank.variant), second.measurement(blank.variant)
    is_narrower = bool({*other.habits.narrow} - {*one.habits.narrow})
    yardsticks = (
        first.yardstick(blank.variant),
        second.yardstick(blank.variant) if is_narrower else {},
    )
    is_narrow = bool(one.habits.narrow or other.habits.narrow)
    judgement = judging.judge(matching.match(one, other), *yardsticks, is_narrow=is_narrow)
    blank = blank._replace(judgement=judgement)
    if judgement.differences:
        problem = _why_not_lined_up(judgement.differences[0], one.habits, other.habits)
        return blank._replace(verdict=None if problem else "different", problem=problem)
    problem = _why_not_rounding(judgement, one, other)
    return blank._replace(verdict=None if problem else "rounding", problem=problem)


def _why_not_lined_up(difference: Reading, one: Habits, other: Habits) -> str:
    """A sentence, if the difference may come from draws or batches that are not lined up."""
    if difference.key.step == 0 and difference.key.what in sketches.OF_A_MODEL:
        return ""
    if one.skipped_steps != other.skipped_steps:
        return (
            f"GradScaler skips {one.skipped_steps} of one run's steps and {other.skipped_steps} of "
            "the other's, so they learn from other batches. Give it a smaller `init_scale`."
        )
    if apart := sorted({*one.drawn_apart, *other.drawn_apart}):
        return f"the runs differ, but {', '.join(apart)} draws random numbers of its own. {_OFF}"
    if difference.key.what == sketches.INPUT and one.loaders != other.loaders:
        return (
            "the runs get other data, but their data sets draw random numbers, and those follow a "
            "loader's workers and batch size. Give both no workers, or turn the augmentations off."
        )
    has_drawn_otherwise = difference.pair.first.draws != difference.pair.second.draws
    is_the_same_dropout = one.dropout.keys() == other.dropout.keys()
    return f"{_UNALIGNED} {_OFF}" if has_drawn_otherwise and is_the_same_dropout else ""


def _why_not_rounding(judgement: Judgement, one: Measurement, other: Measurement) -> str:
    if judgement.doubtful:
        return (
            f"the runs first part at {judgement.doubtful[0].key.name}, but rounding flips choices "
            "before that, such as a detector's proposals, and those could explain it. All that "
            "comes earlier agrees."
        )
    if one.steps != other.steps:
        return (
            f"the runs agree as far as both go, but one ends after {one.steps} optimizer steps, "
            f"and the other after {other.steps}. Give the smaller number as `--steps`."
        )
    essential = [sketches.GRADIENT, sketches.WEIGHT]
    if not (one.steps or judgement.of(sketches.SAVED)):
        essential.append(sketches.RETURNED)
    if lost := [key for key in judgement.unmatched if key.what in essential]:
        return f"the runs agree where they can be matched, but {lost[0].name} has no counterpart."
    sensitivity = judgement.sensitivity().values()
    if not sensitivity:
        return _NOTHING_MATCHED
    if any(each.pair.first.has_nan for each in judgement.of(sketches.GRADIENT)):
        return "the first step's gradients hold NaN. `audit` says where that is born."
    if min(sensitivity) > _MUST_SHOW or max(sensitivity) > _MUST_SHOW_IN_EVERY_KIND:
        return (
            "no difference shows, but rounding alone moves this program's results so far that it "
            "could hide a real fault. Start from trained weights or take a larger batch, and see "
            "with `check --seed 0` whether the program repeats at all."
        )
    return ""


_NOTHING_MATCHED = (
    "no result of the two runs could be matched. Each has to take an optimizer step, save its "
    "results, or call a model whose outputs have the same shapes."
)
_UNALIGNED = (
    "the runs draw their random numbers in other sizes or in another order, so no stream can line "
    "them up, and their difference says nothing about your change."
)
_OFF = "Turn dropout and random sampling off in both, and compare again."
