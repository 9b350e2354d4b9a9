"""What does `check` cost? A training step: plain, recorded, and under DebugMode with hashes.

All modes run in one process, with determinism and the plugin on. DebugMode hashes only the
outputs, as it does by default, and needs torch 2.10.
"""

from __future__ import annotations

import contextlib
import statistics
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Callable, NamedTuple

import measuring
import models
import torch

from xpu_compile_enable.launch.mailbox import Mailbox
from xpu_compile_enable.recording.journal import Journal
from xpu_compile_enable.recording.recorder import Recorder
from xpu_compile_enable.recording.watch import Watch

MODELS = {"Mask R-CNN": "mask_rcnn", "ViT-B": "vit"}


@contextlib.contextmanager
def recorded(kind: type[Journal]) -> Iterator[None]:
    """With all that a run pays for: its progress, the last wait for the device, and the file."""
    with tempfile.TemporaryDirectory() as folder:
        watch = Watch(Mailbox(Path(folder)), "benchmark", kind)
        with watch.this_thread([]):
            yield


@contextlib.contextmanager
def debug_mode() -> Iterator[None]:
    from torch.utils._debug_mode import DebugMode

    with DebugMode(), DebugMode.log_tensor_hashes():
        yield


class Mode(NamedTuple):
    context: Callable[[], Any]
    rounds: int
    steps: int  # in a round


MODES = {
    "plain": Mode(contextlib.nullcontext, 5, 20),
    "check --weights": Mode(lambda: recorded(Journal), 5, 20),
    "check": Mode(lambda: recorded(Recorder), 3, 3),
    "DebugMode, hashes": Mode(debug_mode, 3, 3),
}


def measure(step: Callable[[], None], mode: Mode, device: str) -> tuple[float, float]:
    """The milliseconds of one step, and the peak of memory in MiB."""
    backend = getattr(torch, device)
    if device != "cpu":
        backend.reset_peak_memory_stats()
    backend.synchronize()
    start = time.perf_counter()
    with mode.context():
        for _ in range(mode.steps):
            step()
    backend.synchronize()
    milliseconds = 1000 * (time.perf_counter() - start) / mode.steps
    return milliseconds, 0 if device == "cpu" else backend.max_memory_allocated() / 2**20


def compare(name: str, *, small: bool, device: str) -> dict[str, dict[str, float]]:
    task = models.build(name, small=small, device=device)
    optimizer = task.optimizer(task.model.parameters(), lr=0.0)  # so every round has the same boxes

    def step() -> None:
        torch.manual_seed(0)
        optimizer.zero_grad()
        task.loss(task.model, *task.batch).backward()
        optimizer.step()

    for mode in MODES.values():
        measure(step, mode._replace(steps=8 if mode is MODES["plain"] else 1), device)  # warms up
    rounds: dict[str, list[tuple[float, float]]] = {title: [] for title in MODES}
    for number in range(max(mode.rounds for mode in MODES.values())):
        for title, mode in MODES.items():  # in turns, so that a host's drift reaches each alike
            if number < mode.rounds:
                rounds[title].append(measure(step, mode, device))
    medians = {title: [*map(statistics.median, zip(*rows))] for title, rows in rounds.items()}
    return {title: {"ms": round(ms, 1), "mib": round(mib)} for title, (ms, mib) in medians.items()}


def main() -> None:
    parser = measuring.parser_for(__doc__)
    parser.add_argument("--small", action="store_true", help="thin models, for a CPU")
    args = parser.parse_args()

    measuring.set_mode("ours, no fill", args.device)  # as under --seed
    results = {}
    for title, name in MODELS.items():
        results[title] = compare(name, small=args.small, device=args.device)
        print(title, results[title], flush=True)
        measuring.save(args, results)


if __name__ == "__main__":
    main()
