"""Names each track of a run by who started whom, so that the tracks of two runs can be matched.

    main                the only process that computed, or the one that the command started
    rank 1              a process of a distributed job
    process 2           one of several that a shell or a launcher started
    main, process 1     a process that `main` started
    main, thread 1      a thread of `main`

A process that computed nothing, such as a launcher, takes no name and no number.
"""

from __future__ import annotations

import collections
from collections.abc import Mapping
from typing import NamedTuple

from .mailbox import ProcessStatus, TrackStatus


class Track(NamedTuple):
    key: str  # in the mailbox
    status: TrackStatus
    # Tracks that may share their work out differently in each run have the same crew. That is
    # the name of the process that they work for. `main` and the ranks have none.
    crew: str | None


def name_tracks(
    processes: Mapping[str, ProcessStatus], tracks: Mapping[str, TrackStatus]
) -> dict[str, Track]:
    by_process = collections.defaultdict(list)
    for key, status in sorted(tracks.items(), key=lambda item: item[1].thread):
        if not processes[status.process].is_loader_worker:  # its batches are compared instead
            by_process[status.process].append((key, status))

    named = {}
    for process, (name, crew) in _name_processes({**processes}, set(by_process)).items():
        threads = 0
        for key, status in by_process[process]:
            if status.thread:
                threads += 1
                its_crew = name if crew is None else crew
                named[f"{name}, thread {threads}"] = Track(key, status, its_crew)
            else:
                named[name] = Track(key, status, crew)
    return named


def _name_processes(
    processes: dict[str, ProcessStatus], working: set[str]
) -> dict[str, tuple[str, str | None]]:
    """The name and the crew of each working process, parents first."""
    children = collections.defaultdict(list)
    for key in sorted(working, key=lambda key: (processes[key].started, processes[key].pid)):
        parent = processes[key].parent
        while parent in processes and parent not in working:
            parent = processes[parent].parent
        children[parent if parent in working else ""].append(key)

    names: dict[str, tuple[str, str | None]] = {}
    uses: collections.Counter[str] = collections.Counter()

    def name_children(parent: str, prefix: str, crew: str) -> None:
        unranked = [key for key in children[parent] if processes[key].rank is None]
        for key in children[parent]:
            if processes[key].rank is not None:
                rank = f"rank {processes[key].rank}"
                uses[rank] += 1
                names[key] = (rank if uses[rank] == 1 else f"{rank} of job {uses[rank]}"), None
            elif not parent and len(unranked) == 1:
                names[key] = "main", None
            else:
                names[key] = f"{prefix}process {unranked.index(key) + 1}", crew
            name, its_crew = names[key]
            name_children(key, f"{name}, ", name if its_crew is None else its_crew)

    name_children("", "", "")
    return names
