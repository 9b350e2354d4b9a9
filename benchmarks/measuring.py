"""What the operator benchmarks share: modes, timing, peak memory and tables."""

from __future__ import annotations

import argparse
import contextlib
import os
import statistics
import timeit
from collections.abc import Iterable, Iterator, Sequence
from typing import Callable, NamedTuple

import torch
from torch import Tensor

import xpu_compile_enable as xce

os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")


class Problem(NamedTuple):
    forward: Callable[[], Tensor]
    leaves: Sequence[Tensor]


class Cost(NamedTuple):
    backward_ms: float
    both_ms: float
    peak_mib: float  # beyond the arguments and the incoming gradient; NaN on the CPU


def parser_for(description: str | None, cases: Iterable[str]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--device", required=True, choices=["xpu", "cuda", "cpu"])
    parser.add_argument("--cases", nargs="+", choices=list(cases), default=list(cases))
    return parser


@contextlib.contextmanager
def mode(route: str | None, device: str) -> Iterator[None]:
    """Determinism with the plugin on this route. None is stock torch, without either."""
    if route:
        xce.enable(devices=device, route=route)
    else:
        xce.disable()
    torch.use_deterministic_algorithms(bool(route))
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(False)


def median_ms(function: Callable[[], object], device: str) -> float:
    if device == "cpu":
        return 1000 * statistics.median(timeit.repeat(function, number=1, repeat=3))
    from triton.testing import do_bench

    return do_bench(function, return_mode="median")


def cost_of(problem: Problem, route: str | None, device: str) -> Cost:
    # A training step hands its backward to autograd's thread once, not once for each operator.
    with mode(route, device), torch.autograd.set_multithreading_enabled(False):
        output = problem.forward()
        incoming = torch.randn_like(output)

        def both_passes() -> object:
            output = problem.forward()
            return output, torch.autograd.grad(output, problem.leaves, incoming)

        def backward(output: Tensor = output) -> object:
            return torch.autograd.grad(output, problem.leaves, incoming, retain_graph=True)

        # A compiled backward gives its buffers away, so it cannot be repeated.
        backward_ms = float("nan") if route == "torchvision" else median_ms(backward, device)
        del output, backward
        return Cost(backward_ms, median_ms(both_passes, device), _peak_mib(both_passes, device))


def _peak_mib(function: Callable[[], object], device: str) -> float:
    if device == "cpu":
        return float("nan")
    gpu = getattr(torch, device)
    gpu.reset_peak_memory_stats()
    before = gpu.memory_allocated()
    function()
    return (gpu.max_memory_allocated() - before) / 2**20


def random_boxes(count: int, sides: tuple[int, int], image: tuple[float, float]) -> Tensor:
    """Boxes that lie uniformly inside two images of this width and height, half in each."""
    size = sides[0] + torch.rand(count, 2) * (sides[1] - sides[0])
    corner = torch.rand(count, 2) * (torch.tensor(image) - size)
    return torch.cat([torch.arange(count)[:, None] * 2 // count, corner, corner + size], dim=1)


def print_header(device: str, *columns: str) -> None:
    name = "CPU" if device == "cpu" else getattr(torch, device).get_device_name()
    print(f"\n{name}, torch {torch.__version__}\n")
    print_row(*columns)
    print("|---" * len(columns) + "|")


def print_row(*cells: str) -> None:
    print("| " + " | ".join(cells) + " |", flush=True)
