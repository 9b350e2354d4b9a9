"""Which process of a distributed job this is, by the variables that launchers set."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import NamedTuple

# Of each group, the first that is set counts.
_OF_THE_JOB = ("OMPI_COMM_WORLD_RANK", "PMI_RANK", "SLURM_PROCID", "PMIX_RANK", "PALS_RANKID")
_OF_THE_MACHINE = ("NODE_RANK", "GROUP_RANK")


class Rank(NamedTuple):
    number: int
    machine: int = 0  # where `number` counts only the processes of one machine


def variables(environment: Mapping[str, str] = os.environ) -> list[str]:
    """The values of all the variables that can give a rank."""
    return [environment.get(name, "") for name in ("RANK", "LOCAL_RANK", *_OF_THE_JOB)]


def rank(environment: Mapping[str, str] = os.environ) -> Rank:
    def first_of(*names: str) -> int | None:
        values = (environment.get(name, "") for name in names)
        return next((int(value) for value in values if value.isdecimal()), None)

    if (number := first_of("RANK")) is not None:
        return Rank(number)
    in_job, local = first_of(*_OF_THE_JOB) or 0, first_of("LOCAL_RANK") or 0
    # A job's rank is never below the local one, unless it is that of a machine's launcher.
    if in_job and in_job >= local:
        return Rank(in_job)
    return Rank(local, machine=first_of(*_OF_THE_MACHINE) or in_job)
