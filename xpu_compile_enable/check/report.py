"""A verdict in words."""

from __future__ import annotations

import os
from collections.abc import Iterable

from ..records import events
from ..records.events import Event, Obstacle, Summary
from ..records.record import Record
from ..wording import clipped, code_at, count, filled, place, short, some, table
from . import changes, notes
from .advice import advice
from .causes import differing_inputs
from .findings import Comparison, Difference, Source
from .wording import Wording

_Rows = list[tuple[str, str]]

_MEANINGS = {
    "kernel": "the same inputs gave different outputs",
    "random-state": "a random operator started from another state",
    "data": "a tensor or a number from outside torch differs",
    "control-flow": "another operator ran, or the shapes differ",
}
_OBSTACLES = {
    events.NOT_PORTABLE: "Operators that have no portable form. Here they ran as stock",
    "missing-operator": "Operators that XPU lacks in this torch",
    "float64": "float64 on the device, which Arc A-series GPUs refuse",
    "large-allocation": "Single allocations of 4 GiB or more, which Arc A-series GPUs refuse",
    "cuda-leftover": "Leftovers of CUDA, which do nothing on XPU. Under such an autocast, the "
    "program trains\nin float32. Write `xpu` for `cuda`",
}


def text(comparison: Comparison, wording: Wording) -> str:
    paragraphs = [_headline(comparison, wording)]
    if difference := comparison.difference:
        if not changes.on_purpose(comparison):
            rows = _source_rows(comparison.source, wording) + _rows(comparison, difference, wording)
            paragraphs.append(table([row for row in rows if row[1]]))
        paragraphs.append(filled(f"What to do: {advice(comparison, wording)}"))
        if comparison.earlier:
            paragraphs.append(filled(_earlier(comparison)))
    if changed := changes.between(comparison.first, comparison.second):
        rows = [
            (name, f"{wording.first}: {_value(old)}; {wording.second}: {_value(new)}")
            for name, (old, new) in changed.items()
        ]
        may_explain = comparison.difference and changes.can_change_bits(comparison)
        warning = ", which alone can change the bits" if may_explain else ""
        paragraphs += [f"They were not made alike{warning}:", table(rows)]
    return "\n\n".join([*paragraphs, *_remarks(comparison.second, comparison)])


def saved_text(run: Record, path: os.PathLike[str]) -> str:
    extent = count(run.steps, "optimizer step")
    if not run.run.weights_only:
        extent = f"{count(run.operators, 'operator')}, {extent}"
    option = "--weights --against" if run.run.weights_only else "--against"
    headline = f"Saved one run to {path}: {extent}. Compare a later one with {option}."
    return "\n\n".join([headline, *_remarks(run, None)])


def obstacles_text(summaries: Iterable[Summary]) -> str:
    found = obstacles(summaries)
    sections = []
    for kind, title in _OBSTACLES.items():
        if rows := [(place(o.file, o.line), o.operator) for o in found if o.kind == kind]:
            sections.append(f"{title}:\n{table(rows)}")
    return "\n\n".join(sections)


def obstacles(summaries: Iterable[Summary]) -> list[Obstacle]:
    return list(dict.fromkeys(each for summary in summaries for each in summary.obstacles))


def _value(value: str | None) -> str:
    return clipped(value or "none")


def _headline(comparison: Comparison, wording: Wording) -> str:
    operators, steps = (
        count(comparison.operators, "operator"),
        count(comparison.steps, "optimizer step"),
    )
    resumed = ""
    if comparison.resumed_at:
        resumed = f"This run resumes the saved one at step {comparison.resumed_at}.\n"
    if not comparison.difference:
        extent = "" if comparison.second.stopped else f", {steps}"
        verdict = (
            f"REPEATABLE for the first {steps}." if comparison.second.stopped else "REPEATABLE."
        )
        if comparison.weights_only:
            return f"{verdict} {resumed}The results agree in every bit: {steps}."
        return f"{verdict} {wording.both} agree in every bit: {operators}{extent}."
    if purpose := changes.on_purpose(comparison):
        return f"NOT REPEATABLE. {wording.both} differ on purpose: {purpose}. Use `compare`."
    if comparison.results_agree:
        return f"The results agree after {steps}, but the operators are NOT REPEATABLE:"
    if comparison.mismatch and not comparison.difference.event.determinism:
        return f"NOT REPEATABLE. {resumed}The results differ here:"
    if comparison.weights_only:
        return f"NOT REPEATABLE. {resumed}The weights differ here:"
    if comparison.weights_agree:
        return f"NOT REPEATABLE, but the weights agree after {steps}. What is saved differs:"
    if comparison.earlier:
        return "NOT REPEATABLE. This is the first difference that changes the result:"
    until = f"agree for {operators}, and then differ" if comparison.operators else "differ at once,"
    return f"NOT REPEATABLE. {wording.both} {until} here:"


