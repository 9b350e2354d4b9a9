"""Joins what the threads and the ranks of one run have sketched."""

from __future__ import annotations

import collections
import re
from collections.abc import Mapping
from pathlib import Path

from ..launch.roster import Track
from ..records import baseline, sketches
from ..records.sketches import Habits, Key, Measurement, Sketch

LOADER_MARK = ".drew"  # the suffix of a file whose name describes a loader whose data set drew


def gather(folder: Path, tracks: Mapping[str, Track], stopped: bool) -> Measurement | None:
    """The ranks share the batch, so their outputs add up. Their weights are the first rank's."""
    parts = {
        name: baseline.read(folder / track.status.report["file"]).runs[""][0]
        for name, track in sorted(tracks.items(), key=_in_order)
        if track.status.report
    }
    if not parts:
        return None
    trainers = [name for name, part in parts.items() if part.steps and not _rank_of(name)]
    lead = parts[next(iter(trainers or parts))]
    joined: dict[Key, Sketch] = {}
    for name, part in sorted(parts.items(), key=lambda item: item[1] is not lead):
        stage = f"training {trainers.index(name) + 1}: " if name in trainers[1:] else ""
        for key, sketch in part.sketches.items():
            if part is lead or stage or key.what in (*sketches.OF_A_BATCH, sketches.SAVED):
                own = f"{name}: " if key.what == sketches.SAVED and part is not lead else stage
                key = key._replace(name=own + key.name)
                earlier = joined.get(key)
                joined[key] = (
                    earlier.plus(sketch._replace(draws=earlier.draws)) if earlier else sketch
                )
    habits = _habits([part.habits for part in parts.values()], lead.habits, folder)
    return Measurement(joined, lead.steps, stopped, habits, [])


def _habits(all_of_them: list[Habits], of_the_lead: Habits, folder: Path) -> Habits:
    def union(field: str) -> list[str]:
        return sorted({item for each in all_of_them for item in getattr(each, field)})

    dropout: collections.Counter[str] = collections.Counter()
    for each in all_of_them:
        dropout.update(each.dropout)
    return Habits(
        narrow=union("narrow"),
        dropout=dict(dropout),
        drawn_by=union("drawn_by"),
        drawn_apart=union("drawn_apart"),
        loaders=sorted(path.stem for path in folder.glob(f"*{LOADER_MARK}")),
        draws=of_the_lead.draws,
        skipped_steps=of_the_lead.skipped_steps,
    )


def _in_order(item: tuple[str, Track]) -> tuple[int, int, str]:
    return _rank_of(item[0]), len(item[0]), item[0]


def _rank_of(track: str) -> int:
    return int(match[1]) if (match := re.match(r"rank (\d+)", track)) else 0
