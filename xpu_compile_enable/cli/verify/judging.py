"""The one way in which stock torch, the plugin and each route are judged."""

from __future__ import annotations

import traceback
from collections.abc import Sequence
from typing import Callable, Literal, NamedTuple

import torch
from torch import Tensor

from ..errors import first_line

# Of the largest value in a result, by the result's dtype.
_TOLERANCES = {torch.float32: 1e-4, torch.float16: 4e-3, torch.bfloat16: 3e-2}


class Judgement(NamedTuple):
    verdict: Literal["ok", "raises", "varies", "wrong", "skipped"]
    detail: str = ""
    traceback: str = ""

    @property
    def is_a_failure(self) -> bool:
        return self.verdict not in ("ok", "skipped")


def judge(
    compute: Callable[[], list[Tensor]], expected: Sequence[Tensor | None] | None, runs: int
) -> Judgement:
    """Compute several times, and compare with `expected` and with each other."""
    try:
        first, *others = ([part.cpu() for part in compute()] for _ in range(runs))
    except Exception as error:
        cause = first_line(error).partition(", but you set")[0]
        return Judgement("raises", cause, traceback.format_exc())
    if not all(part.isfinite().all() for part in first):
        return Judgement("wrong", "a value is not finite")
    for index, (actual, right) in enumerate(zip(first, expected or ())):
        if right is not None and (fault := _difference(actual, right)):
            return Judgement("wrong", f"result {index} {fault}")
    if not all(all(map(torch.equal, first, other)) for other in others):
        return Judgement("varies", "the same inputs gave different bits")
    return Judgement("ok")


def rounded(results: list[Tensor], dtype: torch.dtype = torch.float32) -> list[Tensor]:
    return [result.to(dtype) if result.is_floating_point() else result for result in results]


def _difference(actual: Tensor, right: Tensor) -> str | None:
    if actual.shape != right.shape:
        return f"has the shape {tuple(actual.shape)}, not {tuple(right.shape)}"
    if actual.dtype != right.dtype:
        return f"is {actual.dtype}, not {right.dtype}"
    error = (actual.double() - right.double()).abs().max().item()
    if error > _TOLERANCES.get(right.dtype, 0) * right.abs().max().item():
        return f"differs from the CPU's by {error:.3g}"
    return None
