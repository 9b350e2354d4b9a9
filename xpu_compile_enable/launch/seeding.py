"""What `--seed` sets. Each library is seeded as it is imported, so the script's own calls win."""

from __future__ import annotations

import os
import random
import zlib
from typing import Any, Callable

VARIABLE = "_XPU_COMPILE_ENABLE_SEED"
_DESCENT = "_XPU_COMPILE_ENABLE_DESCENT"
SEEDS = range(2**32)  # what NumPy and PYTHONHASHSEED take
STANDARD_VARIABLES = ("PYTHONHASHSEED", "CUBLAS_WORKSPACE_CONFIG")
# The first of these that is set gives the rank.
_RANK_VARIABLES = (
    "RANK",
    "LOCAL_RANK",
    "OMPI_COMM_WORLD_RANK",
    "PMI_RANK",
    "SLURM_PROCID",
    "PMIX_RANK",
    "PALS_RANKID",
)


def variables(seed: int) -> dict[str, str]:
    """The settings that have to be in the environment when a process starts."""
    workspace = os.environ.get("CUBLAS_WORKSPACE_CONFIG") or ":4096:8"
    ours = {VARIABLE: str(seed), _DESCENT: ""}
    return {**ours, "PYTHONHASHSEED": str(seed), "CUBLAS_WORKSPACE_CONFIG": workspace}


def rank_variables() -> list[str]:
    return [os.environ.get(name, "") for name in _RANK_VARIABLES]


def rank() -> int:
    return next((int(value) for value in rank_variables() if value.isdecimal()), 0)


def seed_this_process() -> None:
    import wrapt  # only here, since `status` has to start where it is missing

    from . import entropy, lineage

    of_rank = (int(os.environ[VARIABLE]) + rank()) % len(SEEDS)
    seeds = _Seeds(of_rank, os.environ.get(_DESCENT, ""), lineage.become_a_worker)
    seeds.begin()
    lineage.follow_threads_and_tasks()
    entropy.derive_from(of_rank)
    wrapt.register_post_import_hook(lambda module: module.seed(seeds.own()), "numpy.random")
    wrapt.register_post_import_hook(lambda torch: _set_up_torch(torch, seeds.own()), "torch")
    wrapt.register_post_import_hook(
        lambda module: wrapt.wrap_function_wrapper(module.BaseProcess, "start", seeds.start_worker),
        "multiprocessing.process",
    )
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=seeds.count_a_child, after_in_child=seeds.become_the_child)


class _Seeds:
    """Gives each worker a seed of its own, from its place among the processes that were started."""

    def __init__(self, of_rank: int, descent: str, announce: Callable[[str], None]) -> None:
        self._of_rank, self._descent, self._children = of_rank, descent, 0
        self._announce = announce

    def begin(self) -> None:
        self._announce(self._descent)
        random.seed(self.own())

    def own(self) -> int:
        return zlib.crc32(self._descent.encode(), self._of_rank)  # with no descent, the rank's

    def count_a_child(self) -> None:
        self._children += 1

    def become_the_child(self) -> None:
        self._descent, self._children = self._of_last_child(), 0
        self.begin()  # Python has just reseeded `random` from the system

    def start_worker(self, start: Any, _process: Any, args: Any, kwargs: Any) -> None:
        """A spawned worker seeds itself when only the environment has reached it."""
        self.count_a_child()
        os.environ[_DESCENT] = self._of_last_child()
        try:
            start(*args, **kwargs)
        finally:
            os.environ[_DESCENT] = self._descent

    def _of_last_child(self) -> str:
        return f"{self._descent}/{self._children}"


def _set_up_torch(torch: Any, seed: int) -> None:
    torch.manual_seed(seed)
    torch.use_deterministic_algorithms(True)
    torch.backends.cudnn.benchmark = False
    # Filling each new tensor with NaN costs time, and only exposes code that reads it unwritten.
    torch.utils.deterministic.fill_uninitialized_memory = False
