"""Follows each difference through the operators that read it, to see which reaches the weights."""

from __future__ import annotations

import dataclasses
import enum
import zlib
from collections.abc import Iterable, Iterator

from ..records import events
from ..records.events import Event
from .alignment import Numbered, Pair
from .causes import HOLD_WEIGHTS, cause_of, differing_inputs, is_known_by_origin
from .findings import Difference, Draw

_COLLECTIVES = ("c10d::", "_c10d_functional::")
_RESULTS = (events.SAVED, events.SAVED_SAFETENSORS, events.RETURNED, events.ARGUMENTS)
_MOST_REMEMBERED = 1_000_000  # events that differ


class Reach(enum.IntEnum):
    """How far a difference gets. The further, the lower."""

    WEIGHTS = 0
    A_RESULT = 1
    PYTHON = 2  # the program took the values out of torch, as to print them
    NOTHING = 3


@dataclasses.dataclass(eq=False)
class Root:
    """A difference that no earlier one explains."""

    difference: Difference
    number: int
    collectives: int  # before it. One rank's difference reaches the others through them
    # An array may be an empty buffer, so its values count only once they change a result.
    counts: bool = False
    has_left_torch: bool = False


@dataclasses.dataclass
class Trace:
    roots: list[Root] = dataclasses.field(default_factory=list)  # those that count, in order
    chosen: Root | None = None  # the first of those that get furthest
    reach: Reach = Reach.NOTHING
    agreed: int = 0
    values: dict[int, Root] = dataclasses.field(default_factory=dict)  # the second run's differing


def trace(track: str, pairs: Iterator[Pair], to_numpy: set[int], *, stop_at_first: bool) -> Trace:
    """Follow the differences between two runs back to their roots.

    `to_numpy` are the second run's events whose results the program took as arrays.
    """
    tracer = _Tracer(track, to_numpy)
    found = tracer.found
    for pair in pairs:
        tracer.visit(pair)
        if found.reach is Reach.WEIGHTS or tracer.is_full() or (stop_at_first and found.roots):
            break
    found.roots.sort(key=lambda root: root.number)
    if found.chosen is None and found.roots:
        found.chosen = found.roots[0]
    return found


