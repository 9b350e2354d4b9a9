"""Compares two runs by their optimizer steps alone, and lines a resumed run up with a whole one."""

from __future__ import annotations

import collections
import itertools
from collections.abc import Iterator
from typing import NamedTuple

from ..records import events
from ..records.events import Event, Site, StepState
from ..records.record import Record
from .causes import have_equal_weights, weights_digest
from .findings import Difference, Draw, Line

_NAMES = {"optimizer": "optimizer", "learning_rate": "learning-rate", "loss_scale": "loss-scale"}
_GENERATORS = ("torch_random", "device_random", "python_random", "numpy_random")


class Parting(NamedTuple):
    difference: Difference | None
    steps: int  # that agreed
    resumed_at: int = 0


def steps_of(run: Record, track: str) -> Iterator[Event]:
    return (event for event in run.events(track) if event.operator == events.WEIGHTS)


def compare_weights(runs: tuple[Record, Record], *, may_resume: bool) -> Parting:
    """The tracks that train are matched in order, as a record with operators has others too."""
    tracks = [[name for name, each in run.processes.items() if each.steps] for run in runs]
    if sorted(tracks[0]) == sorted(tracks[1]):
        tracks[1] = tracks[0]
    partings = [
        _compare_track(runs, old, new, may_resume)
        for old, new in itertools.zip_longest(*tracks, fillvalue="")
    ]
    parted = [each for each in partings if each.difference]
    if parted and not _only_shared_out_differently(runs, tracks):
        return min(parted, key=lambda each: each.resumed_at + each.steps)
    return max(partings, key=lambda each: each.steps)._replace(difference=None)


def _compare_track(runs: tuple[Record, Record], old: str, new: str, may_resume: bool) -> Parting:
    first, second = runs
    start = _line_up(runs, old, new) if may_resume else 0
    saved = itertools.islice(steps_of(first, old), max(start - 1, 0), None)
    before = next(saved, None) if start else None
    agreed = 0
    for one, other in itertools.zip_longest(saved, steps_of(second, new)):
        ended, track = (first, old) if one is None else (second, new)
        if not (one and other) and ended.ends_early(track):
            return Parting(None, agreed, start)
        if not (one and other and have_equal_weights(one, other)):
            state = _differing_state(before, one, other) if one and other else []
            draw = (
                _extra_loader(runs, start + agreed)
                if "random-state" in state and not start
                else None
            )
            renumbered = other and other._replace(step=start + agreed)
            difference = Difference(None, new or old, one, renumbered, draw=draw, state=state)
            return Parting(difference, agreed, start)
        before, agreed = one, agreed + 1
    return Parting(_difference_at_exit(runs, old, new, start + agreed), agreed, start)


def _line_up(runs: tuple[Record, Record], old: str, new: str) -> int:
    """The step of the saved run that started from the weights which this run starts from."""
    opening = next(steps_of(runs[1], new), None)
    if opening is None or not opening.state:
        return 0
    start = StepState(*opening.state).weights
    is_reached = False
    candidates = []  # weights can stand still, as in a warm-up from zero, so several steps may fit
    for event in steps_of(runs[0], old):
        is_reached |= bool(event.state) and StepState(*event.state).weights == start
        is_equal = have_equal_weights(event, opening)
        if _size(event) == _size(opening) and (is_reached or is_equal):
            has_same_state = [*event.state[1:]] == [*opening.state[1:]]
            candidates.append((is_equal, has_same_state, -event.step))
            is_reached = False
        is_reached |= weights_digest(event) == start
    if candidates:
        return -max(candidates)[-1]
    return runs[0].processes[old].steps if is_reached else 0  # it starts where the saved run ended


def _size(event: Event) -> int:
    """The number of tensors, which tells most optimizers of one program apart."""
    if event.flags & events.DIGESTED:
        return int(event.output_shapes.partition(" ")[0])
    return event.output_shapes.count(";") + 1


def _differing_state(before: Event | None, one: Event, other: Event) -> list[str]:
    if not (one.state and other.state):
        return []
    old, new = StepState(*one.state), StepState(*other.state)
    found = [name for field, name in _NAMES.items() if getattr(old, field) != getattr(new, field)]
    # A generator that the step does not draw from explains nothing.
    earlier = StepState(*before.state) if before and before.state else None
    drawn = (
        [g for g in _GENERATORS if getattr(earlier, g) != getattr(old, g)]
        if earlier
        else _GENERATORS[:2]
    )
    if any(getattr(old, generator) != getattr(new, generator) for generator in drawn):
        found.append("random-state")
    return found


def _extra_loader(runs: tuple[Record, Record], step: int) -> Draw | None:
    """A loader that drew its seed from the global generator in only one of the runs."""
    starts = [
        [clue for clue in run.clues("loader") if clue.facts["draws"] and clue.step <= step]
        for run in runs
    ]
    if len(starts[0]) == len(starts[1]):
        return None
    run = int(len(starts[1]) > len(starts[0]))
    # The lines may have moved, so the extra one is told by when its line was reached.
    histories: list[dict[tuple[Line, ...], list[int]]] = [{}, {}]
    for history, clues in zip(histories, starts):
        for clue in filter(lambda clue: clue.stack, clues):
            history.setdefault(tuple(clue.stack), []).append(clue.step)
    others = histories[1 - run]
    extra = [
        stack
        for stack, steps in histories[run].items()
        if steps != others.get(stack) and (stack in others or steps not in others.values())
    ]
    return Draw(run, Site(*extra[0][0]), "a DataLoader") if len(extra) == 1 else None


def _difference_at_exit(
    runs: tuple[Record, Record], old: str, new: str, step: int
) -> Difference | None:
    if not all(run.run.weights_only for run in runs):  # the others hold every model's weights
        return None
    one, other = (
        next((event for event in run.events(track) if event.operator == events.AT_EXIT), None)
        for run, track in zip(runs, (old, new))
    )
    if one and other and not have_equal_weights(one, other):
        return Difference(None, new, one, other._replace(step=step), state=[])
    return None


def _only_shared_out_differently(runs: tuple[Record, Record], tracks: list[list[str]]) -> bool:
    """Whether a pool's workers took the same steps between them."""
    if max(map(len, tracks)) < 2:
        return False
    if any(run.processes[name].crew is None for run, names in zip(runs, tracks) for name in names):
        return False
    one, other = (
        collections.Counter(weights_digest(step) for name in names for step in steps_of(run, name))
        for run, names in zip(runs, tracks)
    )
    return one == other
