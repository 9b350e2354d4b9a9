"""Under determinism, F.pad imports a module for "replicate" on a GPU, and that breaks the graph."""

from __future__ import annotations

import contextlib
from typing import Any

import torch
import torch.nn.functional as F

from .._core.patch import Unsupported
from .._core.probes import mentions
from .._core.settings import Settings
from .._core.undo import Function, Undo
from . import private


def keep_in_the_graph(settings: Settings, undo: Undo) -> None:
    """Have Dynamo record a call of F.pad without tracing into it, as it does for F.interpolate."""

    def pad_too(original: Function, function: Any) -> bool:
        ours = function is F.pad and torch.are_deterministic_algorithms_enabled()
        return ours or original(function)

    wanted = settings.devices - {"cpu"} and "pad" not in settings.skip
    with contextlib.suppress(Unsupported):  # the graph then breaks, which costs only time
        if wanted and not mentions(F.pad, "is_compiling"):  # later torch avoids the import
            undo.wrap(*private.in_graph_rule(), pad_too)
