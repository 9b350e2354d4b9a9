"""A formula that can be fused, with all that is fixed about its call."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..._core.undo import Function


class Step(NamedTuple):
    function: Function  # takes the operands as tensors, and then the options
    options: tuple[Any, ...]
    working: torch.dtype
    result: torch.dtype
    spelling: str = ""  # of the options, so that 0.0 and -0.0 do not share a kernel

    def on_tensors(self, operands: Sequence[Any], device: torch.device) -> Tensor:
        """Run it one operation at a time. An operand may be a number."""
        tensors = [_as_tensor(operand, self.working, device) for operand in operands]
        return self.function(*tensors, *self.options).to(self.result)


def _as_tensor(value: Any, dtype: torch.dtype, device: torch.device) -> Tensor:
    if isinstance(value, Tensor):
        return value.to(dtype)
    if abs(value) > torch.finfo(dtype).max:  # torch would refuse to round it
        value *= torch.inf
    return torch.scalar_tensor(value, dtype=dtype, device=device)