class _Tracer:
    def __init__(self, track: str, to_numpy: set[int]) -> None:
        self._to_numpy = to_numpy
        self.found = Trace()
        self._track = track
        self._count = self._collectives = 0
        self._tainted: tuple[dict[int, Root], dict[int, Root]] = {}, {}  # for each run, by event
        self._numbers: dict[tuple[int, int], Root] = {}  # that left torch, by their checksums
        self._allocations: dict[tuple[object, ...], Root] = {}
        self._arrivals: dict[tuple[int, ...], Root] = {}  # see `_from_outside`
        self._fork: tuple[object, Root] | None = None
        self._extra_draws: dict[tuple[int, ...], Draw] = {}  # the first, by its generator's seed

    def is_full(self) -> bool:
        return len(self._tainted[1]) > _MOST_REMEMBERED and bool(self.found.roots)

    def visit(self, pair: Pair) -> None:
        if pair.first and pair.second:
            root = self._visit_both(pair.first, pair.second)
        else:
            root = self._visit_one(pair)
        if root is None:
            return
        for tainted, numbered in zip(self._tainted, (pair.first, pair.second)):
            if numbered:
                tainted[numbered[0]] = root

    def _visit_both(self, one: Numbered, other: Numbered) -> Root | None:
        first, second = one[1], other[1]
        self._collectives += second.operator.startswith(_COLLECTIVES)
        cause = cause_of(one, other)
        if second.random_state and first.random_state == second.random_state:
            self._extra_draws.pop(tuple(second.state), None)  # this generator is in step again
        if cause is None:
            self.found.agreed += 1
            if not self._tainted[0] and not self._tainted[1]:
                return None
            # What a move does to unwritten memory is not compared, so it may pass a difference on.
            moved = first.outputs != second.outputs and second.operator not in HOLD_WEIGHTS
            kept = [[*e.keeps, *(e.writers if moved else ())] for e in (first, second)]
            return self._earliest(*kept)

        root = self._inherited(one, other)
        if root is None:
            is_unwritten = cause == "data" and self._only_unwritten_differs(one, other)
            shifted = cause == "random-state" and [*first.state] == [*second.state]
            root = self._new_root(
                Difference(cause, self._track, first, second, other[0]),
                is_unwritten=is_unwritten,
                draw=self._extra_draws.get(tuple(second.state)) if shifted else None,
            )
            for arrival in _from_outside(one, other):
                root = self._arrivals.setdefault(arrival, root)
            if is_unwritten:  # every read of one allocation has the same cause
                root = self._allocations.setdefault(tuple(second.allocation), root)
        if second.operator != events.SHARED_ARRAY or cause != "data":
            is_a_number = bool(second.outputs and not second.output_shapes)
            leaves = is_a_number or second.operator == events.LISTED or other[0] in self._to_numpy
            self._show(root, second, leaves_torch=leaves)
        if first.outputs and second.outputs and not second.output_shapes:
            self._numbers[first.outputs[-1], second.outputs[-1]] = root
        for value in {*second.outputs} - {*first.outputs}:
            self.found.values.setdefault(value, root)
        return root

    def _visit_one(self, pair: Pair) -> Root:
        run = 0 if pair.first else 1
        _, event = pair.first or pair.second  # type: ignore[misc]
        root = self._earliest(*((event.writers, ()) if run == 0 else ((), event.writers)))
        if root is None or not root.counts:
            root = self._root_of_fork(pair)
        if event.random_state:
            position = pair.fork[1][0] if pair.fork and pair.fork[1] else -1
            self._extra_draws.setdefault(
                tuple(event.state), Draw(run, event.site, event.operator, position)
            )
        self._show(root, event)
        return root

    def _root_of_fork(self, pair: Pair) -> Root:
        if self._fork is None or self._fork[0] is not pair.fork:
            one, other = pair.fork or (None, None)
            position = other[0] if other else -1
            first, second = (each[1] if each else None for each in (one, other))
            root = self._new_root(Difference("control-flow", self._track, first, second, position))
            self._fork = pair.fork, root
        return self._fork[1]

    def _inherited(self, one: Numbered, other: Numbered) -> Root | None:
        first, second = one[1], other[1]
        if second.operator in (*HOLD_WEIGHTS, *_RESULTS):
            pairs = ((first, set(second.outputs)), (second, set(first.outputs)))
            return self._earliest(
                *([w for w, x in zip(e.writers, e.outputs) if x not in seen] for e, seen in pairs)
            )
        differing = differing_inputs(one, other)
        places = [
            place
            for place, identity in enumerate(second.inputs[: len(second.writers)])
            if place in differing
            or identity == events.UNWRITTEN
            or is_known_by_origin(second, place)
        ]
        read = [
            [*e.keeps, *(e.writers[p] for p in places if p < len(e.writers))]
            for e in (first, second)
        ]
        root = self._earliest(*read)
        # Views that only one run took, as a validation does of its data, changed no index.
        picks_another_part = not second.outputs and first.numbers != second.numbers
        if root and picks_another_part and root.difference.cause == "control-flow":
            root = None
        return root or self._through_a_number(first, second)

    def _through_a_number(self, first: Event, second: Event) -> Root | None:
        """The root of a number that `item()` gave, if that came back as an argument or a seed."""
        numbers = ([*event.numbers.split(", "), *event.state[:1]] for event in (first, second))
        for old, new in zip(*numbers):
            checksums = zlib.crc32(f"[{old}]".encode()), zlib.crc32(f"[{new}]".encode())
            if old != new and checksums in self._numbers:
                return self._numbers[checksums]
        return None

    def _only_unwritten_differs(self, one: Numbered, other: Numbered) -> bool:
        first, second = one[1], other[1]
        if second.operator in _RESULTS:
            return bool(second.allocation and first.allocation)
        in_both = second.allocation and (first.allocation or not first.writers)
        return (
            bool(in_both) and first.numbers == second.numbers and not differing_inputs(one, other)
        )

    def _earliest(self, of_first: Iterable[int], of_second: Iterable[int]) -> Root | None:
        roots = [
            tainted[writer]
            for tainted, writers in zip(self._tainted, (of_first, of_second))
            for writer in writers
            if writer in tainted
        ]
        return min(roots, key=lambda root: root.number, default=None)

    def _new_root(self, difference: Difference, **more: object) -> Root:
        self._count += 1
        difference = difference._replace(agreed=self.found.agreed, **more)  # type: ignore[arg-type]
        return Root(difference, self._count, self._collectives)

    def _show(self, root: Root, event: Event, *, leaves_torch: bool = False) -> None:
        """Note that the root has changed this event's result."""
        reach = Reach.PYTHON if leaves_torch else Reach.NOTHING
        if event.operator in HOLD_WEIGHTS:
            reach = Reach.WEIGHTS
        elif event.operator in _RESULTS:
            reach = Reach.A_RESULT
        is_dummy = root.difference.is_unwritten and root.difference.event.flags & events.ON_DUMMY
        if is_dummy and reach >= Reach.PYTHON:
            return
        if not root.counts:
            root.counts = True
            self.found.roots.append(root)
        root.has_left_torch |= leaves_torch
        if reach < self.found.reach:
            self.found.chosen, self.found.reach = root, reach


def _from_outside(one: Numbered, other: Numbered) -> list[tuple[int, ...]]:
    """The differing inputs that no operator wrote: each as its batch, or as its two values."""
    first, second = one[1], other[1]
    places = [place for place in differing_inputs(one, other) if place < len(second.writers)]
    return [
        (first.inputs[place], second.inputs[place]) if writer == events.NO_WRITER else (writer,)
        for place in places
        if (writer := second.writers[place]) <= events.NO_WRITER
    ]
