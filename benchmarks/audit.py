"""How far is a sound call from a finding of `audit`, and how far a planted fault from none?

Everything runs as under `--seed`, apart from the case that is named for running without it. A share
is an error over what `audit` allows for it, so a finding has a share above 1.
"""

from __future__ import annotations

import argparse
import functools
import itertools
import multiprocessing
import os
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

os.environ.update(TORCHINDUCTOR_FX_GRAPH_CACHE="0", TORCHINDUCTOR_AUTOGRAD_CACHE="0")
os.environ.update(TORCHINDUCTOR_COMPILE_THREADS="1")  # the cases already use every core

import measuring  # noqa: E402
import models  # noqa: E402
import planted_faults  # noqa: E402
import torch  # noqa: E402
import torch.nn.functional as F  # noqa: E402
from torch import Tensor  # noqa: E402
from torchvision.ops import roi_align  # noqa: E402

from xpu_compile_enable.audit import comparing  # noqa: E402
from xpu_compile_enable.audit.auditor import Auditor  # noqa: E402
from xpu_compile_enable.audit.findings import Tally  # noqa: E402
from xpu_compile_enable.recording import dispatch  # noqa: E402

PRECISIONS = ("float32", "TF32", "bfloat16")
COMPILED_MODELS = ("vit", "segnet")
# `audit` stops refining an allowance once the error is under half of it. Here it goes on down to
# one rounding, so that the worst sound call shows its true share.
THOROUGH = 0.13


def audited(function: Callable[[], object]) -> Tally:
    auditor = Auditor()
    with dispatch.recording(auditor):
        function()
    return auditor.summary()


def set_up(device: str, precision: str) -> None:
    measuring.set_mode("ours, no fill", device)
    torch.manual_seed(0)
    torch.compiler.reset()
    torch.set_float32_matmul_precision("high" if precision == "TF32" else "highest")
    convolutions = torch.backends.mkldnn if device == "xpu" else torch.backends.cudnn
    convolutions.allow_tf32 = precision == "TF32"


def stepper(task: models.Task, device: str, precision: str, *, compiled: bool = False) -> Any:
    optimizer = task.optimizer(task.model.parameters())
    model = torch.compile(task.model) if compiled else task.model

    def step() -> None:
        optimizer.zero_grad()
        with torch.autocast(device, torch.bfloat16, precision == "bfloat16"):
            loss = task.loss(model, *task.batch)
        loss.backward()
        optimizer.step()

    return step


def row_of(summary: Tally) -> dict[str, Any]:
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
    task = models.build(name, small=True, device=device)
    step = stepper(task, device, precision, compiled=compiled)
    return row_of(audited(lambda: [step(), step()]))


def large_layers(device: str, precision: str) -> dict[str, Any]:
    """Long sums, sharp attention and uneven channels, which the thin models lack."""

    def learned(*shape: int) -> Tensor:
        channels = torch.randn(shape[-1] if len(shape) == 2 else (shape[1], 1, 1)).exp()
        return (torch.randn(shape) * channels).to(device).requires_grad_()

    def step() -> None:
        with torch.autocast(device, torch.bfloat16, precision == "bfloat16"):
            maps = F.conv2d(learned(4, 32, 96, 96).relu(), learned(32, 32, 3, 3), padding=1)
            heads = [learned(1, 2, 1370, 64) for _ in range(3)]
            results = [
                F.linear(learned(4096, 256), learned(256, 256)).log_softmax(1),
                F.batch_norm(maps, None, None, training=True),
                F.scaled_dot_product_attention(*heads, is_causal=True),
                F.scaled_dot_product_attention(*heads, learned(1, 1, 1370, 1370), dropout_p=0.1),
            ]
        torch.autograd.backward(results, [torch.ones_like(each) + each for each in results])

    set_up(device, precision)
    return row_of(audited(step))


