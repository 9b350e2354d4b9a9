"""What does determinism cost under torch.compile, and does compiled training repeat?

Several processes compile side by side, each with empty caches. Then they take turns to be timed.
"""

from __future__ import annotations

import argparse
import contextlib
import json
import multiprocessing
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from multiprocessing.connection import Connection
from typing import Any, Callable

import models
import torch
import torch._inductor.config
import torch.nn.functional as F
from measuring import parser_for, save, set_mode, wall_ms
from training import stepper, weights_hash

from xpu_compile_enable.ops.catalog import FAMILIES
from xpu_compile_enable.ops.samples import Sample, of_shape

MODELS = ("mask_rcnn", "deeplabv3", "lraspp")
CASES = (
    "interpolate bilinear", "interpolate bicubic", "interpolate bilinear antialias",
    "interpolate nearest", "pad reflect 2-D", "pad replicate 2-D", "adaptive_avg_pool2d",
    "adaptive_max_pool2d", "max_pool3d", "avg_pool3d", "cross_entropy", "gather of tokens",
    "gather of neighbours", "index_add into 100,000 rows", "roi_align box_head",
    "grid_sample smooth", "grid_sample attention", "cumsum", "one negation",
)  # fmt: skip
SMALL_CASES = ("interpolate bilinear", "gather of neighbours")
# The catalog has no benchmark for these operators, since their eager kernels are stock's.
_ONLY_COMPILED = (
    Sample(
        "interpolate nearest", partial(F.interpolate, size=(200, 304)), of_shape(2, 256, 100, 152)
    ),
    Sample("cumsum", partial(torch.cumsum, dim=0), of_shape(1_000_003)),
    Sample("one negation", torch.neg, of_shape(8)),  # what any compiled call costs
)
ROUNDS = 3
LOSS_TOLERANCE = 0.01  # relative: rounding changes which boxes a detector samples

Record = dict[str, Any]
# A job yields once when it has compiled, and then yields the milliseconds of each round of timing.
Job = Iterator[Record]


def operator_job(names: tuple[str, ...], mode: str, options: argparse.Namespace) -> Job:
    kind = "SAMPLES" if options.small else "BENCHMARKS"
    listed = [sample for family in FAMILIES for sample in getattr(family.module, kind)]
    samples = {sample.name: sample for sample in (*listed, *_ONLY_COMPILED)}
    torch._dynamo.config.cache_size_limit = len(CASES)  # Dynamo counts all partials as one function
    calls = {}
    for name in names:
        function = samples[name].function
        compiled = torch.compile(function, fullgraph=True, dynamic=False)
        _both_passes(samples[name], compiled, options.device)()
        calls[name, f"{mode} compiled"] = compiled
        if mode == "ours":
            calls[name, "ours eager"] = function
    yield {}
    while True:
        yield {
            (name, column): wall_ms(_both_passes(samples[name], f, options.device), options.device)
            for (name, column), f in calls.items()
        }


def _both_passes(sample: Sample, function: Callable[..., Any], device: str) -> Callable[[], Any]:
    with torch.device(device):
        inputs = sample.placed(device, torch.float32)
    leaves = [tensor for tensor in inputs if tensor.requires_grad]
    incoming = torch.randn_like(function(*inputs))
    return lambda: torch.autograd.grad(function(*inputs), leaves, incoming)


def model_job(name: str, mode: str, options: argparse.Namespace) -> Job:
    torch._inductor.config.fallback_random = True  # eager's random numbers, to compare the losses
    build = partial(models.build, name, small=options.small, device=options.device)
    with torch.no_grad():
        model, batch, loss_of, _ = build()
        eager_loss = loss_of(model, *batch).item()
    model, batch, loss_of, optimizer = build()
    untrained, start = weights_hash(model), time.perf_counter()
    step = stepper(model, batch, torch.compile(loss_of), optimizer, torch.device(options.device))
    losses = [step()[0] for _ in range(options.steps)]
    if weights_hash(model) == untrained:
        raise RuntimeError("the weights did not change")
    yield {
        "hash": weights_hash(model),
        "first_loss": losses[0],
        "eager_loss": eager_loss,
        "compiling_s": round(time.perf_counter() - start),
    }
    while True:
        seconds = [step()[1] for _ in range(6)][1:]
        yield {(name, f"{mode} compiled"): 1000 * statistics.median(seconds)}


