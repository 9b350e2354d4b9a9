"""What is compared: something that can be run in several variants, or a baseline of it."""

from __future__ import annotations

from typing import Callable, NamedTuple

from ..records.baseline import Baseline
from ..records.sketches import Measurement, Yardstick
from . import matching, yardsticks


class Variant(NamedTuple):
    in_float32: bool = False  # with autocast, TF32 and half precision turned off
    with_dropout: bool = True
    shake: int = 0  # 1 and -1 shake the sums in opposite ways. Such a run is not compiled

    @property
    def precision(self) -> str:
        return "float32" if self.in_float32 else "as it is"


class Unavailable(Exception):
    """A variant could not be run, or was not saved. The message says why."""


class Subject:
    """Runs each variant when it is first needed."""

    def __init__(self, run: Callable[[Variant], Measurement]) -> None:
        self._run = run
        self._measurements: dict[Variant, Measurement] = {}
        self._yardsticks: dict[Variant, Yardstick] = {}

    @classmethod
    def saved(cls, baseline: Baseline) -> Subject:
        def refuse(variant: Variant) -> Measurement:
            wanted = "in float32" if variant.with_dropout else "without dropout"
            raise Unavailable(f"the baseline holds no run {wanted}")

        subject = cls(refuse)
        for variant in (Variant(), Variant(in_float32=True)):
            if found := baseline.runs.get(variant.precision):
                subject._measurements[variant], subject._yardsticks[variant] = found
        return subject

    def measurement(self, variant: Variant) -> Measurement:
        variant = self._simplest(variant)
        if variant not in self._measurements:
            self._measurements[variant] = self._run(variant)
        return self._measurements[variant]

    def yardstick(self, variant: Variant) -> Yardstick:
        variant = self._simplest(variant)
        if variant not in self._yardsticks:
            shaken = (self._run(variant._replace(shake=shake)) for shake in (1, -1))
            self._yardsticks[variant] = yardsticks.measure(self.measurement(variant), *shaken)
        return self._yardsticks[variant]

    def as_baseline(self) -> tuple[dict[str, tuple[Measurement, Yardstick]], list[str]]:
        """The runs of a baseline, and a note if there is none in float32."""
        own = self.measurement(Variant())
        if not matching.match(own, own).is_identical():
            raise Unavailable("it took no optimizer step, delivered nothing and called no model.")
        runs = {Variant().precision: (own, self.yardstick(Variant()))}
        sharp = self._simplest(Variant(in_float32=True))
        try:
            return {**runs, sharp.precision: (self.measurement(sharp), self.yardstick(sharp))}, []
        except Unavailable as error:
            return runs, [f"The baseline can give no sharp verdict, since {error}"]

    def _simplest(self, variant: Variant) -> Variant:
        """A program that computes in float32 anyway needs no further run for that."""
        if variant.in_float32 and not self.measurement(Variant()).habits.narrow:
            return variant._replace(in_float32=False)
        return variant
