"""Silences the determinism errors that torch raises while it traces an operator that we serve.

torch calls such an error an alert. Some shape rules and decompositions raise the stock kernel's.
"""

from __future__ import annotations

from typing import Any

from torch import Tensor

from .._core import torch_private
from .._core.patch import Unsupported
from .._core.settings import Settings
from .._core.undo import Function, Undo
from ..ops.catalog import FAMILIES
from . import private


def silence(settings: Settings, undo: Undo) -> None:
    alert = torch_private.python_alert()
    rows = [row for f in FAMILIES if f.name not in settings.skip for row in f.operators]
    silenced = set()
    if "cuda" in settings.devices:
        silenced |= {row.compiled.cuda_alert for row in rows if row.compiled.cuda_alert}

    def unless_silenced(original: Function, caller: str) -> None:
        if caller not in silenced:
            original(caller)

    def decompose_quietly(original: Function, input: Tensor, *args: Any) -> Tensor:
        with Undo() as quiet:  # the alert is not told the device
            if input.device.type in settings.devices:
                quiet.wrap(*alert, lambda original, caller: None)
            return original(input, *args)

    for name in {row.compiled.alerting_decomposition for row in rows} - {""}:
        try:
            undo.wrap(*private.decomposition_named(name), decompose_quietly)
        except Unsupported:  # older torch calls the operator, which still raises on other devices
            sharing = [row for row in rows if row.compiled.alerting_decomposition == name]
            silenced |= {f"{row.stock_error}_out" for row in sharing}
    if silenced:
        undo.wrap(*alert, unless_silenced)
