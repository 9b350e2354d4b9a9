"""Turns what the processes of a run left in its folder into one record. This loads no torch."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path

from ..launch.roster import Track
from ..records import record, writing
from ..records.events import NOT_PORTABLE, Obstacle, Summary
from ..records.record import Record, Run
from .clues import log


def summary_of(track: Track) -> Summary:
    """The track's summary. One that was killed before it could report has no events."""
    status = track.status
    empty = Summary(0, 0, False, {}, [], [])
    summary = record.summary_from(status.report["summary"]) if status.report else empty
    if status.thread and not summary.steps:  # a program may start thousands
        summary = summary._replace(environment={}, packages={})
    is_stopped = status.state == "stopped"
    return summary._replace(stopped=is_stopped, cut=status.is_cut_short, crew=track.crew)


def refusals_in(folder: Path) -> list[Obstacle]:
    """The operators that the portable mode would have refused, in any process or thread."""
    clues = (clue for clue in log.clues_in(folder) if clue.kind == NOT_PORTABLE)
    return [Obstacle(clue.kind, clue.subject, *(clue.stack or [("", 0)])[0]) for clue in clues]


def gather(
    folder: Path,
    tracks: Mapping[str, Track],
    run: Run,
    options: Mapping[str, str],
    origin: Mapping[str, str],
    notes: Sequence[str] = (),
) -> Record:
    """Pack the run into a record. `notes` are about all of it, and go with its first track."""
    parts: dict[str, writing.TrackFile] = {}
    for name, track in tracks.items():
        summary = summary_of(track)
        if not parts:
            summary = summary._replace(notes=[*summary.notes, *notes])
        size = (track.status.report or {}).get("size", 0)
        parts[name] = writing.TrackFile(summary, folder / track.key, size)
    names = {track.key: name for name, track in tracks.items()}
    clues = [clue._replace(track=names.get(clue.track, "")) for clue in log.clues_in(folder)]
    results = [each._replace(track=names.get(each.track, "")) for each in log.results_in(folder)]
    made = {"options": options, "origin": origin, "run": run._asdict()}
    return writing.pack(folder, parts, clues[: record.MOST_CLUES], results, made)
