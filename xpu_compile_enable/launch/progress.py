"""The folder through which a recorded script's processes tell `check` how far they are."""

from __future__ import annotations

import json
import os
from pathlib import Path
from typing import NamedTuple

from ..records import record
from ..records.events import Summary

VARIABLE = "_XPU_COMPILE_ENABLE_RECORD"


class Request(NamedTuple):
    """What `check` asks of them. It travels in the environment, as JSON."""

    folder: str
    steps: int | None
    find_obstacles: bool
    rank_variables: list[str]  # its own: under Slurm, say, even a launcher inherits a rank


class Progress(NamedTuple):
    group: int  # of processes: torchrun starts each rank in one of its own
    steps: int = 0
    summary: Summary | None = None  # once its record is whole


def write(folder: Path, process: str, progress: Progress) -> None:
    summary = progress.summary and progress.summary._asdict()
    draft = folder / f"{process}.draft"
    draft.write_text(json.dumps([progress.group, progress.steps, summary]))
    os.replace(draft, folder / f"{process}.progress")


def read(folder: Path) -> dict[str, Progress]:
    found = {}
    for path in sorted(folder.glob("*.progress")):
        group, steps, summary = json.loads(path.read_text())
        found[path.stem] = Progress(group, steps, summary and record.summary_from(summary))
    return found


def unrecorded_step(folder: Path) -> Path:
    """This file exists once a process that is not recorded has taken an optimizer step."""
    return folder / "unrecorded-step"


def all_have_finished(processes: dict[str, Progress]) -> bool:
    """Apart from a launcher, which takes no step and ends only after its ranks."""
    return all(
        each.summary or (name == "main" and not each.steps) for name, each in processes.items()
    )
