"""A verdict as JSON. docs/reference/json.md lists the keys, and each of them is a promise."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from ..launch import notebook
from ..records.events import Summary
from ..records.record import Record
from . import changes, notes, report
from .advice import advice
from .findings import Comparison, Difference
from .wording import Wording


def without_verdict(summaries: Collection[Summary]) -> dict[str, Any]:
    return {
        "repeatable": None,
        "difference": None,
        "steps": None,
        "stopped": any(summary.stopped for summary in summaries),
        "notes": notes.of_tracks(summaries),
        "changed": {},
        "obstacles": [obstacle._asdict() for obstacle in report.obstacles(summaries)],
        "weights_agree": None,
        "results_agree": None,
        "resumed_at": None,
    }


def of_saved(run: Record) -> dict[str, Any]:
    return {**without_verdict(run.processes.values()), "notes": notes.of_run(run)}


def of_comparison(comparison: Comparison, wording: Wording) -> dict[str, Any]:
    has_weights = comparison.steps or comparison.weights_differ_after
    return {
        **without_verdict(comparison.second.processes.values()),
        "repeatable": comparison.difference is None,
        "difference": comparison.difference and _difference(comparison, wording),
        "steps": comparison.steps,
        "notes": notes.of_run(comparison.second, comparison),
        "changed": changes.between(comparison.first, comparison.second),
        "weights_agree": comparison.weights_agree if has_weights else None,
        "results_agree": _results_agree(comparison) if has_weights or comparison.mismatch else None,
        "resumed_at": comparison.resumed_at or None,
    }


def _results_agree(comparison: Comparison) -> bool:
    return comparison.results_agree or not comparison.difference


def _difference(comparison: Comparison, wording: Wording) -> dict[str, Any]:
    difference, source = comparison.difference, comparison.source
    assert difference is not None
    draw, mismatch = difference.draw, comparison.mismatch
    is_named = source and source.file and not changes.on_purpose(comparison)
    return {
        **_operator(difference),
        "step": difference.event.step,
        "process": difference.process,
        "advice": advice(comparison, wording),
        "source": {"kind": source.kind, **_place(source.file, source.line), **source.facts}
        if source and is_named
        else None,
        "draw": draw and {"run": draw.run + 1, **_place(*draw.site[:2])},
        "state": difference.state,
        "result": mismatch
        and {
            "kind": mismatch.second.kind,
            "path": mismatch.second.path or None,
            **_place(mismatch.second.file, mismatch.second.line),
            "fields": mismatch.fields,
        },
        "earlier": [_operator(each) for each in comparison.earlier[:20]],
    }


def _operator(difference: Difference) -> dict[str, Any]:
    event = difference.event
    found = {
        "cause": difference.cause,
        "operator": event.operator,
        **_place(event.site.file, event.site.line),
        "module": event.site.module or None,
        "backward": bool(event.site.backward),
        "determinism": event.determinism,
    }
    return found if difference.cause else dict.fromkeys(found)


def _place(file: str, line: int) -> dict[str, Any]:
    path, cell = notebook.split_name(file)
    return {"file": path or None, "line": line or None, "cell": cell}
