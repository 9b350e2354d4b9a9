"""What `--seed` sets. Each library is seeded as it is imported, so the script's own calls win."""

from __future__ import annotations

import itertools
import os
import random
from typing import Any

VARIABLE = "_XPU_COMPILE_ENABLE_SEED"
SEEDS = range(2**32)  # what NumPy and PYTHONHASHSEED take
_RANK_VARIABLES = ("RANK", "LOCAL_RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "SLURM_PROCID")


def variables(seed: int) -> dict[str, str]:
    """The part that has to be in the environment when a process starts."""
    workspace = os.environ.get("CUBLAS_WORKSPACE_CONFIG") or ":4096:8"
    return {VARIABLE: str(seed), "PYTHONHASHSEED": str(seed), "CUBLAS_WORKSPACE_CONFIG": workspace}


def rank_variables() -> list[str]:
    return [os.environ.get(name, "") for name in _RANK_VARIABLES]


def rank() -> int:
    return next((int(value) for value in rank_variables() if value.isdecimal()), 0)


def seed_this_process() -> None:
    from wrapt import register_post_import_hook  # `status` has to start where this is missing

    seed = (int(os.environ[VARIABLE]) + rank()) % len(SEEDS)
    random.seed(seed)
    register_post_import_hook(lambda module: module.seed(seed), "numpy.random")
    register_post_import_hook(lambda torch: _set_up_torch(torch, seed), "torch")
    if hasattr(os, "register_at_fork"):  # Python reseeds a forked child from the system
        forks = itertools.count()
        os.register_at_fork(
            before=lambda: next(forks), after_in_child=lambda: random.seed(f"{seed} {next(forks)}")
        )


def _set_up_torch(torch: Any, seed: int) -> None:
    torch.manual_seed(seed)
    torch.use_deterministic_algorithms(True)
    torch.backends.cudnn.benchmark = False
    # Filling each new tensor with NaN costs time, and only exposes code that reads it unwritten.
    torch.utils.deterministic.fill_uninitialized_memory = False
