"""What the auditor needs of a call, whether it is an operator's or a compiled graph's."""

from __future__ import annotations

import abc
from typing import Any

import torch
from torch import Tensor

from ..records.events import Site
from .calls import leaves
from .kinds import Kind
from .log import Log
from .nonfinite import Level, level_of_number
from .repeating import Draws


class Case(abc.ABC):
    """The methods are called in the order in which they stand here. The call runs before `take`."""

    kind: Kind | None  # None for an operator on the CPU, which is only watched for NaN
    changes_inputs: bool
    is_partial = False  # whether `judge` compared only a part of the batch

    def __init__(self, operator: str, site: Site, arguments: list[Any]) -> None:
        self.operator, self.site = operator, site
        values = list(leaves(arguments))
        self.devices = {
            value.device if isinstance(value, Tensor) else value
            for value in values
            if isinstance(value, (Tensor, torch.device))
        }
        gpus = (device for device in self.devices if device.type != "cpu")
        self.device = next(gpus, torch.device("cpu"))
        # A NaN or an infinity that is given as a number, as to `masked_fill`.
        self.asks_for = max(map(level_of_number, values), default=Level.FINITE)
        self.draws: Draws | None = None

    @abc.abstractmethod
    def inputs(self) -> list[Tensor]:
        """Those whose values matter."""

    @abc.abstractmethod
    def keep_inputs(self, *, on_host: bool) -> None:
        """Copy what the call will overwrite."""

    @abc.abstractmethod
    def take(self, returned: Any) -> tuple[list[Tensor], list[Tensor]]:
        """The call's results, and the scratch that it returned beside them."""

    @abc.abstractmethod
    def judge(self, log: Log, *, whole: bool, masked: bool) -> bool:
        """Whether a result is wrong. `masked` says that an input holds minus infinity."""

    @abc.abstractmethod
    def repeat(self, log: Log) -> None:
        """Run the call again, to see whether it varies."""

    def restore_generators(self) -> None:
        if self.draws:
            self.draws.restore()

    def birthplace(self) -> dict[str, Any]:
        """Where a NaN among the results was made."""
        site = self.site
        place = {"file": site.file, "line": site.line, "module": site.module}
        return {"operator": self.operator, **place, "backward": site.backward}
