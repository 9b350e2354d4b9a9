"""Checks each route by itself. `auto` would hide a wrong kernel behind the plain route."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

import xpu_compile_enable as xce

from ..._engine import dispatch
from ...ops.samples import Sample
from ...runtime import choices
from ...runtime.errors import CannotBuild
from .judging import Judgement, judge, rounded

ROUTES = ("triton", "torch")
DTYPES = (torch.float32, torch.float16, torch.bfloat16)
CANNOT_BUILD = "cannot build"


@contextlib.contextmanager
def watching(report: dict[str, Any]) -> Iterator[None]:
    """Writes to the report what served the calls in this block, and why."""
    dispatch.served.clear()
    choices.taken.clear()
    yield
    taken = sorted(choices.taken)
    if not dispatch.served:
        taken = [choices.Choice("stock", "its kernel repeats here, and ours would be no faster")]
    elif not taken:
        taken = [choices.Choice("torch", "it needs no kernel of ours")]
    report["route"] = "+".join(dict.fromkeys(choice.route for choice in taken))
    report["route_reason"] = "; ".join(dict.fromkeys(choice.reason for choice in taken))


def findings(sample: Sample, device: torch.device) -> dict[str, dict[str, Judgement]]:
    """Check each route in each type. The result is by route, and then by dtype."""
    xce.disable()
    torch.use_deterministic_algorithms(False)
    exact = sample.run("cpu", torch.float64)
    torch.use_deterministic_algorithms(True)
    found = {}
    for route in ROUTES:
        with contextlib.suppress(RuntimeError):  # the report lists a failed patch
            xce.enable(devices=device.type, route=route)
        found[route] = {
            str(dtype).removeprefix("torch."): _finding(sample, device, dtype, exact)
            for dtype in DTYPES
        }
    return found


def _finding(
    sample: Sample, device: torch.device, dtype: torch.dtype, exact: list[Tensor]
) -> Judgement:
    expected: list[Any] = rounded(exact, dtype)
    obstacles = []

    def forward(*inputs: Tensor) -> Tensor:
        dispatch.served.clear()
        output = sample.function(*inputs)
        if not dispatch.served:  # a stock forward's rounding is not the route's doing
            expected[0] = None
        return output

    def compute() -> list[Tensor]:
        try:
            return sample._replace(function=forward).run(device, dtype)
        except RuntimeError as error:
            if isinstance(error, CannotBuild):
                obstacles.append(f"{CANNOT_BUILD}: {error.__cause__!r:.200}")
            elif dtype != torch.float32 and "not implemented for" in str(error):
                obstacles.append("a stock kernel lacks this dtype")
            raise

    finding = judge(compute, expected, runs=2)
    return Judgement("skipped", obstacles[0], finding.traceback) if obstacles else finding


def summary(by_dtype: dict[str, Judgement]) -> str:
    """One word for a route's column."""
    if failures := [finding.verdict for finding in by_dtype.values() if finding.is_a_failure]:
        return failures[0]
    if any(finding.detail.startswith(CANNOT_BUILD) for finding in by_dtype.values()):
        return "unbuilt"
    return by_dtype["float32"].verdict


def what_triton_needs(device: torch.device) -> str:
    if device.type == "cuda":
        return "the triton package that comes with torch, a C compiler and Python's headers"
    triton = "Intel's Triton, which comes with torch's XPU builds"
    if sys.platform == "win32":
        return (
            f"{triton}, Visual Studio's C++ compiler (start from its x64 Native Tools prompt), and "
            "the Level Zero SDK, with LEVEL_ZERO_V1_SDK_PATH and ZE_PATH set to its folder"
        )
    return (
        f"{triton}, a C++ compiler, and the headers of Python and Level Zero "
        "(on Ubuntu: apt install g++ python3-dev libze-dev)"
    )
