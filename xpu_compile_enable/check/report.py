"""A comparison in words, and as JSON."""

from __future__ import annotations

import linecache
import os
import textwrap
from collections.abc import Collection, Iterable
from typing import Any, NamedTuple

from ..records import events
from ..records.events import Event, Obstacle, Summary
from ..records.record import Record
from .compare import Comparison, Difference


class Wording(NamedTuple):
    """What the two things that were compared are called, and how to seed them."""

    both: str
    first: str
    second: str
    seeding: str


_BY_OPTION = "Add `--seed 0` to `check` and to `run`, or at the top of the script call"
TWO_RUNS = Wording("The two runs", "run 1", "run 2", _BY_OPTION)
AGAINST_SAVED = Wording("The saved run and this one", "saved", "now", _BY_OPTION)
TWO_CALLS = Wording("The two calls", "call 1", "call 2", "At the top of the function, call")

_MEANINGS = {
    "kernel": "the same inputs gave different outputs",
    "random-state": "a random operator started from another state",
    "data": "a tensor or a number from outside torch differs",
    "control-flow": "another operator ran, or the shapes differ",
}
_OBSTACLES = {
    "missing-operator": "Operators that XPU lacks in this torch",
    "float64": "float64 on the device, which Arc A-series GPUs refuse",
    "large-allocation": "Single allocations of 4 GiB or more, which Arc A-series GPUs refuse",
}
_WIDTH = 88
_LONGEST_VALUE = 200


def text(comparison: Comparison, wording: Wording) -> str:
    extent = _count(comparison.operators, "operator")
    if comparison.difference:
        until = (
            f"agree for {extent}, and then differ" if comparison.operators else "differ at once,"
        )
        paragraphs = [
            f"NOT REPEATABLE. {wording.both} {until} here:",
            _table(_rows(comparison, comparison.difference, wording)),
            _filled(f"What to do: {_advice(comparison, comparison.difference, wording)}"),
        ]
    else:
        steps = _count(comparison.steps, "optimizer step")
        paragraphs = [f"REPEATABLE. {wording.both} agree in every bit: {extent}, {steps}."]
    if changes := _changes(comparison):
        rows = [
            (name, f"{wording.first}: {old or 'none'}; {wording.second}: {new or 'none'}")
            for name, (old, new) in changes.items()
        ]
        paragraphs += ["They were not made alike, which alone can change the bits:", _table(rows)]
    return "\n\n".join([*paragraphs, *_remarks(comparison.second, comparison.difference)])


def saved_text(run: Record, path: os.PathLike[str]) -> str:
    operators = _count(sum(summary.operators for summary in run.processes.values()), "operator")
    steps = _count(run.steps, "optimizer step")
    headline = f"Saved one run to {path}: {operators}, {steps}. Compare a later one with --against."
    return "\n\n".join([headline, *_remarks(run, None)])


def obstacles_text(summaries: Iterable[Summary]) -> str:
    found = _obstacles(summaries)
    sections = []
    for kind, title in _OBSTACLES.items():
        if rows := [(_place(o.file, o.line), o.operator) for o in found if o.kind == kind]:
            sections.append(f"{title}:\n{_table(rows)}")
    return "\n\n".join(sections)


def as_json(
    comparison: Comparison | None, summaries: Collection[Summary], wording: Wording = TWO_RUNS
) -> dict[str, Any]:
    """Without a comparison, as when a run is only saved, there is no verdict."""
    difference = comparison.difference if comparison else None
    found: dict[str, Any] = {
        "repeatable": difference is None if comparison else None,
        "difference": None,
        "steps": comparison.steps if comparison else None,
        "stopped": any(summary.stopped for summary in summaries),
        "notes": _notes(summaries),
        "changed": _changes(comparison) if comparison else {},
        "obstacles": [obstacle._asdict() for obstacle in _obstacles(summaries)],
    }
    if comparison and difference:
        event = difference.event
        found["difference"] = {
            "cause": difference.cause,
            "operator": event.operator,
            "file": event.site.file or None,
            "line": event.site.line or None,
            "step": event.step,
            "module": event.site.module or None,
            "backward": bool(event.site.backward),
            "process": difference.process,
            "determinism": event.determinism,
            "advice": _advice(comparison, difference, wording),
        }
    return found


def _rows(comparison: Comparison, difference: Difference, words: Wording) -> list[tuple[str, str]]:
    event, site = difference.event, difference.event.site
    rows = [
        ("cause", f"{difference.cause}: {_MEANINGS[difference.cause]}"),
        ("process", difference.process if difference.process != "main" else ""),
        ("step", f"{event.step} (optimizer steps finished before it)"),
        ("operator", event.operator),
        ("pass", site.backward and "backward; the line and the module are its forward's"),
        ("line", _place(site.file, site.line)),
        ("", linecache.getline(site.file, site.line).strip() if os.path.isfile(site.file) else ""),
        ("through", _short(site.inner)),
        ("module", site.module),
    ]
    first, second = difference.first, difference.second
    if difference.cause == "kernel":
        rows += [("inputs", _clipped(event.input_shapes)), ("determinism", event.determinism)]
    elif difference.cause == "control-flow" or (first and second and _call(first) != _call(second)):
        rows += [(words.first, _call(first)), (words.second, _call(second))]
    elif difference.cause == "data" and first and second:
        rows.append(("tensor", _differing_inputs(first, second)))
    if comparison.weights_differ_after:
        after = _count(comparison.weights_differ_after, "optimizer step")
        rows.append(("weights", f"differ after {after}"))
    elif comparison.steps:
        rows.append(("weights", f"still agree after {_count(comparison.steps, 'optimizer step')}"))
    return [row for row in rows if row[1]]


