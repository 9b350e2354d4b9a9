"""The verdict on two records: whether they differ, where it matters first, and why."""

from __future__ import annotations

from ..records import events
from ..records.record import Record
from . import crews, sources, tracing, weights
from .alignment import align
from .causes import have_equal_weights
from .findings import Comparison, Difference
from .tracing import Reach, Root, Trace

_Runs = tuple[Record, Record]


def compare(first: Record, second: Record) -> Comparison:
    """Compare every operator."""
    runs = first, second
    traces = {
        # Version 1 does not say who wrote an input, so nothing can be followed through it.
        track: tracing.trace(track, align(runs, track), stop_at_first=first.version == 1)
        for track in _comparable_tracks(runs)
    }
    operators = sum(each.agreed for each in traces.values())
    differing = _without_excused_crews(runs, {t: each for t, each in traces.items() if each.chosen})
    steps = min(first.steps, second.steps)
    if not differing:
        return Comparison(first, second, None, steps, operators, None, weights_agree=bool(steps))

    trace = min(differing.values(), key=_precedence)
    root, source = sources.explain(runs, trace, [*differing.values()])
    parted = [_steps_until_weights_differ(runs, track) for track in differing]
    differ_after = min(filter(None, parted), default=None)
    weights_agree = (
        bool(steps)
        and not differ_after
        and all(t.reach > Reach.WEIGHTS for t in differing.values())
    )
    earlier = [each.difference for each in trace.roots if each.number < root.number]
    return Comparison(
        first,
        second,
        root.difference,
        steps,
        root.difference.agreed,
        differ_after,
        weights_agree,
        source,
        earlier if root in trace.roots and trace.reach < Reach.NOTHING else [],
    )


def compare_weights(first: Record, second: Record, *, may_resume: bool) -> Comparison:
    """Compare the weights after each optimizer step."""
    difference, steps, resumed_at = weights.compare_weights((first, second), may_resume=may_resume)
    is_at_a_step = difference and difference.first and difference.second
    return Comparison(
        first,
        second,
        difference,
        steps + bool(is_at_a_step and difference.event.operator == events.WEIGHTS),  # type: ignore[union-attr]
        0,
        resumed_at + steps + 1 if is_at_a_step else None,
        weights_agree=not difference,
        source=difference and sources.explain_weights((first, second), difference, resumed_at),
        weights_only=True,
        resumed_at=resumed_at,
    )


def _comparable_tracks(runs: _Runs) -> list[str]:
    first, second = runs
    if first.version == 1:  # it has no threads, and no processes but the ranks
        return [
            *{**first.processes, **{n: s for n, s in second.processes.items() if s.crew is None}}
        ]
    tracks = {**first.processes, **second.processes}

    def may_be_missing(track: str) -> bool:
        """A helper may not have started by the time that a run is stopped."""
        is_helper = tracks[track].crew is not None and not tracks[track].steps
        return is_helper and any(run.stopped and track not in run.processes for run in runs)

    return [track for track in tracks if not may_be_missing(track)]


def _without_excused_crews(runs: _Runs, differing: dict[str, Trace]) -> dict[str, Trace]:
    summaries = {**runs[0].processes, **runs[1].processes}
    for crew in {summaries[track].crew for track in differing}:
        if crew is None or all(len(crews.members(run, crew)) < 2 for run in runs):
            continue
        traces = {t: differing.pop(t) for t in [*differing] if summaries[t].crew == crew}
        if difference := crews.difference_in(runs, crew):
            # Worker by worker, the comparison is sharper, if it is of the same task.
            # Workers that do the same work have each other's results, so then one extra is enough.
            enough = 1 if difference.cause == "control-flow" else 2
            sound = {
                track: trace
                for track, trace in traces.items()
                if trace.chosen
                and crews.extra_results(runs, crew, trace.chosen.difference) >= enough
            }
            differing.update(sound or {difference.process: _trace_of(difference)})
    return differing


def _trace_of(difference: Difference) -> Trace:
    root = Root(difference, 0, 0, counts=True)
    return Trace([root], root)


def _precedence(trace: Trace) -> tuple[int, int, bool, bool]:
    """Among equals, the track that started first is taken."""
    assert trace.chosen is not None
    difference = trace.chosen.difference
    may_be_inherited = difference.event.operator == events.AT_EXIT  # from the parent, by a fork
    return trace.reach, trace.chosen.collectives, may_be_inherited, difference.cause == "data"


def _steps_until_weights_differ(runs: _Runs, track: str) -> int | None:
    steps = (weights.steps_of(run, track) for run in runs)
    for one, other in zip(*steps):
        if not have_equal_weights(one, other):
            return one.step + 1
    one_count, other_count = (
        run.processes[track].steps if track in run.processes else 0 for run in runs
    )
    shorter = runs[other_count < one_count]
    if one_count != other_count and not shorter.ends_early(track):
        return min(one_count, other_count) + 1
    return None
