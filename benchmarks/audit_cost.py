"""What does `audit` cost? Steps of Mask R-CNN, plain and audited, with the settings of `--seed`.

The precision is torch's default, in which convolutions on CUDA use TF32.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from typing import Any

import audit
import measuring
import models
import torch

from xpu_compile_enable.audit.auditor import Auditor
from xpu_compile_enable.recording import dispatch

STEPS = 20


def timed(step: Callable[[], None], device: str) -> Iterator[dict[str, Any]]:
    """The figures so far, after each step. The seconds count from the start of the first."""
    gpu = getattr(torch, device)
    gpu.reset_peak_memory_stats()
    seconds, start = [], time.perf_counter()
    for _ in range(STEPS):
        step()
        gpu.synchronize()
        seconds.append(round(time.perf_counter() - start, 2))
        yield {"seconds": seconds, "mib": round(gpu.max_memory_allocated() / 2**20)}


def main() -> None:
    parser = measuring.parser_for(__doc__)
    parser.add_argument("--small", action="store_true", help="time a thin Mask R-CNN")
    args = parser.parse_args()

    measuring.set_mode("ours, no fill", args.device)
    task = models.build("mask_rcnn", small=args.small, device=args.device)
    step = audit.stepper(task, args.device, "float32")
    step()  # compiles the plugin's kernels
    *_, plain = timed(step, args.device)

    auditor = Auditor()
    with dispatch.recording(auditor):
        for watched in timed(step, args.device):
            summary = auditor.summary()
            row = {"threads": torch.get_num_threads(), "plain": plain, "audit": watched}
            row |= {**audit.row_of(summary), "in_part": summary.judged_in_part}
            print(f"{watched['seconds'][-1]} s, {summary.judged} kinds judged", flush=True)
            measuring.save(args, {"cost": row})


if __name__ == "__main__":
    main()