def _call(event: Event | None) -> str:
    if event is None:
        return "had ended"
    arguments = _clipped("; ".join(filter(None, [event.input_shapes, event.numbers])))
    return f"{event.operator}({arguments}) at {_place(event.site.file, event.site.line)}"


def _differing_inputs(first: Event, second: Event) -> str:
    shapes = second.input_shapes.split("; ")
    places = [
        f"input {index + 1}, {shape}" if len(shapes) > 1 else shape
        for index, (shape, one, other) in enumerate(zip(shapes, first.inputs, second.inputs))
        if one != other
    ]
    return _clipped("; ".join(places))


def _advice(comparison: Comparison, difference: Difference, wording: Wording) -> str:
    seeded = "--seed" in comparison.second.options
    if difference.cause == "kernel":
        advice = _kernel_advice(difference.event, changed=bool(_changes(comparison)))
    elif difference.cause == "random-state":
        advice = (
            "Look before this line for a seed that varies, as one from the clock or torch.seed() "
            "does, or for a torch.Generator that is seeded so."
            if seeded
            else f"{wording.seeding} torch.manual_seed(0). A torch.Generator needs its own seed."
        )
    else:
        advice = (
            "Trace this value back to where it was made. "
            if difference.cause == "data"
            else "Find the branch, the loop or the size that decides what runs here. "
        )
        if not seeded:
            advice += f"{wording.seeding} random.seed(0) and numpy.random.seed(0). "
        advice += (
            "No global seed reaches numpy.random.default_rng(), random.Random(), the clock or a "
            "file that an earlier run left. Sort any listing of a folder"
        )
        advice += "." if seeded else ", and any set."
        if wording is TWO_CALLS and difference.cause == "control-flow":
            advice += " If the first call fills a cache, call the function once beforehand."
    if wording is AGAINST_SAVED:
        advice = (
            f"If the code or the data changed on purpose, save a new record. Otherwise: {advice}"
        )
    return advice


def _kernel_advice(event: Event, *, changed: bool) -> str:
    if changed:
        return "Remove the differences below first: other versions and devices round otherwise."
    advice = {
        "off": "Determinism was off here. Call torch.use_deterministic_algorithms(True) before "
        "this line, and see that nothing turns it off again. Seeds and cudnn.deterministic, which "
        "is all that some helpers set, are not enough.",
        "warn_only": "Determinism was on with warn_only=True, which lets an operator vary. "
        "Leave warn_only out.",
        "on": "Determinism was on, and this operator varies all the same. Replace it, and report "
        "it to its authors.",
    }.get(event.determinism, "")
    if event.operator == events.COMPILED:
        advice += " To find the operator within the graph, check with TORCHDYNAMO_DISABLE=1."
    if event.cudnn_benchmark and "conv" in event.operator and "cuda" in event.input_shapes:
        advice = f"Set torch.backends.cudnn.benchmark = False: it picks kernels by timing. {advice}"
    return advice


def _remarks(run: Record, difference: Difference | None) -> list[str]:
    remarks = _notes(run.processes.values())
    if run.stopped and not difference:
        remarks.append("The script was stopped there. `--steps all` checks it to its end.")
    if not run.steps and not difference:
        remarks.append(
            "No optimizer step was seen. What the script computes in further processes or threads "
            "was not checked."
        )
    paragraphs = [_filled(str(remark)) for remark in remarks]
    if "--simulate" in run.options:
        paragraphs.append(obstacles_text(run.processes.values()) or _filled(_all_clear(run)))
    return paragraphs


def _all_clear(run: Record) -> str:
    on_xpu = (" on xpu" in e.output_shapes for name in run.processes for e in run.events(name))
    if not any(on_xpu):
        return "Nothing ran on the simulated XPU. Have the script move its model to 'xpu'."
    return "The simulated XPU met no missing operator, no float64 and no allocation of 4 GiB."


def _changes(comparison: Comparison) -> dict[str, list[str | None]]:
    old, new = (_circumstances(run) for run in (comparison.first, comparison.second))
    names = (name for name in {**old, **new} if old.get(name) != new.get(name))
    return {name: [old.get(name), new.get(name)] for name in names}


def _circumstances(run: Record) -> dict[str, str]:
    found = {**run.options, "processes": str(len(run.processes))}
    for name, summary in sorted(run.processes.items()):
        for key, value in summary.environment.items():
            if found.setdefault(key, value) != value:
                found[f"{key} of {name}"] = value
    return found


def _notes(summaries: Iterable[Summary]) -> list[str]:
    return list(dict.fromkeys(note for summary in summaries for note in summary.notes))


def _obstacles(summaries: Iterable[Summary]) -> list[Obstacle]:
    return list(dict.fromkeys(each for summary in summaries for each in summary.obstacles))


def _table(rows: list[tuple[str, str]]) -> str:
    width = max(len(name) for name, _ in rows)
    return "\n".join(f"  {name:{width}}  {value}" for name, value in rows)


def _place(file: str, line: int) -> str:
    return f"{_short(file)}:{line}" if file else "unknown"


def _short(path: str) -> str:
    return path.removeprefix(os.getcwd() + os.sep).rpartition(f"site-packages{os.sep}")[2]


def _clipped(value: str) -> str:
    return value if len(value) <= _LONGEST_VALUE else f"{value[:_LONGEST_VALUE]} ..."


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _filled(paragraph: str) -> str:
    return textwrap.fill(paragraph, _WIDTH, break_on_hyphens=False, break_long_words=False)
