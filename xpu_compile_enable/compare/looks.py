"""Says what a real difference looks like, where that is plain."""

from __future__ import annotations

import math
import statistics

import numpy as np

from ..records import sketches
from ..records.sketches import Key, Measurement
from .judging import Judgement, Reading
from .procedure import Comparison

_MOST = 0.9  # of the tensors have to fit one factor


def of(comparison: Comparison) -> str:
    """A sentence, or "" if the difference looks like nothing in particular."""
    first, judgement = comparison.first, comparison.judgement
    assert first and judgement
    one, other = first.pair.first, first.pair.second
    rates = [sorted(run.habits.dropout) for run in comparison.runs]
    if one.form != other.form:
        return f"It has another size: {_size(one.form)}, and then {_size(other.form)}."
    if one.not_finite != other.not_finite:
        return (
            f"It has {one.not_finite:,} values that are not finite, and then {other.not_finite:,}."
        )
    if first.key.step == 0 and first.key.what in sketches.OF_A_MODEL:
        return "The runs start from other initial weights."
    if rates[0] != rates[1]:
        shown = (", ".join(each) or "none" for each in rates)
        return "The runs have other dropout: {}, and then {}.".format(*shown)
    if first.key.what == sketches.INPUT:
        if _precedes_every_output(first.key, comparison.runs[0]):
            return "The runs get other data."
        return "No earlier output differs, so the cause is in the code that leads to this call."
    if first.key.what == sketches.GRADIENT:
        return _of_gradients(judgement, first.key.step)
    if first.key.what == sketches.WEIGHT:
        return _of_updates(judgement, first.key.step)
    return ""


def _precedes_every_output(key: Key, run: Measurement) -> bool:
    outputs = (each for each in run.sketches if each.what in (sketches.OUTPUT, sketches.RETURNED))
    landmarks = key, next(outputs, None)
    return next((each for each in run.sketches if each in landmarks), None) == key


def _of_gradients(judgement: Judgement, step: int) -> str:
    readings = judgement.of(sketches.GRADIENT, step)
    if factor := _factor([(each, 0.0) for each in readings]):
        return f"The gradients are scaled by {factor:.4g}."
    if step == 0 and judgement.of(sketches.RETURNED):
        return "The model's outputs agree, so the cause is in the loss or in the backward pass."
    return ""


def _of_updates(judgement: Judgement, step: int) -> str:
    starts = {each.key.name: each.pair.first.values for each in judgement.of(sketches.WEIGHT)}
    readings = [each for each in judgement.of(sketches.WEIGHT, step) if each.key.name in starts]
    if factor := _factor([(each, starts[each.key.name]) for each in readings]):
        return f"The updates are scaled by {factor:.4g}, as by another learning rate."
    return "The gradients before it agree, so the cause is in the optimizer or in its schedule."


def _factor(readings: list[tuple[Reading, np.ndarray | float]]) -> float | None:
    """The one factor that takes the first run's tensors to the second's, each from its origin."""
    pairs = [(r.pair.first.values - zero, r.pair.second.values - zero, r) for r, zero in readings]
    pairs = [each for each in pairs if each[0].any() and math.isfinite(each[2].allowed)]
    if not pairs:
        return None
    factor = statistics.median(float(a @ b / (a @ a)) for a, b, _ in pairs)
    fitting = sum(
        np.linalg.norm(b - factor * a)
        <= reading.allowed * np.linalg.norm(reading.pair.first.values) * max(abs(factor), 1)
        for a, b, reading in pairs
    )
    return factor if fitting >= _MOST * len(pairs) and f"{factor:.4g}" != "1" else None


def _size(form: dict[str, int]) -> str:
    return f"{form['elements']:,} elements" if "elements" in form else " and ".join(form) or "none"
