"""What a verdict does not cover, and what could make the program differ elsewhere."""

from __future__ import annotations

from collections.abc import Iterable

from ..records import events
from ..records.events import Clue, Summary
from ..records.record import Record
from . import suspects
from .code_flow import CodeFlow
from .findings import Comparison
from .wording import place, short

_MOST_PLACES = 5


def of_tracks(summaries: Iterable[Summary]) -> list[str]:
    return list(dict.fromkeys(note for summary in summaries for note in summary.notes))


def of_run(run: Record, comparison: Comparison | None = None) -> list[str]:
    notes = of_tracks(run.processes.values())
    if "--simulate" in run.options and not ran_on_xpu(run):
        notes.append("Nothing ran on the simulated XPU. Have the script move its model to 'xpu'.")
    if comparison and comparison.difference:
        return notes
    if run.stopped:
        notes.append("The script was stopped there. `--steps all` checks it to its end.")
    if not run.steps:
        notes.append("No optimizer step was seen, so the whole program was run.")
    if comparison:
        notes += _of_comparison(comparison)
    return notes + _of_listings(run) + _of_generators(run)


def unseen_by(saved: Record, run: Record) -> list[str]:
    """Training that a record of version 1 cannot vouch for."""
    if saved.version > 1:
        return []
    return [
        f"The process '{name}' trains, and {saved.path} has no record of it. Save it again."
        for name, summary in run.processes.items()
        if summary.steps and name not in saved.processes and ", thread" not in name
    ]


def _of_comparison(comparison: Comparison) -> list[str]:
    if comparison.weights_only:
        return [
            "Only the optimizers' parameters were compared, and not the buffers, the operators "
            "or the saved files."
        ]
    runs = comparison.first, comparison.second
    if comparison.first.version == 1:
        return [
            "The saved record is of version 1, so threads, further processes, saved files and "
            "the parameters at exit were not compared. Save it again to include them."
        ]
    return _of_saved_text(runs) + _of_dummies(comparison.second)


def _of_dummies(run: Record) -> list[str]:
    all_events = (event for track in run.processes for event in run.events(track))
    lines = [place(*event.allocation) for event in all_events if event.flags & events.ON_DUMMY]
    if not lines:
        return []
    return [
        f"At {_some(lines)}, a library ran a model on an empty tensor, as for a warm-up. That "
        "output reached neither the weights nor a saved file, and is not compared."
    ]


def _of_saved_text(runs: tuple[Record, Record]) -> list[str]:
    saves = (events.SAVED, events.SAVED_SAFETENSORS)
    old, new = (
        [event for track in run.processes for event in run.events(track) if event.operator in saves]
        for run in runs
    )
    lines = [place(*b.site[:2]) for a, b in zip(old, new) if a.state != b.state]
    if not lines:
        return []
    return [
        f"What is saved at {_some(lines)} has the same tensors in both runs, but other text or "
        "times, such as a date or a folder's name. Those are not compared."
    ]


def _of_listings(run: Record) -> list[str]:
    listings = {tuple(clue.stack): clue for clue in run.clues("listing") if not clue.inner}
    unsorted = [clue for clue in listings.values() if suspects.is_unsorted(clue)]
    if not unsorted:
        return []
    lines = {event.site[:2] for track in run.processes for event in run.events(track)}
    code = CodeFlow(file for file, _ in [*lines, *(f for clue in unsorted for f in clue.stack)])
    feeding = code.upstream_of(lines | code.lines_that_call("backward"))
    return [
        f"{place(*clue.stack[0])} lists the folder {short(clue.subject)} without sorting it. "
        "Another machine may list it in another order, so sort the names."
        for clue in unsorted
        if feeding & {*clue.stack}
    ][:_MOST_PLACES]


def _of_generators(run: Record) -> list[str]:
    clues = [clue for clue in run.clues("generator") if clue.facts["seeded_by"] == "--seed"]
    if not clues:
        return []
    return [
        f"Only --seed seeded the generator made at {_some(map(_made_at, clues))}. "
        "Without it, the program may not repeat."
    ]


def _made_at(clue: Clue) -> str:
    return f"{place(*clue.stack[0])} (by {clue.subject})"


def _some(places: Iterable[str]) -> str:
    distinct = list(dict.fromkeys(places))
    more = f" and {len(distinct) - _MOST_PLACES} more" if len(distinct) > _MOST_PLACES else ""
    return ", ".join(distinct[:_MOST_PLACES]) + more


def ran_on_xpu(run: Record) -> bool:
    return any("xpu" in each.environment.get("computed on", "") for each in run.processes.values())
