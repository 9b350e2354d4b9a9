"""Times the forward and backward of each catalog benchmark, beside the nondeterministic stock ones.

The times are by the wall clock, and include autograd's own thread, as they do in a script.
"""

from __future__ import annotations

import re
import statistics
from collections.abc import Iterator
from typing import Any, Callable

import torch
from measuring import kernel_ms, parser_for, peak_mib, save, set_mode, wall_ms

from xpu_compile_enable.ops.catalog import FAMILIES
from xpu_compile_enable.ops.samples import Sample

ROUNDS = 3
# These are also timed in bfloat16, and in channels_last.
IN_EVERY_FORM = (
    "roi_align box_head", "grid_sample smooth RGB", "grid_sample smooth", "interpolate bilinear",
    "adaptive_avg_pool2d", "max_pool3d", "avg_pool3d", "pad replicate 2-D",
)  # fmt: skip
# torchvision's deterministic roi_align compiles for each case, and asks for terabytes in some.
# So it is timed on this one case only.
UPSTREAM_ROI_ALIGN = "roi_align box_head"


def cases() -> Iterator[tuple[str, Sample, torch.dtype, bool]]:
    for sample in (sample for family in FAMILIES for sample in family.module.BENCHMARKS):
        yield sample.name, sample, torch.float32, False
        if sample.name in IN_EVERY_FORM:
            yield f"{sample.name}, bfloat16", sample, torch.bfloat16, False
            yield f"{sample.name}, channels_last", sample, torch.float32, True


def both_passes(
    sample: Sample, dtype: torch.dtype, channels_last: bool, device: str
) -> Callable[[], object]:
    with torch.device(device):
        first, *rest = sample.placed(device, dtype)
    if channels_last:
        first = first.detach().movedim(1, -1).contiguous().movedim(-1, 1).requires_grad_()
    function = sample.function
    if sample.name.startswith("roi_align") and dtype != torch.float32:
        function = torch.autocast(device, dtype)(function)  # stock takes bfloat16 only this way
    leaves = [tensor for tensor in (first, *rest) if tensor.requires_grad]
    set_mode("stock", device)
    incoming = torch.randn_like(function(first, *rest))

    def call() -> object:
        output = function(first, *rest)
        return output, torch.autograd.grad(output, leaves, incoming)

    return call


def measure(
    name: str, call: Callable[[], object], device: str, details: bool, upstream: bool
) -> dict[str, Any]:
    def timed(mode: str) -> float:
        set_mode(mode, device)
        return wall_ms(call, device)

    # The modes take turns, since a host's speed drifts.
    rounds = [
        {mode: timed(mode) for mode in ("stock", "ours", "ours, no fill")} for _ in range(ROUNDS)
    ]
    result = {mode: {"ms": statistics.median(r[mode] for r in rounds)} for mode in rounds[0]}
    for mode in ("stock", "ours"):
        set_mode(mode, device)
        with torch.autograd.set_multithreading_enabled(False):
            result[mode]["one_thread_ms"] = wall_ms(call, device)
        kernels = kernel_ms(call, device)
        result[mode].update(device_ms=sum(kernels.values()), mib=peak_mib(call, device))
        for kernel, ms in kernels.items() if details else ():
            print(f"    {mode:6}{ms:7.3f}  {kernel[:110]}")
    result["route torch"] = {"ms": timed("route torch"), "mib": peak_mib(call, device)}
    if not name.startswith("roi_align") or (upstream and name == UPSTREAM_ROI_ALIGN):
        try:
            result["torch deterministic"] = {"ms": timed("torch deterministic")}
        except RuntimeError as error:
            if "deterministic implementation" not in str(error):
                raise
    return {mode: {key: round(x, 3) for key, x in row.items()} for mode, row in result.items()}


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--cases", type=re.compile, default="", help="a pattern in their names")
    parser.add_argument("--kernels", action="store_true", help="show each kernel's time too")
    parser.add_argument(
        "--upstream", action="store_true", help="torchvision's Python roi_align too"
    )
    options, results = parser.parse_args(), {}
    for name, *form in filter(lambda case: options.cases.search(case[0]), cases()):
        call = both_passes(*form, options.device)
        row = results[name] = measure(name, call, options.device, options.kernels, options.upstream)
        times = "  ".join(f"{mode} {figures['ms']:.2f}" for mode, figures in row.items())
        print(f"{name:42}{row['ours']['ms'] / row['stock']['ms']:6.2f}×  {times}", flush=True)
        save(options, results)


if __name__ == "__main__":
    main()
