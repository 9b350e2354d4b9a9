"""Runs the variants of a command under the supervisor."""

from __future__ import annotations

from ..launch.command import LaunchError
from ..launch.mailbox import Limit
from ..launch.supervisor import Outcome, Program, Supervisor
from ..records.sketches import Measurement
from . import gathering
from .subjects import Subject, Unavailable, Variant


class Runner:
    """Runs the commands of one comparison, each without the files that the others have made."""

    def __init__(self, supervisor: Supervisor, limit: Limit | None) -> None:
        self._supervisor, self._limit = supervisor, limit
        self._created: list[str] = []

    def subject(self, program: Program, name: str) -> Subject:
        return Subject(lambda variant: self._run(program, name, variant))

    def _run(self, program: Program, name: str, variant: Variant) -> Measurement:
        is_a_trial = variant != Variant()
        title = ", ".join([name, *_changes(variant)])
        if variant.shake:  # the sums within a compiled graph cannot be shaken
            program = program._replace(
                environment={**program.environment, "TORCHDYNAMO_DISABLE": "1"}
            )
        outcome = self._supervisor.run(
            program,
            "compare",
            variant._asdict(),
            limit=self._limit,
            title=title,
            without=self._created,
            is_a_trial=is_a_trial,
        )
        self._created = sorted({*self._created, *outcome.created})
        run = gathering.gather(outcome.folder, outcome.tracks, outcome.stopped)
        if problem := _problem_with(outcome, title):
            raise (Unavailable if is_a_trial else LaunchError)(problem)
        if run is None:
            raise LaunchError(f"{title} ran no operator of torch, so there is nothing to compare.")
        return run._replace(notes=outcome.notes)


def _changes(variant: Variant) -> list[str]:
    shaken = {1: "shaken one way", -1: "shaken the other way"}.get(variant.shake)
    changes = (
        "in float32" * variant.in_float32,
        "without dropout" * (not variant.with_dropout),
        shaken,
    )
    return [*filter(None, changes)]


def _problem_with(outcome: Outcome, title: str) -> str:
    if outcome.failure:
        output = outcome.output and f"\n\nThe end of its output:\n{outcome.output}"
        return f"{title}{',' * (',' in title)} failed with {outcome.failure}.{output}"
    return outcome.unseen and " ".join([f"not all of {title} was seen.", *outcome.unseen]) or ""
