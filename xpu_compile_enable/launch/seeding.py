"""What `--seed` sets. Each library is seeded as it is imported, so the script's own calls win."""

from __future__ import annotations

import os
import random
import zlib
from typing import Any

VARIABLE = "_XPU_COMPILE_ENABLE_SEED"
_DESCENT = "_XPU_COMPILE_ENABLE_DESCENT"
SEEDS = range(2**32)  # what NumPy and PYTHONHASHSEED take
_RANK_VARIABLES = ("RANK", "LOCAL_RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "SLURM_PROCID")


def variables(seed: int) -> dict[str, str]:
    """The part that has to be in the environment when a process starts."""
    workspace = os.environ.get("CUBLAS_WORKSPACE_CONFIG") or ":4096:8"
    ours = {VARIABLE: str(seed), _DESCENT: ""}
    return {**ours, "PYTHONHASHSEED": str(seed), "CUBLAS_WORKSPACE_CONFIG": workspace}


def rank_variables() -> list[str]:
    return [os.environ.get(name, "") for name in _RANK_VARIABLES]


def rank() -> int:
    return next((int(value) for value in rank_variables() if value.isdecimal()), 0)


def seed_this_process() -> None:
    import wrapt  # only here, since `status` has to start where it is missing

    seeds = _Seeds((int(os.environ[VARIABLE]) + rank()) % len(SEEDS), os.environ.get(_DESCENT, ""))
    random.seed(seeds.own())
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

    def __init__(self, of_rank: int, descent: str) -> None:
        self._of_rank, self._descent, self._children = of_rank, descent, 0

    def own(self) -> int:
        return zlib.crc32(self._descent.encode(), self._of_rank)  # with no descent, the rank's

    def count_a_child(self) -> None:
        self._children += 1

    def become_the_child(self) -> None:
        self._descent, self._children = self._of_last_child(), 0
        random.seed(self.own())  # Python has just reseeded it from the system

    def start_worker(self, start: Any, _process: Any, args: Any, kwargs: Any) -> None:
        """A spawned one seeds itself before anything but the environment has reached it."""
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
