"""Seeds the global generators for `--seed`.

Each library is seeded as it is imported, so the script's own calls win.
"""

from __future__ import annotations

import contextlib
import hashlib
import itertools
import os
import random
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from . import ranks

VARIABLE = "_XPU_COMPILE_ENABLE_SEED"
# A folder with an empty file for each command that a shell has started, to count repeats.
LEDGER = "_XPU_COMPILE_ENABLE_LEDGER"
_DESCENT = "_XPU_COMPILE_ENABLE_DESCENT"  # which worker of its program this process is
_BRANCH = "_XPU_COMPILE_ENABLE_BRANCH"  # which child program, or which repeat of a command
_STARTED_BY = "_XPU_COMPILE_ENABLE_STARTED_BY"  # the id of a process that has named this one

SEEDS = range(2**32)  # what NumPy and PYTHONHASHSEED take
STANDARD_VARIABLES = ("PYTHONHASHSEED", "CUBLAS_WORKSPACE_CONFIG")
_KEPT_BY_SHELLS = ("_", "OLDPWD", "SHLVL")


def variables(seed: int, ledger: Path) -> dict[str, str]:
    """The settings that have to be in the environment when the program's first process starts."""
    return {
        VARIABLE: str(seed),
        LEDGER: str(ledger),
        _DESCENT: "",
        _BRANCH: "",
        _STARTED_BY: f"exec {os.getpid()}",
        "PYTHONHASHSEED": str(seed),
        "CUBLAS_WORKSPACE_CONFIG": os.environ.get("CUBLAS_WORKSPACE_CONFIG") or ":4096:8",
    }


def seed_this_process() -> None:
    # Imported only here, since `status` has to start where wrapt is missing.
    from . import entropy, lineage, wrapping

    if repeats := _count_repeats():
        for name in (_BRANCH, lineage.VARIABLE):
            os.environ[name] = f"{os.environ.get(name, '')}/repeat {repeats}"
    rank = ranks.rank()
    of_rank = (int(os.environ[VARIABLE]) + rank.number) % len(SEEDS)
    machine = f"/machine {rank.machine}" if rank.machine else ""
    seeds = _Seeds(of_rank, machine + os.environ.get(_BRANCH, ""))
    seeds.begin()
    lineage.follow_threads_and_tasks()
    entropy.derive_from(f"{of_rank}{machine}")
    wrapping.after_import("numpy.random", lambda module: module.seed(seeds.own()))
    wrapping.after_import("torch", lambda torch: _set_up_torch(torch, seeds.own()))
    wrapping.attach("worker-start", seeds.start_worker)
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=seeds.count_a_child, after_in_child=seeds.become_the_child)


def variables_for_child(environment: Mapping[str, str]) -> dict[str, str]:
    """The variables that give a program which is about to start random streams of its own."""
    from . import callers, lineage

    has_another = ranks.rank(environment) != ranks.rank() or "RANK" not in os.environ
    is_a_rank = has_another and bool(environment.get("RANK") or ranks.rank(environment).number)
    if not is_a_rank and callers.is_a_launcher():
        return {}  # like a shell's commands, its children keep the seed unless they repeat
    found = {_STARTED_BY: str(os.getpid())}
    if not (is_a_rank and callers.calling_library()):
        found[lineage.VARIABLE] = lineage.next_name("process")
    if not is_a_rank:  # a rank gets the seed plus its number
        found[_BRANCH] = found[lineage.VARIABLE]
    return found


def _count_repeats() -> int:
    """How often this very command has been started before, by something that did not name it."""
    if os.environ.pop(_STARTED_BY, "") in (f"exec {os.getpid()}", str(os.getppid())):
        return 0
    import psutil

    settings = sorted(item for item in os.environ.items() if item[0] not in _KEPT_BY_SHELLS)
    command = ascii([psutil.Process().cmdline(), os.getcwd(), settings])
    ledger, name = Path(os.environ[LEDGER]), hashlib.sha256(command.encode()).hexdigest()
    with contextlib.suppress(FileNotFoundError):  # the run is over, or is on another machine
        ledger.mkdir(0o700, exist_ok=True)
        for count in itertools.count():
            with contextlib.suppress(FileExistsError):
                (ledger / f"{name}-{count}").touch(exist_ok=False)
                return count
    return 0


class _Seeds:
    """Gives each worker a seed of its own, from its place among the processes that were started."""

    def __init__(self, of_rank: int, branch: str) -> None:
        self._of_rank, self._branch, self._children = of_rank, branch, 0
        self._descent = os.environ.get(_DESCENT, "")

    def begin(self) -> None:
        from . import lineage

        lineage.become_a_worker(self._descent)
        random.seed(self.own())

    def own(self) -> int:
        """This process's seed. For a program's first process, it is the rank's seed itself."""
        return zlib.crc32(f"{self._branch}{self._descent}".encode(), self._of_rank)

    def count_a_child(self) -> None:
        self._children += 1

    def become_the_child(self) -> None:
        self._descent, self._children = self._of_last_child(), 0
        os.environ[_DESCENT] = self._descent  # in case that it goes on to exec a program
        self.begin()  # Python has just reseeded `random` from the system

    def start_worker(self, start: Any, *args: Any, **kwargs: Any) -> None:
        """Start a worker. A spawned one seeds itself when only the environment has reached it."""
        self.count_a_child()
        os.environ.update({_DESCENT: self._of_last_child(), _STARTED_BY: str(os.getpid())})
        try:
            start(*args, **kwargs)
        finally:
            os.environ[_DESCENT] = self._descent
            os.environ.pop(_STARTED_BY, None)

    def _of_last_child(self) -> str:
        return f"{self._descent}/{self._children}"


def _set_up_torch(torch: Any, seed: int) -> None:
    torch.manual_seed(seed)
    torch.use_deterministic_algorithms(True)
    torch.backends.cudnn.benchmark = False
    # Filling each new tensor with NaN costs time, and only exposes code that reads it unwritten.
    torch.utils.deterministic.fill_uninitialized_memory = False
