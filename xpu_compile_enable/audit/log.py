"""Turns verdicts into one thread's summary, and writes what `--reproduce` asks for."""

from __future__ import annotations

import math
import shutil
import uuid
from pathlib import Path
from typing import Any, Callable, NamedTuple

import torch

from ..recording import arguments
from ..records.events import Site
from .calls import tensors_in
from .comparing import Verdict
from .findings import VARIES, WRONG, Finding, Tally
from .repeating import Variation

_SHOWN_INPUTS = 6


class Subject(NamedTuple):
    """The call that is being judged."""

    operator: str
    site: Site
    inputs: list[Any]
    device: torch.device
    served_by_plugin: bool = False


class Log:
    def __init__(self, reproduce_in: Path | None) -> None:
        self.summary = Tally()
        self._folder = reproduce_in

    def skip(self, operator: str, reason: str) -> None:
        """List a kind of call as not judged."""
        self.summary.unchecked[operator, reason] += 1

    def skip_once(self, operator: str, reason: str) -> None:
        """As `skip`, for a reason that may come up at every call."""
        self.summary.unchecked.setdefault((operator, reason), 1)

    def add_wrong(
        self,
        subject: Subject,
        number: int,
        verdict: Verdict,
        write: Callable[[Path, Finding], None] | None,
        **place: Any,
    ) -> None:
        element = f"element {verdict.worst_index} of " if verdict.worst_index else ""
        detail = f"{element}result {number} {verdict.detail}"
        facts = number, verdict.wrong_elements, verdict.error, verdict.allowed, detail
        self._add(WRONG, subject, *facts, write, place)

    def add_variation(
        self,
        subject: Subject,
        found: Variation,
        write: Callable[[Path, Finding], None],
        **place: Any,
    ) -> None:
        number, count, largest = found
        detail = f"a repeat gave other bits in result {number}, at {count:,} of its elements"
        self._add(VARIES, subject, number, count, largest, 0, detail, write, place)

    def _add(
        self,
        kind: str,
        subject: Subject,
        number: int,
        count: int,
        error: float,
        allowed: float,
        detail: str,
        write: Callable[[Path, Finding], None] | None,
        place: dict[str, Any],
    ) -> None:
        site, tensors = subject.site, tensors_in(subject.inputs)
        shapes = [arguments.shapes([each]).partition(" on ")[0] for each in tensors[:_SHOWN_INPUTS]]
        finding = Finding(
            kind=kind,
            operator=subject.operator,
            inputs=" ".join(shapes + ["..."] * (len(tensors) > _SHOWN_INPUTS)),
            device=str(subject.device),
            result=number,
            elements=count,
            error=error if math.isfinite(error) else None,
            allowed=allowed if math.isfinite(allowed) else 0,
            detail=detail,
            backward=site.backward,
            served_by_plugin=subject.served_by_plugin,
            deterministic=torch.are_deterministic_algorithms_enabled(),
            **{"file": site.file, "line": site.line, "module": site.module, **place},
        )
        earlier = [each.reproduce for each in self.summary.findings if each.place == finding.place]
        if self.summary.add(finding) and self._folder:
            for folder in filter(None, earlier):
                shutil.rmtree(folder)
            if write is None:
                finding.detail += "; no script can be written for this kind of fault"
                return
            folder = str(self._folder / uuid.uuid4().hex)
            try:
                write(Path(folder), finding)
                finding.reproduce = folder
            except Exception as failure:  # such as a full disk; the finding itself stands
                finding.detail += f"; its script could not be written: {failure}"
