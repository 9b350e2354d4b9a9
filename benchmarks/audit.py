"""How far is a sound call from a finding, how far a planted fault from none, and what does it cost?

Everything runs as under `--seed`, apart from the case that is named for running without it. A share
is an error over what `audit` allows for it, so a finding has a share above 1.
"""

from __future__ import annotations

import contextlib
import functools
import multiprocessing
import os
import time
from collections.abc import Callable
from typing import Any

os.environ.update(TORCHINDUCTOR_FX_GRAPH_CACHE="0", TORCHINDUCTOR_AUTOGRAD_CACHE="0")

import measuring  # noqa: E402
import models  # noqa: E402
import planted_faults  # noqa: E402
import torch  # noqa: E402
from torchvision.ops import roi_align  # noqa: E402

from xpu_compile_enable.audit import comparing  # noqa: E402
from xpu_compile_enable.audit.auditor import Auditor  # noqa: E402
from xpu_compile_enable.audit.findings import Summary  # noqa: E402
from xpu_compile_enable.recording import hooks  # noqa: E402

PRECISIONS = ("float32", "TF32", "bfloat16")
COMPILED_MODELS = ("segnet", "cyclegan_generator")
# `audit` stops refining an allowance once the error is under half of it. Here it goes on down to
# one rounding, so that the worst sound call shows its true share.
THOROUGH = 0.13
TIMED_STEPS = 20


def audited(function: Callable[[], object]) -> Summary:
    auditor = Auditor()
    with hooks.recording(auditor):
        function()
    return auditor.summary()


def set_up(device: str, precision: str) -> None:
    measuring.set_mode("ours, no fill", device)
    torch.manual_seed(0)
    torch.compiler.reset()
    torch.set_float32_matmul_precision("high" if precision == "TF32" else "highest")
    convolutions = torch.backends.mkldnn if device == "xpu" else torch.backends.cudnn
    convolutions.allow_tf32 = precision == "TF32"


def stepper(name: str, device: str, precision: str, *, small: bool, compiled: bool = False) -> Any:
    task = models.build(name, small=small, device=device)
    optimizer = task.optimizer(task.model.parameters())
    model = torch.compile(task.model) if compiled else task.model

    def step() -> None:
        optimizer.zero_grad()
        with torch.autocast(device, torch.bfloat16, precision == "bfloat16"):
            loss = task.loss(model, *task.batch)
        loss.backward()
        optimizer.step()

    return step


def row_of(summary: Summary) -> dict[str, Any]:
    return {
        "judged": summary.judged,
        "unchecked": sorted({f"{operator}: {reason}" for operator, reason in summary.unchecked}),
        "share": round(summary.closest, 3),
        "operator": summary.closest_operator,
        "findings": [
            f"{each.kind} {each.operator} {each.node} of {each.inputs}: {each.detail}, "
            f"{each.excess:.3g} times the allowance"
            for each in summary.findings
        ],
    }


def sound(device: str, name: str, precision: str, compiled: bool = False) -> dict[str, Any]:
    set_up(device, precision)
    step = stepper(name, device, precision, small=True, compiled=compiled)
    return row_of(audited(lambda: [step(), step()]))


def planted(device: str, name: str, compiled: bool) -> dict[str, Any]:
    """For each type, the share of the fault's worst element. None stands for no finding."""
    fault, row = planted_faults.FAULTS[name], {}
    for dtype in ("float32", "bfloat16"):
        set_up(device, dtype)
        values = torch.randn(128, 128).to(device, getattr(torch, dtype))
        layers = torch.compile(planted_faults.layers) if compiled else planted_faults.layers
        plant = planted_faults.in_inductor if compiled else planted_faults.on_device
        with plant(fault) if compiled else plant(fault, device):
            findings = audited(functools.partial(layers, values)).findings
        found = [each for each in findings if each.kind == fault.kind]
        row[dtype] = f"{found[0].excess:.3g}" if found else None
    return row


def without_determinism(device: str) -> dict[str, Any]:
    measuring.set_mode("stock", device)
    maps = torch.randn(2, 16, 32, 32, device=device, requires_grad=True)
    corners = torch.rand(256, 2, device=device) * 16
    boxes = torch.cat([corners, corners + 12], 1).chunk(2)
    grid = torch.rand(2, 64, 64, 2, device=device) * 2 - 1

    def step() -> None:
        roi_align(maps, list(boxes), 7).square().sum().backward()
        torch.nn.functional.grid_sample(maps, grid, align_corners=False).square().sum().backward()

    return {"found": [f"{each.kind} {each.operator}" for each in audited(step).findings]}


def cost(device: str, small: bool) -> dict[str, Any]:
    """Of Mask R-CNN with torch's default precision, in which convolutions on CUDA use TF32."""
    measuring.set_mode("ours, no fill", device)
    step, gpu = stepper("mask_rcnn", device, "float32", small=small), getattr(torch, device)
    row: dict[str, Any] = {"threads": torch.get_num_threads()}
    step()  # compiles the plugin's kernels
    auditor = Auditor()
    for name, watching in (
        ("plain", contextlib.nullcontext()),
        ("audit", hooks.recording(auditor)),
    ):
        gpu.reset_peak_memory_stats()
        seconds, start = [], time.perf_counter()
        with watching:
            for _ in range(TIMED_STEPS):
                step()
                gpu.synchronize()
                seconds.append(round(time.perf_counter() - start, 2))
                print(name, seconds[-1], end="; ", flush=True)
        row[name] = {"seconds": seconds, "mib": round(gpu.max_memory_allocated() / 2**20)}
    summary = auditor.summary()
    return {**row, **row_of(summary), "in_part": summary.judged_in_part}


def run_job(job: tuple[Any, ...]) -> tuple[str, dict[str, Any]]:
    name, function, *arguments = job
    torch.set_num_threads(1)
    comparing.SETTLED = THOROUGH
    return name, function(*arguments)


def jobs(device: str) -> list[tuple[Any, ...]]:
    """The slowest come first."""
    return [
        *(
            (f"sound/{name}, compiled/{precision}", sound, device, name, precision, True)
            for name in COMPILED_MODELS
            for precision in PRECISIONS
        ),
        *(
            (f"sound/{name}/{precision}", sound, device, name, precision)
            for name in models.NAMES
            for precision in PRECISIONS
        ),
        *(
            (
                f"planted/{name}/{'Inductor' if compiled else 'kernel'}",
                planted,
                device,
                name,
                compiled,
            )
            for compiled in (True, False)
            for name in planted_faults.FAULTS
        ),
        ("without determinism", without_determinism, device),
    ]


def main() -> None:
    parser = measuring.parser_for(__doc__)
    parser.add_argument("--small", action="store_true", help="time a thin Mask R-CNN")
    parser.add_argument("--only", default="", help="the cases whose names hold this text")
    args = parser.parse_args()

    chosen, results = [job for job in jobs(args.device) if args.only in job[0]], {}
    with multiprocessing.get_context("spawn").Pool(min(len(chosen), os.cpu_count()) or 1) as pool:
        for name, row in pool.imap_unordered(run_job, chosen):
            results[name] = row
            print(name, row, flush=True)
            measuring.save(args, dict(sorted(results.items())))
    if args.only in "cost":  # alone, with every core
        results["cost"] = cost(args.device, args.small)
        print("cost", results["cost"])
        measuring.save(args, dict(sorted(results.items())))


if __name__ == "__main__":
    main()
