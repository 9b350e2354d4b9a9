"""What `compare` keeps of a run: a few numbers for each tensor, from which a distance follows."""

from __future__ import annotations

import collections
from typing import Any, NamedTuple

# The numbers in one sketch. It is prime, so that no row length of a tensor lines up with it.
SIZE = 17

# What a sketch is of.
WEIGHT = "weight"  # a parameter that an optimizer holds
OTHER_WEIGHT = "untrained weight"  # such as an averaged model's
BUFFER = "buffer"
INPUT = "input"
OUTPUT = "output"  # of a module within a model
RETURNED = "returned"  # by a model
SAVED = "saved"
GRADIENT = "gradient"
OF_A_MODEL = (WEIGHT, OTHER_WEIGHT, BUFFER)
OF_A_BATCH = (INPUT, OUTPUT, RETURNED)
KINDS = (*OF_A_MODEL, *OF_A_BATCH, SAVED, GRADIENT)


class Key(NamedTuple):
    step: int  # the optimizer steps that were finished before it
    what: str
    name: str


class Sketch(NamedTuple):
    """It is linear in the rows of a batch, so the sketches of a batch's parts add up."""

    values: Any  # an array of SIZE floats
    form: dict[str, int]  # how many rows, or whole tensors, of each shape it holds
    bits: int  # a fingerprint of the exact values
    text: int = 0  # a checksum of what is no number, such as labels
    not_finite: int = 0  # elements, which count as zero in `values`
    has_nan: bool = False
    rounding: float = 0.0  # the relative size of one rounding in its type
    draws: int = 0  # a checksum of the random draws that came before it
    module: str = ""
    file: str = ""
    line: int = 0

    def plus(self, later: Sketch) -> Sketch:
        return self._replace(
            values=self.values + later.values,
            form=dict(collections.Counter(self.form) + collections.Counter(later.form)),
            bits=chained(self.bits, later.bits),
            text=(self.text + later.text) % 2**61,
            not_finite=self.not_finite + later.not_finite,
            has_nan=self.has_nan or later.has_nan,
            rounding=max(self.rounding, later.rounding),
            draws=later.draws,
        )


class Habits(NamedTuple):
    """How a run computed and drew, which decides how it can be compared."""

    narrow: list[str]  # the precisions below float32 in which it summed
    dropout: dict[str, int]  # the elements that it drew masks for, by the rate
    drawn_by: list[str]  # the devices that drew, and "Inductor"
    drawn_apart: list[str]  # the random operators that the common stream could not serve
    loaders: list[str]  # the workers and batch sizes of loaders whose data sets drew
    draws: int  # a checksum of all its draws
    skipped_steps: int = 0  # by a GradScaler, after an overflow


class Measurement(NamedTuple):
    """One run."""

    sketches: dict[Key, Sketch]
    steps: int
    stopped: bool  # by the limit on steps
    habits: Habits
    notes: list[str]


class Spread(NamedTuple):
    """How far rounding moves one sketch."""

    size: float = 0.0  # infinite where rounding also changes the sketch's form
    follows_a_choice: bool = False  # which rounding flips, as it does a detector's proposals


Yardstick = dict[Key, Spread]


def chained(checksum: int, number: int) -> int:
    """Extend a checksum by a number, in a way that depends on the order."""
    return (checksum * 0x1B873593_CC9E2D51 + number + 1) % (2**61 - 1)
