"""Pairs the sketches of two runs, in the order in which the first run came to them."""

from __future__ import annotations

import collections
from typing import NamedTuple

from ..records import sketches
from ..records.sketches import OF_A_BATCH, OF_A_MODEL, Key, Measurement, Sketch


class Pair(NamedTuple):
    key: Key
    second_key: Key
    first: Sketch
    second: Sketch
    # Whether the program delivers it. Any other, such as an inner module's output, is evidence.
    is_a_result: bool


class Matching(NamedTuple):
    pairs: list[Pair]
    unmatched: list[Key]  # the results of either run that have no counterpart

    def is_identical(self) -> bool:
        results = [pair for pair in self.pairs if pair.is_a_result]
        same = (a.bits == b.bits and a.form == b.form for _, _, a, b, _ in results)
        return bool(results) and not self.unmatched and all(same)


def match(first: Measurement, second: Measurement) -> Matching:
    """By name, or else by place, since a change may rename modules or files."""
    one, other = _comparable(first, second), _comparable(second, first)
    partners = {key: key for key in one if key in other}
    left, right = _by_group(one, partners), _by_group(other, partners)
    for group, keys in left.items():
        if [one[key].form for key in keys] == [other[key].form for key in right[group]]:
            partners.update(zip(keys, right[group]))
    # Batches that are padded or split otherwise have no counterpart. That is no difference.
    partners = {
        key: partner
        for key, partner in partners.items()
        if key.what not in OF_A_BATCH or one[key].form == other[partner].form
    }

    trains = bool(first.steps or second.steps)

    def is_a_result(key: Key) -> bool:
        if key.what == sketches.RETURNED:
            return key.step > 0 or not trains
        return key.step > 0 if key.what in OF_A_MODEL else key.what not in OF_A_BATCH

    keys = sorted(filter(partners.__contains__, one), key=_moment)
    pairs = [Pair(k, partners[k], one[k], other[partners[k]], is_a_result(k)) for k in keys]
    taken = set(partners.values())
    lonely = [*(key for key in one if key not in partners), *(k for k in other if k not in taken)]
    return Matching(pairs, [key for key in dict.fromkeys(lonely) if is_a_result(key)])


def _comparable(run: Measurement, other: Measurement) -> dict[Key, Sketch]:
    """If one run ends sooner, what it does at its end has no counterpart in the other."""
    if run.steps == other.steps:
        return run.sketches
    last = min(run.steps, other.steps), sketches.WEIGHT
    return {
        key: each for key, each in run.sketches.items() if key.step < last[0] or key[:2] == last
    }


def _by_group(found: dict[Key, Sketch], taken: dict[Key, Key]) -> dict[tuple[int, str], list[Key]]:
    groups = collections.defaultdict(list)
    for key in found:
        if key not in taken:
            groups[key.step, key.what].append(key)
    return groups


def _moment(key: Key) -> tuple[int, int]:
    """Within a step, the weights come first and the gradients last."""
    return key.step, -1 if key.what in OF_A_MODEL else int(key.what == sketches.GRADIENT)
