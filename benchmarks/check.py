"""What does `check` cost? A Mask R-CNN step: plain, recorded, and under DebugMode with hashes.

All three run in one process, with determinism and the plugin on. DebugMode hashes only the
outputs, as it does by default, and needs torch 2.10.
"""

from __future__ import annotations

import contextlib
import statistics
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Callable

import measuring
import models
import torch

from xpu_compile_enable.recording import hooks
from xpu_compile_enable.recording.recorder import Recorder

ROUNDS = 3
STEPS = 3  # in a round


@contextlib.contextmanager
def recorded() -> Iterator[None]:
    """With everything that a run pays for: the last wait for the device, and the file."""
    with tempfile.TemporaryDirectory() as folder:
        recorder = Recorder(Path(folder) / "events")
        with hooks.recording(recorder):
            yield
        recorder.report()


@contextlib.contextmanager
def debug_mode() -> Iterator[None]:
    from torch.utils._debug_mode import DebugMode

    with DebugMode(), DebugMode.log_tensor_hashes():
        yield


def measure(step: Callable[[], None], mode: Callable[[], Any], device: str) -> tuple[float, float]:
    """The milliseconds of one step, and the peak of memory in MiB."""
    backend = getattr(torch, device)
    if device != "cpu":
        backend.reset_peak_memory_stats()
    backend.synchronize()
    start = time.perf_counter()
    with mode():
        for _ in range(STEPS):
            step()
    backend.synchronize()
    milliseconds = 1000 * (time.perf_counter() - start) / STEPS
    return milliseconds, 0 if device == "cpu" else backend.max_memory_allocated() / 2**20


def main() -> None:
    parser = measuring.parser_for(__doc__)
    parser.add_argument("--small", action="store_true", help="a thin model, for a CPU")
    args = parser.parse_args()

    measuring.set_mode("ours, no fill", args.device)  # as under --seed
    task = models.build("mask_rcnn", small=args.small, device=args.device)
    optimizer = task.optimizer(task.model.parameters(), lr=0.0)  # so every round has the same boxes

    def step() -> None:
        torch.manual_seed(0)
        optimizer.zero_grad()
        task.loss(task.model, *task.batch).backward()
        optimizer.step()

    modes = {"plain": contextlib.nullcontext, "check": recorded, "DebugMode, hashes": debug_mode}
    results = {}
    for name, mode in modes.items():  # each row is printed before the next mode can fail
        rounds = [measure(step, mode, args.device) for _ in range(1 + ROUNDS)][1:]  # one warms up
        milliseconds, peak = (statistics.median(column) for column in zip(*rounds))
        results[name] = {"ms": round(milliseconds, 1), "mib": round(peak)}
        print(name, results[name], flush=True)
        measuring.save(args, results)


if __name__ == "__main__":
    main()
