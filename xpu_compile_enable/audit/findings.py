"""What an audit finds. It travels from the program's threads to the command as JSON."""

from __future__ import annotations

import collections
import dataclasses
import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

WRONG, VARIES = "wrong", "varies"
COMPILED = "torch.compile"  # the operator's name for a whole graph
# Reasons for not judging a call that leave no doubt about the rest of the program.
DRAWS = "it draws random numbers"
NO_TENSOR = "it computes no tensor"
LIKE_ANOTHER = "it came after the second step, and a call of nearly the same sizes was judged"


@dataclass
class Finding:
    kind: str  # WRONG or VARIES
    operator: str
    inputs: str  # shapes and types
    device: str
    result: int  # which of the call's results
    elements: int  # how many of that result's are wrong, or vary
    error: float | None  # of the worst element; None for NaN against a number, or another shape
    allowed: float  # what rounding allows for that element
    detail: str
    file: str = ""
    line: int = 0
    module: str = ""
    backward: str = ""  # autograd's node, in the backward pass
    node: str = ""  # in a compiled graph, the operator whose result is the first to be wrong
    deterministic: bool = False
    served_by_plugin: bool = False  # and so not by the device's stock kernel
    reproduce: str = ""  # the folder with its inputs and its script

    @property
    def place(self) -> tuple[Any, ...]:
        """The key by which findings are merged, so that each is reported once."""
        return self.kind, self.operator, self.node, self.file, self.line, self.module, self.backward

    @property
    def excess(self) -> float:
        """The error as a multiple of what is allowed."""
        return self.error / self.allowed if self.error is not None and self.allowed else math.inf

    @property
    def severity(self) -> tuple[bool, float]:
        return self.kind == WRONG, self.excess if self.kind == WRONG else self.error or 0


@dataclass
class Birth:
    """The call at which a NaN or an infinity first appeared."""

    value: str  # "NaN" or "infinity"
    operator: str
    file: str
    line: int
    module: str
    backward: str
    step: int  # the optimizer steps finished before it
    verdict: str = ""  # what the reference says of that call
    source: Birth | None = None  # for a NaN that was made from an infinity, that infinity's


@dataclass
class Tally:
    calls: int = 0
    judged: int = 0  # kinds of call
    judged_in_part: int = 0
    compiled: bool = False  # whether the program ran a compiled graph
    closest: float = 0.0  # the largest share of its allowance that a sound call used
    closest_operator: str = ""
    findings: list[Finding] = field(default_factory=list)
    # Kinds of call that were not judged, by operator and reason.
    unchecked: collections.Counter[tuple[str, str]] = field(default_factory=collections.Counter)
    nan: Birth | None = None  # of the first NaN or infinity that reached the loss

    def add(self, finding: Finding) -> bool:
        """Keep the finding, unless one as bad is known at its place. Returns whether it is kept."""
        known = next((each for each in self.findings if each.place == finding.place), None)
        if known and known.severity >= finding.severity:
            return False
        self.findings = [each for each in self.findings if each is not known] + [finding]
        self.findings.sort(key=lambda each: each.severity, reverse=True)
        return True

    def gaps(self) -> collections.Counter[tuple[str, str]]:
        """The part of `unchecked` in which a fault could hide."""
        harmless = (DRAWS, NO_TENSOR, LIKE_ANOTHER)
        items = self.unchecked.items()
        return collections.Counter({key: n for key, n in items if n and key[1] not in harmless})

    def note_sound(self, operator: str, share: float) -> None:
        if share > self.closest:
            self.closest, self.closest_operator = share, operator

    def as_json(self) -> dict[str, Any]:
        unchecked = [
            {"operator": operator, "reason": reason, "kinds": kinds}
            for (operator, reason), kinds in sorted(self.unchecked.items())
            if kinds
        ]
        rest = dataclasses.asdict(dataclasses.replace(self, unchecked=collections.Counter()))
        return {**rest, "unchecked": unchecked}

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Tally:
        unchecked = {(row["operator"], row["reason"]): row["kinds"] for row in data["unchecked"]}
        nested = {
            "findings": [Finding(**finding) for finding in data["findings"]],
            "unchecked": collections.Counter(unchecked),
            "nan": _birth_from(data["nan"]),
        }
        return cls(**{**data, **nested})


def _birth_from(data: dict[str, Any] | None) -> Birth | None:
    return Birth(**{**data, "source": _birth_from(data["source"])}) if data else None


def merge(summaries: Iterable[Tally]) -> Tally:
    """One summary for all the threads of all the processes."""
    total = Tally()
    for each in summaries:
        total.calls += each.calls
        total.judged += each.judged
        total.judged_in_part += each.judged_in_part
        total.compiled |= each.compiled
        total.unchecked += each.unchecked
        total.note_sound(each.closest_operator, each.closest)
        for finding in each.findings:
            total.add(finding)
        if each.nan and (total.nan is None or each.nan.step < total.nan.step):
            total.nan = each.nan
    return total


class CannotJudge(Exception):
    """The message is the reason that the report gives."""


def reason_for(error: Exception) -> str:
    if isinstance(error, CannotJudge):
        return str(error)
    first_line = str(error).strip().partition("\n")[0][:200]
    return f"judging it raised {type(error).__name__}: {first_line}"
