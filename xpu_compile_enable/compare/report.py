"""A comparison in words, and as JSON. docs/reference/json.md lists the keys."""

from __future__ import annotations

import math
from typing import Any

from ..launch import notebook
from ..records import sketches
from ..wording import code_at, count, filled, place, some, table
from . import looks
from .judging import Judgement, Reading
from .procedure import Comparison

_SUBJECTS = {
    sketches.WEIGHT: "the weight",
    sketches.OTHER_WEIGHT: "the untrained weight",
    sketches.BUFFER: "the buffer",
    sketches.INPUT: "the input of",
    sketches.OUTPUT: "the output of",
    sketches.RETURNED: "the output of",
    sketches.SAVED: "what is saved as",
    sketches.GRADIENT: "the gradient of",
}
_KINDS = {
    sketches.RETURNED: "the model's output",
    sketches.GRADIENT: "a typical gradient of the first step",
    sketches.SAVED: "what is saved",
}


def text(comparison: Comparison) -> str:
    parts = [filled(_headline(comparison))]
    if first := comparison.first:
        parts += [table(_rows(first, comparison)), filled(looks.of(comparison))]
    return "\n\n".join(filter(None, [*parts, *map(filled, notes(comparison))]))


def without_verdict() -> dict[str, Any]:
    return {
        "verdict": None,
        "first": None,
        "sensitivity": {},
        "steps": None,
        "stopped": False,
        "notes": [],
    }


def as_json(comparison: Comparison) -> dict[str, Any]:
    first, judgement = comparison.first, comparison.judgement
    sensitivity = judgement.sensitivity() if judgement else {}
    return {
        "verdict": comparison.verdict,
        "first": first and _first(first, comparison),
        "sensitivity": {what: _finite(value) for what, value in sensitivity.items()},
        "steps": _steps(comparison),
        "stopped": any(run.stopped for run in comparison.runs),
        "notes": notes(comparison),
    }


def notes(comparison: Comparison) -> list[str]:
    one, other = (run.habits for run in comparison.runs)
    found = [note for run in comparison.runs for note in run.notes]
    if comparison.variant.in_float32:
        narrow = some([*one.narrow, *other.narrow])
        found.append(
            f"This verdict is from running both in float32, since {narrow} would hide much."
        )
    if blunt := comparison.as_they_are:
        found.append(f"As the programs really run, it would take {_changes(blunt)} to show.")
    if not comparison.variant.with_dropout:
        found.append(
            "Dropout was off in both runs. They draw its masks in other sizes or in another order, "
            "so no stream can line those up, and plain runs differ by them."
        )
    elif one.drawn_by != other.drawn_by and one.drawn_by and other.drawn_by:
        drawers = "Inductor" if "Inductor" in {*one.drawn_by} ^ {*other.drawn_by} else "each device"
        found.append(
            f"Both runs drew from one random stream. In a plain run, {drawers} draws other "
            "numbers, and so other dropout masks."
        )
    if any(each.has_nan for run in comparison.runs for each in run.sketches.values()):
        found.append("Some of the tensors hold NaN.")
    if comparison.judgement and comparison.verdict == "rounding":
        found += _limits_of(comparison.judgement)
    return list(dict.fromkeys(found))


def _limits_of(judgement: Judgement) -> list[str]:
    found = []
    if judgement.refuted:
        inner = some(_subject(each) for each in judgement.refuted)
        found.append(f"These differ, but that reaches no result: {inner}.")
    if judgement.unmatched:
        lonely = some(key.name for key in judgement.unmatched)
        found.append(f"These have no counterpart, and were not compared: {lonely}.")
    if any(each.may_be_a_flip for each in judgement.readings if each.key.step == 0):
        found.append(
            "Rounding flips choices in this program, such as a detector's proposals, so what "
            "follows them is compared only roughly."
        )
    gradients = judgement.of(sketches.GRADIENT, None)
    sharp = {each.key.step for each in gradients if each.allowed < 1}
    if blunt := {each.key.step for each in gradients} - sharp:
        found.append(
            f"By step {min(blunt) + 1}, rounding has grown so far that it could hide anything."
        )
    return found


def _headline(comparison: Comparison) -> str:
    steps = count(_steps(comparison), "optimizer step")
    extent = f" over {steps}" if _steps(comparison) else ""
    if any(run.stopped for run in comparison.runs):
        extent = f" for the first {steps}"
    if comparison.verdict == "identical":
        return f"IDENTICAL{extent}. The results have the same bits."
    if comparison.verdict == "different":
        return "DIFFERENT. The runs are further apart than rounding explains, and first here:"
    if comparison.verdict is None or comparison.judgement is None:
        return ""
    return (
        f"ROUNDING{extent}. The runs are no further apart than rounding explains. It would have "
        f"taken {_changes(comparison.judgement)} to show."
    )


def _changes(judgement: Judgement) -> str:
    changes = (
        f"{_number(size)} in {_KINDS[what]}" for what, size in judgement.sensitivity().items()
    )
    return f"a relative change of {', or of '.join(changes)}"


def _rows(first: Reading, comparison: Comparison) -> list[tuple[str, str]]:
    where = _where(first)
    rows = [
        ("what", _subject(first)),
        ("step", f"{first.key.step} (optimizer steps finished before it)"),
        ("module", where.module),
        ("line", where.file and place(where.file, where.line)),
        ("", code_at(where.file, where.line)),
        (
            "error",
            f"{_number(first.error)} of its size, where rounding explains {_number(first.allowed)}",
        ),
    ]
    if comparison.judgement:
        results = [each for each in comparison.judgement.differences if each.pair.is_a_result]
        if results and results[0] is not first:
            rows.append(("reaches", f"{_subject(results[0])}, by {_number(results[0].error)}"))
    return [(name, value) for name, value in rows if value]


def _first(first: Reading, comparison: Comparison) -> dict[str, Any]:
    where = _where(first)
    path, cell = notebook.split_name(where.file)
    return {
        "what": sketches.OUTPUT if first.key.what == sketches.RETURNED else first.key.what,
        "name": first.key.name,
        "step": first.key.step,
        "module": where.module or None,
        "file": path or None,
        "line": where.line or None,
        "cell": cell,
        "error": _finite(first.error),
        "allowed": first.allowed,
        "looks_like": looks.of(comparison) or None,
    }


def _where(reading: Reading) -> sketches.Sketch:
    """The second run's line is of today's code, and a baseline's may not be."""
    return reading.pair.second if reading.pair.second.file else reading.pair.first


def _subject(reading: Reading) -> str:
    return f"{_SUBJECTS[reading.key.what]} {reading.key.name}".strip()


def _steps(comparison: Comparison) -> int:
    return min(run.steps for run in comparison.runs)


def _number(value: float) -> str:
    return f"{value:.2g}" if math.isfinite(value) else "all"


def _finite(value: float) -> float | None:
    return value if math.isfinite(value) else None
