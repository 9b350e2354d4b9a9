"""The verdict on two records: whether they differ, where it matters first, and why."""

from __future__ import annotations

from ..records import events
from ..records.events import Event, Site
from ..records.record import Record
from ..results.comparing import Mismatch, compare_results
from . import crews, sources, tracing, weights
from .alignment import align
from .causes import have_equal_weights
from .findings import Comparison, Difference
from .tracing import Reach, Root, Trace

_Runs = tuple[Record, Record]


def compare(first: Record, second: Record) -> Comparison:
    """Compare the results and every operator."""
    runs = first, second
    results = compare_results(first, second)
    mismatch = next(iter(results.differing), None)
    traces = {track: _trace(runs, track, results.differing) for track in _comparable_tracks(runs)}
    differing = _without_excused_crews(runs, {t: each for t, each in traces.items() if each.chosen})
    steps = min(first.steps, second.steps)
    parted = [_steps_until_weights_differ(runs, track) for track in differing]
    differ_after = min(filter(None, parted), default=None)
    reach = min((each.reach for each in differing.values()), default=Reach.NOTHING)
    weights_agree = (
        bool(steps) and not differ_after and reach > Reach.WEIGHTS and results.models_agree
    )
    found = Comparison(
        first=first,
        second=second,
        difference=None,
        steps=steps,
        operators=sum(each.agreed for each in traces.values()),
        weights_differ_after=differ_after,
        weights_agree=weights_agree,
        mismatch=mismatch,
        excused=results.excused,
        results_agree=weights_agree and reach > Reach.A_RESULT and not mismatch,
    )
    if mismatch and reach is Reach.NOTHING and not differ_after:
        difference = _difference_in(mismatch, "data")
        return found._replace(
            difference=difference, source=sources.explain_result(runs, difference)
        )
    if not differing:
        return found

    trace = min(differing.values(), key=_precedence)
    root, source = sources.explain(runs, trace, [*differing.values()])
    earlier = [each.difference for each in trace.roots if each.number < root.number]
    return found._replace(
        difference=root.difference,
        operators=root.difference.agreed,
        source=source,
        earlier=earlier if root in trace.roots and trace.reach < Reach.NOTHING else [],
    )


def compare_weights(first: Record, second: Record, *, against_saved: bool) -> Comparison:
    """Compare the weights after each optimizer step, and the results.

    Against a saved record, the second run may be a resumed one, or may deliver more.
    """
    runs = first, second
    difference, steps, resumed_at = weights.compare_weights(runs, may_resume=against_saved)
    results = compare_results(first, second, may_be_extended=against_saved, resumed_at=resumed_at)
    is_at_a_step = bool(difference and difference.first and difference.second)
    found = Comparison(
        first=first,
        second=second,
        difference=difference,
        steps=steps
        + bool(difference and is_at_a_step and difference.event.operator == events.WEIGHTS),
        operators=0,
        weights_differ_after=resumed_at + steps + 1 if is_at_a_step else None,
        weights_agree=not difference,
        source=difference and sources.explain_weights(runs, difference, resumed_at),
        weights_only=True,
        resumed_at=resumed_at,
        excused=results.excused,
    )
    if difference or not results.differing:
        return found
    mismatch = results.differing[0]
    difference = _difference_in(mismatch, None)
    return found._replace(
        difference=difference,
        mismatch=mismatch,
        weights_agree=results.models_agree,
        source=None if resumed_at else sources.explain_result(runs, difference),
    )


def _trace(runs: _Runs, track: str, differing: list[Mismatch]) -> Trace:
    arrays = {clue.facts["writer"] for clue in runs[1].clues("array") if clue.track == track}
    # A record that does not say who wrote an input lets nothing be followed through it.
    stop_at_first = not runs[0].scope.has_whole_program
    return tracing.trace(track, align(runs, track, differing), arrays, stop_at_first=stop_at_first)


def _difference_in(mismatch: Mismatch, cause: str | None) -> Difference:
    """A difference in a result that no operator explains."""
    result = mismatch.second
    event = Event(
        step=mismatch.first.step,
        operator=events.AT_EXIT if result.kind == events.MODELS else result.kind,
        site=Site(result.file, result.line),
        determinism="",
        cudnn_benchmark=False,
        random_state=0,
        numbers="",
        input_shapes="",
        output_shapes="",
        inputs=[],
        outputs=[],
    )
    state = None if cause else ()
    return Difference(cause, result.track or "main", event, event, result.position, state=state)


def _comparable_tracks(runs: _Runs) -> list[str]:
    first, second = runs
    if not first.scope.has_whole_program:
        return [
            *{**first.processes, **{n: s for n, s in second.processes.items() if s.crew is None}}
        ]
    tracks = {**first.processes, **second.processes}

    def may_be_missing(track: str) -> bool:
        """Whether a run may lack this track.

        A helper may not have started by the time that a run is stopped.
        """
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
    """The order in which tracks are blamed. Among equals, the one that started first is taken."""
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