def _work(pipe: Connection, job: Any, subject: Any, mode: str, options: argparse.Namespace) -> None:
    set_mode(mode, options.device)
    for record in job(subject, mode, options):
        if options.device != "cpu":
            getattr(torch, options.device).empty_cache()  # for the other processes
        pipe.send(record)
        pipe.recv()


class Worker:
    """A job in a process of its own. If it fails or is late, the other jobs still report."""

    def __init__(self, job: Any, subject: Any, mode: str, options: argparse.Namespace) -> None:
        self.subject, self.mode, self.failed = subject, mode, False
        self._cache = tempfile.TemporaryDirectory()
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = os.environ["TRITON_CACHE_DIR"] = self._cache.name
        context = multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(target=_work, args=(theirs, job, subject, mode, options))
        self._process.start()
        theirs.close()

    def answer(self, seconds: float) -> Record | None:
        with contextlib.suppress(EOFError):
            if self._pipe.poll(max(seconds, 0)):
                return self._pipe.recv()
        print(f"{self.mode} failed or was late: {self.subject}", flush=True)
        self.failed = True
        self.stop()
        return None

    def time(self, seconds: float) -> Record:
        if self.failed:
            return {}
        self._pipe.send("your turn")
        return self.answer(seconds) or {}

    def stop(self) -> None:
        self._process.kill()
        self._process.join()
        with contextlib.suppress(OSError):  # Inductor's own workers may still be writing
            self._cache.cleanup()


def _start(part: str, options: argparse.Namespace) -> list[Worker]:
    if part in MODELS:
        return [Worker(model_job, part, mode, options) for mode in ("stock", "ours", "ours")]
    shares = [SMALL_CASES] if options.small else [CASES[::2], CASES[1::2]]
    return [Worker(operator_job, s, mode, options) for s in shares for mode in ("stock", "ours")]


def _judge(runs: list[Record | None]) -> Record:
    first, second = runs
    if not (first and second):
        return {"weights": "failed", "loss_agrees": False}
    return {
        **first,
        "weights": "identical" if first["hash"] == second["hash"] else "differ",
        "loss_agrees": abs(first["first_loss"] / first["eager_loss"] - 1) < LOSS_TOLERANCE,
    }


def measure(workers: list[Worker], options: argparse.Namespace) -> dict[str, Record]:
    deadline = time.monotonic() + options.patience
    compiled = {worker: worker.answer(deadline - time.monotonic()) for worker in workers}
    results = {
        name: _judge([run for w, run in compiled.items() if (w.subject, w.mode) == (name, "ours")])
        for name in options.part
        if name in MODELS
    }
    print(json.dumps(results), flush=True)
    # Each model has two workers in the mode "ours", for comparing weights. Only one is timed.
    timed = {(worker.subject, worker.mode): worker for worker in workers}
    times: dict[tuple[str, str], list[float]] = {}
    for _ in range(ROUNDS):
        for worker in timed.values():
            for (name, column), ms in worker.time(options.patience).items():
                times.setdefault((name, column), []).append(ms)
                median = round(statistics.median(times[name, column]), 3)
                results.setdefault(name, {}).setdefault("ms", {})[column] = median
        save(options, results)
    return results


def main() -> None:
    parser = parser_for(__doc__)
    parts = ("operators", *MODELS)
    parser.add_argument("--part", nargs="+", choices=parts, default=parts)
    parser.add_argument("--small", action="store_true", help="thin models, and two small cases")
    parser.add_argument("--steps", type=int, default=6, help="before the weights are compared")
    parser.add_argument("--patience", type=float, default=1800, help="seconds for compiling")
    options = parser.parse_args()
    if options.steps < 1:
        parser.error("--steps must be at least 1")
    if not getattr(torch, options.device).is_available():
        parser.error(f"torch finds no {options.device} device")
    os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "4")  # the processes share the cores
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    workers = [worker for part in options.part for worker in _start(part, options)]
    try:
        results = measure(workers, options)
    finally:
        for worker in workers:
            worker.stop()
    for name, result in results.items():
        print(name, json.dumps(result))
    verdicts = [result for name, result in results.items() if name in MODELS]
    if not all(one["weights"] == "identical" and one["loss_agrees"] for one in verdicts):
        sys.exit("compiled training did not repeat, or its first loss was not eager's")
    if any(worker.failed for worker in workers):
        sys.exit("some figures are missing")


if __name__ == "__main__":
    main()
