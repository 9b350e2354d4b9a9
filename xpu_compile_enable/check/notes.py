"""What a verdict does not cover, and what could make the program differ elsewhere."""

from __future__ import annotations

import os
from collections.abc import Iterable

from ..records import events
from ..records.events import Clue, Summary
from ..records.record import Record
from ..wording import place, short, some
from . import changes, suspects
from .findings import Comparison

_GLOBAL_NAMES = {"random": "Python's global generator", "numpy": "NumPy's global generator"}
# A step stands for the operators that --weights does not see.
_MAY_VARY = {
    "aten::convolution",
    "aten::mm",
    "aten::addmm",
    "aten::bmm",
    events.COMPILED,
    events.WEIGHTS,
}


def of_tracks(summaries: Iterable[Summary]) -> list[str]:
    return list(dict.fromkeys(note for summary in summaries for note in summary.notes))


def of_run(run: Record, comparison: Comparison | None = None) -> list[str]:
    notes = [*(comparison.notes if comparison else ()), *of_tracks(run.processes.values())]
    if "--simulate" in run.options and "xpu" not in run.devices:
        notes.append("Nothing ran on the simulated XPU. Have the script move its model to 'xpu'.")
    notes += _of_flagged_events(run, passes=bool(comparison and not comparison.difference))
    if comparison and comparison.difference:
        return notes + _of_leads(comparison)
    if run.stopped:
        notes.append("The script was stopped there. `--steps all` checks it to its end.")
    if not run.steps:
        notes.append("No optimizer step was seen, so the whole program was run.")
    if comparison:
        notes += _of_comparison(comparison) + _of_determinism(run)
    return notes + _of_listings(run) + _of_generators(run)


def unseen_by(saved: Record, run: Record) -> list[str]:
    """Training that the saved record cannot vouch for, since it holds the ranks alone."""
    if saved.scope.has_whole_program:
        return []
    return [
        f"The process '{name}' trains, and {saved.path} has no record of it. Save it again."
        for name, summary in run.processes.items()
        if summary.steps and name not in saved.processes and ", thread" not in name
    ]


def _of_comparison(comparison: Comparison) -> list[str]:
    run, notes = comparison.second, [comparison.first.scope.caveat]
    if comparison.weights_only:
        notes.append("The operators were not compared, as --weights watches only the results.")
    if excused := [each for each in comparison.excused if each.second.kind != events.MODELS]:
        lines = some(place(each.second.file, each.second.line) for each in excused)
        names = some(f"`{name or '(all)'}`" for each in excused for name in each.fields)
        kinds = "its history" if comparison.resumed_at else "a log"
        notes.append(
            f"What is saved at {lines} differs in {names}. That was taken for other text or times, "
            f"such as a date, {kinds}, a setting or a folder's name, and is not compared."
        )
    saved = {result.path for result in run.results() if result.kind != events.MODELS}
    written = (clue.subject for clue in run.clues("written") if os.path.isfile(clue.subject))
    if "" not in saved and (others := some(short(path) for path in written if path not in saved)):
        notes.append(
            f"The program also wrote {others}. Only what torch, safetensors and NumPy save is "
            "compared."
        )
    return [*filter(None, notes)]


def _of_determinism(run: Record) -> list[str]:
    if changes.is_portable(run):
        return []
    if "xpu" not in run.devices or not any(
        event.determinism == "off" and event.operator in _MAY_VARY and "xpu" in event.output_shapes
        for track in run.processes
        for event in run.events(track)
    ):
        return []
    return [
        "Determinism was off, so on XPU convolutions and matrix products may still vary in another "
        "run. Call torch.use_deterministic_algorithms(True), or add `--seed 0`."
    ]


def _of_flagged_events(run: Record, *, passes: bool) -> list[str]:
    wanted = events.IN_EVAL_MODE | events.ON_DUMMY
    flagged = [e for track in run.processes for e in run.events(track) if e.flags & wanted]
    notes = []
    if draws := some(
        f"{place(*event.site[:2])} ({event.site.module})"
        for event in flagged
        if event.flags & events.IN_EVAL_MODE
    ):
        notes.append(
            f"Random numbers are drawn in eval mode at {draws}, so one input gives varying "
            "outputs. If that is dropout, turn it off unless the module is training."
        )
    dummies = some(place(*e.allocation) for e in flagged if e.flags & events.ON_DUMMY)
    if dummies and passes:
        notes.append(
            f"At {dummies}, a library ran a model on an empty tensor, as for a warm-up. That "
            "output reached neither the weights nor a saved file, and is not compared."
        )
    return notes


def _of_leads(comparison: Comparison) -> list[str]:
    """What else differs, for a difference from outside torch that has no source."""
    assert comparison.difference is not None
    if comparison.difference.cause in ("kernel", "random-state") or comparison.resumed_at:
        return []
    if comparison.source and comparison.source.file and comparison.source.kind != "dataset":
        return []
    runs = comparison.first, comparison.second
    leads = [
        *(f"the seed of {_generator(clue)}" for clue in suspects.generators(*runs) if clue.stack),
        *(f"the order of the folder {short(clue.subject)}" for clue in suspects.listings(*runs)),
        *(f"the file {short(clue.subject)}" for clue in suspects.files(*runs)),
    ]
    if not leads:
        return []
    return [f"These differ too, but nothing shows that they reach this place: {some(leads)}."]


def _of_listings(run: Record) -> list[str]:
    return list(
        dict.fromkeys(
            f"{place(*clue.stack[0])} lists the folder {short(clue.subject)} without sorting it. "
            "Another machine may list it in another order, so sort the names."
            for clue in run.clues("kept-order")
        )
    )[:5]


def _of_generators(run: Record) -> list[str]:
    clues = [clue for clue in run.clues("generator") if not clue.facts.get("in_import")]
    notes = []
    if names := some(_generator(clue) for clue in clues if clue.facts["seeded_by"] == "nothing"):
        notes.append(f"Nothing seeded {names}. What was drawn made no difference here.")
    if names := some(map(_generator, run.clues("idle-generator"))):
        notes.append(
            f"Nothing seeded {names}. If a later step draws unseeded, as a shuffle after an epoch "
            "does, the runs will differ. Add `--seed 0` to `check` and to `run`."
        )
    if names := some(_generator(clue) for clue in clues if clue.facts["seeded_by"] == "--seed"):
        notes.append(f"Only --seed seeded {names}. Without it, the program may not repeat.")
    return notes


def _generator(clue: Clue) -> str:
    if not clue.stack:
        return _GLOBAL_NAMES.get(clue.subject, clue.subject)
    return f"the generator made at {place(*clue.stack[0])} (by {clue.subject})"