def _source_rows(source: Source | None, wording: Wording) -> _Rows:
    if source is None or not (source.file or source.kind == "dataset"):
        return []
    rows = [
        ("source", f"{source.kind}: {_meaning_of(source, wording)}"),
        ("at", source.file and place(source.file, source.line)),
        ("", code_at(source.file, source.line)),
    ]
    if source.kind == "dataset":
        worker, indices = source.facts["worker"], source.facts["indices"]
        rows.append(("worker", "none: the main process" if worker is None else str(worker)))
        rows.append(("indices", clipped(", ".join(map(str, indices)))))
    return rows


def _meaning_of(source: Source, wording: Wording) -> str:
    facts = source.facts
    if source.kind == "generator":
        how = "with nothing" if facts["seeded_by"] == "nothing" else "differently in each run"
        return f"{facts['library']} made a random generator, which was seeded {how}"
    if source.kind == "dataset":
        return f"a DataLoader's batch from {facts['dataset']} differs"
    if source.kind == "listing":
        return f"the folder {short(facts['folder'])} was listed in another order"
    if source.kind == "file":
        return f"{wording.run(1)} read {short(facts['path'])}, which {wording.run(0)} wrote"
    if source.kind == "order":
        return "the same values came in another order"
    return "memory was allocated here, and read before anything wrote it"


def _rows(comparison: Comparison, difference: Difference, words: Wording) -> _Rows:
    event = difference.event
    rows = [
        ("cause", f"{difference.cause}: {_MEANINGS[difference.cause]}" if difference.cause else ""),
        ("process", difference.process if difference.process != "main" else ""),
        ("step", f"{event.step} (optimizer steps finished before it)"),
        *(_operator_rows(difference, words) if difference.cause else _step_rows(difference, words)),
    ]
    if draw := difference.draw:
        rows.append(("draw", f"only {words.run(draw.run)}: {draw.what} at {place(*draw.site[:2])}"))
        rows.append(("", code_at(*draw.site[:2])))
    if (mismatch := comparison.mismatch) and not comparison.weights_differ_after:
        result = mismatch.second
        saved = f"saved to {short(result.path) or 'memory'} at {place(result.file, result.line)}"
        rows.append(("result", "the models at the end" if result.kind == events.MODELS else saved))
        rows.append(("differs in", some(filter(None, mismatch.fields))))
    if comparison.weights_differ_after and event.operator != events.AT_EXIT:
        after = count(comparison.weights_differ_after, "optimizer step")
        rows.append(("weights", f"differ after {after}"))
    elif comparison.weights_agree:
        rows.append(("weights", f"still agree after {count(comparison.steps, 'optimizer step')}"))
    elif comparison.steps and difference.first and difference.second:
        rows.append(("weights", "agree after each optimizer step, and differ at the exit"))
    return rows


def _operator_rows(difference: Difference, words: Wording) -> _Rows:
    event, site = difference.event, difference.event.site
    rows = [
        ("operator", event.operator),
        ("pass", site.backward and "backward; the line and the module are its forward's"),
        ("pass", "a checkpoint's recomputation" * bool(event.flags & events.RECOMPUTED)),
        ("line", place(site.file, site.line)),
        ("", code_at(site.file, site.line)),
        ("through", short(site.inner)),
        ("module", site.module),
    ]
    first, second = difference.first, difference.second
    if difference.cause == "kernel":
        rows += [("inputs", clipped(event.input_shapes)), ("determinism", event.determinism)]
    elif difference.cause == "control-flow" or (
        first and second and first.numbers != second.numbers
    ):
        rows += [(words.first, _call(first)), (words.second, _call(second))]
    elif difference.cause == "data" and first and second:
        rows.append(("tensor", _differing_tensors(first, second)))
    return rows


def _step_rows(difference: Difference, words: Wording) -> _Rows:
    if not (difference.first and difference.second):
        return [("ended", f"{words.run(int(difference.second is None))}, while the other went on")]
    if difference.event.operator != events.WEIGHTS:
        return []
    return [("differed before", ", ".join(difference.state or ["nothing else that is recorded"]))]


def _call(event: Event | None) -> str:
    if event is None:
        return "had ended"
    arguments = clipped("; ".join(filter(None, [event.input_shapes, event.numbers])))
    return f"{event.operator}({arguments}) at {place(event.site.file, event.site.line)}"


def _differing_tensors(first: Event, second: Event) -> str:
    shapes = second.input_shapes.split("; ")
    places = [at for at in differing_inputs((0, first), (0, second)) if at < len(shapes)]
    named = (f"input {at + 1}, {shapes[at]}" if len(shapes) > 1 else shapes[at] for at in places)
    return clipped("; ".join(named))


def _earlier(comparison: Comparison) -> str:
    places = some(f"{place(*each.line)} ({each.cause})" for each in comparison.earlier)
    return f"These differ earlier, but were not seen to reach the result: {places}."


def _remarks(run: Record, comparison: Comparison | None) -> list[str]:
    paragraphs = [*map(filled, notes.of_run(run, comparison))]
    if "--simulate" in run.options and not run.run.weights_only:
        all_clear = (
            "The simulated XPU met no missing operator, no float64, no allocation of 4 GiB and no\n"
            "leftover of CUDA."
        )
        paragraphs.append(
            obstacles_text(run.processes.values()) or all_clear * ("xpu" in run.devices)
        )
    return [*filter(None, paragraphs)]
