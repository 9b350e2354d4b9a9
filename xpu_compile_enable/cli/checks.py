"""The rows of `verify`, and the one way in which stock torch and the plugin are both judged."""

from __future__ import annotations

import importlib
import traceback
from typing import Callable, Literal, NamedTuple

import torch
from torch import Tensor

from . import workloads
from .errors import first_line
from .operator_cases import CASES, NMS, TORCHVISION_CASES, Case

_HALF_PRECISIONS = (torch.float16, torch.bfloat16)
# Of the largest value in a result, by the result's dtype.
_TOLERANCES = {torch.float32: 1e-4, torch.float16: 4e-3, torch.bfloat16: 3e-2}
# The plugin replaces only their backward, and XPU has no forward before torch 2.7.
_STOCK_FORWARDS = ("torchvision::roi_pool", "torchvision::deform_conv2d")


class Finding(NamedTuple):
    verdict: Literal["ok", "raises", "varies", "wrong", "skipped"]
    detail: str = ""
    traceback: str = ""


class Check(NamedTuple):
    name: str
    patch: str
    compute: Callable[[torch.device], list[Tensor]]
    reference: Callable[[], list[Tensor]] | None = None  # on the CPU, in float64
    runs: int = 3
    needs: str | None = None  # a module that may be absent
    is_a_model: bool = False

    def obstacle(self) -> str | None:
        """Why this check cannot run here."""
        try:
            if self.needs:
                importlib.import_module(self.needs)
        except ImportError as error:
            return first_line(error)
        return None


def judge(check: Check, device: torch.device, expected: list[Tensor] | None) -> Finding:
    """Compute several times, and compare with `expected` and with each other."""
    try:
        first, *others = ([part.cpu() for part in check.compute(device)] for _ in range(check.runs))
    except Exception as error:
        if _lacks_stock_forward(error):
            return Finding("skipped", f"this torch has no such operator on {device.type}")
        return Finding(
            "raises", first_line(error).partition(", but you set")[0], traceback.format_exc()
        )
    if not all(part.isfinite().all() for part in first):
        return Finding("wrong", "a value is not finite")
    for index, (actual, right) in enumerate(zip(first, expected or ())):
        if fault := _difference(actual, right):
            return Finding("wrong", f"result {index} {fault}")
    if not all(all(map(torch.equal, first, other)) for other in others):
        return Finding("varies", "the same inputs gave different bits")
    return Finding("ok")


def _lacks_stock_forward(error: Exception) -> bool:
    named = any(f"'{name}'" in first_line(error) for name in _STOCK_FORWARDS)
    return named and isinstance(error, NotImplementedError)


def _difference(actual: Tensor, right: Tensor) -> str | None:
    if actual.shape != right.shape:
        return f"has the shape {tuple(actual.shape)}, not {tuple(right.shape)}"
    if actual.dtype != right.dtype:
        return f"is {actual.dtype}, not {right.dtype}"
    error = (actual.double() - right.double()).abs().max().item()
    if error > _TOLERANCES.get(right.dtype, 0) * right.abs().max().item():
        return f"differs from the CPU's by {error:.3g}"
    return None


def _rounded(results: list[Tensor]) -> list[Tensor]:
    return [result.float() for result in results]


def _operator_check(case: Case) -> Check:
    return Check(case.name, case.patch, case.run, lambda: _rounded(case.run("cpu", torch.float64)))


def _autocast_check(case: Case) -> Check:
    """CUDA's rule: a first argument in half precision, sums in float32, its dtype returned."""

    def with_first(convert: Callable[[Tensor], Tensor]) -> Case:
        first, *rest = (*case.learned, *case.fixed)
        if case.learned:
            return case._replace(learned=(convert(first),), fixed=tuple(rest))
        return case._replace(fixed=(convert(first), *rest))

    def compute(half: torch.dtype, device: torch.device) -> list[Tensor]:
        # The forward alone: a backward does not run under autocast.
        function = torch.autocast(device.type, half)(case.function)
        return with_first(lambda first: first.to(half))._replace(function=function).run(device)

    def reference(half: torch.dtype) -> list[Tensor]:
        results = with_first(lambda first: first.to(half).double()).run("cpu", torch.float64)
        return [result.to(half) if result.is_floating_point() else result for result in results]

    return Check(
        f"autocast {case.name}",
        "autocast",
        lambda device: [part for half in _HALF_PRECISIONS for part in compute(half, device)],
        lambda: [part for half in _HALF_PRECISIONS for part in reference(half)],
    )


CHECKS = (
    *map(_operator_check, CASES),
    *map(_autocast_check, (NMS, *TORCHVISION_CASES)),
    Check(
        "sparse embeddings",
        "sparse_embedding",
        workloads.train_sparse_embeddings,
        lambda: _rounded(workloads.train_sparse_embeddings("cpu", torch.float64)),
    ),
    Check(
        "detectron2 EventStorage",
        "event_storage",
        workloads.log_outside_an_event_storage,
        needs="detectron2.utils.events",
    ),
    Check(
        "Mask R-CNN, trained twice", "roi_align", workloads.train_mask_rcnn, runs=2, is_a_model=True
    ),
)
