"""Whether two calls of one operator differ, and which of the four causes explains it."""

from __future__ import annotations

from ..records import events
from ..records.events import Event
from .alignment import Numbered

HOLD_WEIGHTS = (events.WEIGHTS, events.AT_EXIT)


def cause_of(one: Numbered, other: Numbered) -> str | None:
    """Why the two calls differ, or None if they do not.

    Inputs and random states only explain a difference: alone, they may have changed nothing.
    """
    (_, first), (_, second) = one, other
    if first.operator in HOLD_WEIGHTS:
        return None if have_equal_weights(first, second) else "data"
    same_shapes = first.output_shapes == second.output_shapes
    if first.numbers != second.numbers:
        return "data" if same_shapes else "control-flow"
    # If one stands for a few rows and the other for all, a later reader shows any difference.
    are_unlike = (first.flags ^ second.flags) & events.SCATTERS
    if same_shapes and (first.outputs == second.outputs or are_unlike):
        return None
    if first.random_state != second.random_state:
        return "random-state"
    if differing_inputs(one, other):
        return "data"
    if second.allocation or first.allocation:
        return None if second.flags & events.ONLY_MOVES else "data"
    return "kernel"


def differing_inputs(one: Numbered, other: Numbered) -> list[int]:
    """The places of the inputs that are known to differ."""
    (at, first), (to, second) = one, other
    is_picked_from = not first.writers and second.flags & events.GATHERS  # `first` read it all
    return [
        place
        for place, (old, new) in enumerate(zip(first.inputs, second.inputs))
        if (old != new or (is_picked_from and place == 0))
        and not {old, new} & {events.OVERWRITTEN, events.UNWRITTEN}
        # An origin holds its writer's index, which extra events in one run have shifted.
        and (at == to or not is_known_by_origin(second, place))
    ]


def is_known_by_origin(event: Event, place: int) -> bool:
    """Whether its entry in `inputs` says where the tensor came from, and not what it holds."""
    shapes = event.input_shapes.split("; ")
    return (
        place < min(len(event.writers), len(shapes))
        and event.writers[place] > events.NO_WRITER
        and not shapes[place].endswith(" on cpu")
    )


def have_equal_weights(first: Event, second: Event) -> bool:
    if first.operator == events.AT_EXIT and not (first.flags | second.flags) & events.DIGESTED:
        return set(first.outputs) == set(second.outputs)  # a compiler may keep copies
    if not first.state and first.operator == events.WEIGHTS and not second.flags & events.DIGESTED:
        # A record with no state of its steps has zeros where nobody wrote.
        pairs = zip(first.outputs, second.outputs)
        same_shapes = first.output_shapes == second.output_shapes
        return same_shapes and all(new in (old, events.UNWRITTEN) for old, new in pairs)
    return weights_digest(first) == weights_digest(second)


def weights_digest(event: Event) -> int:
    if event.flags & events.DIGESTED:
        return event.outputs[0]
    return events.digest(event.outputs)
