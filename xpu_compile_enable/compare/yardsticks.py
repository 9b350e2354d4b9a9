"""How far rounding moves each sketch of a run, from two runs that are shaken in opposite ways.

Where a rounding could flip a choice, such as a ReLU's, one of those two flips it.
"""

from __future__ import annotations

import math

import numpy as np

from ..records import sketches
from ..records.sketches import Key, Measurement, Sketch, Spread, Yardstick

ROUNDING = 2.0**-24  # of float32
# The relative size of the noise: many roundings of float32, or one of a narrower type.
SHAKES = {"": 32 * ROUNDING, "float16": 2.0**-11, "tf32": 2.0**-11, "bfloat16": 2.0**-8}
_JUMP = 10  # times the relative spread of every earlier module. No smooth one amplifies so much


def measure(plain: Measurement, up: Measurement, down: Measurement) -> Yardstick:
    shake = max(SHAKES[each] for each in ["", *up.habits.narrow])
    before_a_choice = _before_the_first_jump(up, down, shake)
    return {
        key: Spread(
            _spread(sketch, up.sketches.get(key), down.sketches.get(key))
            + _floor(key, plain, shake),
            follows_a_choice=before_a_choice is not None and key not in before_a_choice,
        )
        for key, sketch in plain.sketches.items()
    }


def has_few_numbers(sketch: Sketch) -> bool:
    """Whether the tensor is so small that chance decides how long its sketch is."""
    return int(np.count_nonzero(sketch.values)) < sketches.SIZE // 2


def length(values: np.ndarray) -> float:
    return float(np.linalg.norm(values))


def _before_the_first_jump(up: Measurement, down: Measurement, shake: float) -> set[Key] | None:
    """What comes before the first module whose tensors show a flipped choice. None if none does."""
    first_step = {key: sketch for key, sketch in up.sketches.items() if key.step == 0}
    before, largest = {key for key in first_step if key.what in sketches.OF_A_MODEL}, 4 * shake
    for key, sketch in first_step.items():
        if key.what in sketches.OF_A_BATCH:
            spread = _spread(sketch, sketch, down.sketches.get(key)) / (length(sketch.values) or 1)
            is_telling = not has_few_numbers(sketch) or math.isinf(spread)
            if is_telling and spread > _JUMP * largest:
                return before
            before.add(key)
            largest = max(largest, spread)
    return None


def _spread(plain: Sketch, up: Sketch | None, down: Sketch | None) -> float:
    if up is None or down is None or up.has_nan or down.has_nan or up.text != down.text:
        return math.inf
    if not (plain.form == up.form == down.form and up.not_finite == down.not_finite):
        return math.inf
    return length(up.values - down.values) / 2


def _floor(key: Key, run: Measurement, shake: float) -> float:
    """The roundings that no shaken sum stands for, such as an optimizer's."""
    values, start = run.sketches[key].values, run.sketches.get(key._replace(step=0))
    if key.what != sketches.WEIGHT or not key.step or start is None:
        return shake * length(values)
    # A weight is rounded once in each step. It is its change that is computed.
    return ROUNDING * math.sqrt(1 + key.step) * length(values) + shake * length(
        values - start.values
    )