def batch_norm_sums(device: str, layout: str) -> dict[str, Any]:
    """Gradients that do not cancel. One of CUDA's kernels rounds their partial sums to bfloat16."""
    set_up(device, "bfloat16")
    norm, memory_format = torch.nn.BatchNorm2d(64).to(device), getattr(torch, layout)
    maps, grad = (
        (1 + torch.randn(8, 64, 32, 32)).to(device, torch.bfloat16, memory_format=memory_format)
        for _ in range(2)
    )
    return row_of(audited(lambda: norm(maps.requires_grad_()).backward(grad)))


def smallest_errors(device: str, precision: str) -> dict[str, Any]:
    """How far one element may be off before it is a finding, over the result's typical size."""
    aten, dtype = torch.ops.aten, torch.bfloat16 if precision == "bfloat16" else torch.float32
    calls = {
        "sin": (aten.sin.default, [(256, 256)], ()),
        "sum": (aten.sum.dim_IntList, [(256, 1024)], ([1],)),
        "mm": (aten.mm.default, [(256, 768), (768, 256)], ()),
        "convolution": (
            aten.convolution.default,
            [(2, 64, 32, 32), (64, 64, 3, 3)],
            (None, [1, 1], [1, 1], [1, 1], False, [0, 0], 1),
        ),
    }
    set_up(device, precision)
    row = {}
    for name, (operator, shapes, options) in calls.items():
        inputs = [torch.randn(shape).to(device, dtype) for shape in shapes]
        typical = operator(*inputs, *options).float().square().mean().sqrt().item()
        with planted_faults.spoiled(operator, device, lambda result: result.view(-1)[99].add_(1e4)):
            (finding,) = audited(functools.partial(operator, *inputs, *options)).findings
        row[name] = float(f"{finding.allowed / typical:.1g}")
    return row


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

    heads = torch.randn(3, 2, 2, 512, 64, device=device, requires_grad=True)

    def step() -> None:
        roi_align(maps, list(boxes), 7).square().sum().backward()
        F.grid_sample(maps, grid, align_corners=False).square().sum().backward()
        for dtype in (torch.float32, torch.bfloat16):  # torch's own fused kernels
            F.scaled_dot_product_attention(*heads.to(dtype)).square().sum().backward()

    summary = audited(step)
    return {**row_of(summary), "findings": [f"{x.kind} {x.operator}" for x in summary.findings]}


def run_job(job: tuple[Any, ...]) -> tuple[str, dict[str, Any]]:
    name, function, *arguments = job
    torch.set_num_threads(1)
    comparing.SETTLED = THOROUGH
    return name, function(*arguments)


def jobs(device: str) -> Iterator[tuple[Any, ...]]:
    """The slowest come first."""
    for precision in PRECISIONS:
        yield f"sound/large layers/{precision}", large_layers, device, precision
    for name, precision in itertools.product(COMPILED_MODELS, PRECISIONS):
        yield f"sound/{name}, compiled/{precision}", sound, device, name, precision, True
    for name, precision in itertools.product(models.NAMES, PRECISIONS):
        yield f"sound/{name}/{precision}", sound, device, name, precision
    for where, name in itertools.product(("Inductor", "kernel"), planted_faults.FAULTS):
        yield f"planted/{name}/{where}", planted, device, name, where == "Inductor"
    for precision in PRECISIONS:
        yield f"smallest errors/{precision}", smallest_errors, device, precision
    for layout in ("contiguous_format", "channels_last"):
        yield f"batch norm/{layout}", batch_norm_sums, device, layout
    yield "without determinism", without_determinism, device


def run_all(args: argparse.Namespace, run: Callable[[Any], Any], cases: Iterable[Any]) -> None:
    """Side by side. `run` returns a case's name and its row."""
    results = {}
    with multiprocessing.get_context("spawn").Pool(args.processes) as pool:
        for name, row in pool.imap_unordered(run, cases):
            results[name] = row
            print(name, row, flush=True)
            measuring.save(args, dict(sorted(results.items())))


def main() -> None:
    parser = measuring.parser_for(__doc__)
    parser.add_argument("--only", default="", help="a pattern for the names of the cases to run")
    parser.add_argument("--processes", type=int, help="by default, one for each core")
    args = parser.parse_args()
    run_all(args, run_job, [job for job in jobs(args.device) if re.search(args.only, job[0])])


if __name__ == "__main__":
    main()
