"""Times both passes of attention, and whole steps of models, beside stock without determinism.

torch's NaN fill is off throughout.
"""

from __future__ import annotations

import contextlib
import functools
import re
import statistics
from collections.abc import Iterator
from typing import Any, Callable, NamedTuple

import attention_models
import torch
import torch.nn.functional as F
from measuring import kernel_ms, parser_for, peak_mib, save, set_mode, wall_ms
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from training import ROUNDS, stepper

Record = dict[str, Any]
HALF, FULL = torch.bfloat16, torch.float32
MODES = ("stock", "ours", "torch deterministic", "route torch", "math")


class Case(NamedTuple):
    sizes: tuple[int, int, int, int, int]  # batch, heads, queries, keys, head size
    dtype: torch.dtype = HALF
    bias: tuple[bool, ...] = ()  # whether it has each of batch, heads and queries
    learns_the_bias: bool = False
    causal: bool = False
    dropout: float = 0.0
    transposed: bool = False  # as a model's projections leave them: [batch, tokens, heads, size]

    def with_ten_times_the_tokens(self) -> Case:
        batch, heads, queries, keys, width = self.sizes
        return self._replace(sizes=(batch, heads, 10 * queries, 10 * keys, width))


_VIT, _DINO, _SEGFORMER = (64, 12, 197, 197, 64), (8, 12, 1370, 1370, 64), (8, 1, 16384, 256, 32)
_SWIN, _FOR_EACH_HEAD = (2048, 3, 49, 49, 32), (False, True, True)
CASES = {
    "ViT-B": Case(_VIT),
    "DINOv2": Case(_DINO),
    "DINOv2, float32": Case(_DINO, FULL),
    "Stable Diffusion": Case((4, 8, 4096, 4096, 40)),
    "SegFormer": Case(_SEGFORMER),
    "SegFormer, float32": Case(_SEGFORMER, FULL),
    "DETR, padding mask, float32": Case((4, 8, 952, 952, 32), FULL, (True, False, False)),
    "Swin, bias": Case(_SWIN, bias=_FOR_EACH_HEAD),
    "SAM, bias": Case((1, 12, 4096, 4096, 64), bias=_FOR_EACH_HEAD),
    "causal decoder": Case((4, 16, 2048, 2048, 128), causal=True),
    "ViT-B, dropout": Case(_VIT, dropout=0.1),
    "DINOv2, dropout": Case(_DINO, dropout=0.1),
    "ViT-B, learned bias": Case(_VIT, bias=_FOR_EACH_HEAD, learns_the_bias=True),
    "Swin, learned bias": Case(_SWIN, bias=_FOR_EACH_HEAD, learns_the_bias=True),
    "ViT-B, transposed": Case(_VIT, transposed=True),
    "DINOv2, transposed": Case(_DINO, transposed=True),
}
AT_TEN_TIMES = ("DINOv2", "DINOv2, dropout", "SegFormer", "DETR, padding mask, float32")
STEPS = {
    "SegFormer-B0, 8×512×512, float32": (attention_models.segformer, 8, FULL),
    "SegFormer-B0, 8×512×512, bfloat16": (attention_models.segformer, 8, HALF),
    "ViT-B, 128×224×224, bfloat16": (attention_models.vit, 128, HALF),
    "DINOv2-B, 16×518×518, bfloat16": (attention_models.dinov2, 16, HALF),
    "DINOv2-B, 4×518×518, float32": (attention_models.dinov2, 4, FULL),
}


@contextlib.contextmanager
def in_mode(mode: str, device: str) -> Iterator[None]:
    """One of `measuring.MODES`, or "math", which is what XPU trains with under determinism."""
    set_mode("torch deterministic" if mode == "math" else mode, device)
    torch.utils.deterministic.fill_uninitialized_memory = False
    with sdpa_kernel(SDPBackend.MATH) if mode == "math" else contextlib.nullcontext():
        yield


def tensors_of(case: Case, device: str) -> list[Tensor]:
    """The incoming gradient, the query, the key, the value, and any bias."""
    torch.manual_seed(0)
    batch, heads, queries, keys, width = case.sizes
    random = functools.partial(torch.randn, dtype=case.dtype, device=device)
    grad, *inputs = (
        random(batch, count, heads, width).transpose(1, 2)
        if case.transposed
        else random(batch, heads, count, width)
        for count in (queries, queries, keys, keys)
    )
    tensors = [grad, *(tensor.requires_grad_() for tensor in inputs)]
    if case.bias:
        leading = [size if has_it else 1 for size, has_it in zip(case.sizes, case.bias)]
        tensors.append(random(*leading, keys).requires_grad_(case.learns_the_bias))
    return tensors


def both_passes(case: Case, grad: Tensor, *inputs: Tensor) -> list[Tensor]:
    output = F.scaled_dot_product_attention(*inputs, dropout_p=case.dropout, is_causal=case.causal)
    leaves = [tensor for tensor in inputs if tensor.requires_grad]
    return [output.detach(), *torch.autograd.grad(output, leaves, grad)]


def memory_of(call: Callable[[], list[Tensor]], device: str) -> Record:
    results_mib = sum(result.nbytes for result in call()) / 2**20
    peak = peak_mib(call, device)
    return {"mib": peak, "scratch_mib": peak - results_mib}


def exact_results(case: Case, tensors: list[Tensor], device: str) -> list[Tensor]:
    """From math in float64. With dropout there are none, as each kernel draws its own."""
    if case.dropout:
        return []
    wide = [tensor.detach().double().requires_grad_(tensor.requires_grad) for tensor in tensors]
    with in_mode("math", device):
        return both_passes(case, *wide)


def measure_call(case: Case, device: str) -> Record:
    tensors, exact, record = tensors_of(case, device), [], {}
    call = functools.partial(both_passes, case, *tensors)
    with _reporting_failure("float64"):  # Arc A-series has no such type
        exact = exact_results(case, tensors, device)
    for mode in MODES:
        with _reporting_failure(mode), in_mode(mode, device):  # math may run out of memory
            errors = [float((a - b).norm() / b.norm()) for a, b in zip(call(), exact)]
            figures = {"ms": wall_ms(call, device), **memory_of(call, device)}
            record[mode] = {**_rounded(figures), "errors": [float(f"{e:.3g}") for e in errors]}
    return record


def profile_call(case: Case, device: str, details: bool) -> Record:
    call, record = functools.partial(both_passes, case, *tensors_of(case, device)), {}
    for mode in MODES:
        with _reporting_failure(mode), in_mode(mode, device):
            call()  # the first may build kernels
            kernels = kernel_ms(call, device)
            record[mode] = _rounded({"ms": sum(kernels.values())})
            for kernel, ms in kernels.items() if details else ():
                print(f"    {mode:20}{ms:7.3f}  {kernel[:110]}")
    return record


def measure_memory(case: Case, device: str) -> Record:
    call, record = functools.partial(both_passes, case, *tensors_of(case, device)), {}
    for mode in ("stock", "ours", "route torch"):
        with _reporting_failure(mode), in_mode(mode, device):
            record[mode] = _rounded(memory_of(call, device))
    return record


def measure_step(build: Any, count: int, dtype: torch.dtype, device: str, small: bool) -> Record:
    """The modes take turns, since a host's speed drifts."""
    torch.manual_seed(0)
    with torch.device(device):
        model, batch, loss = build(small, count)
    loss = torch.autocast(device, HALF, enabled=dtype == HALF)(loss)
    optimizer = functools.partial(torch.optim.AdamW, lr=1e-4)
    step = stepper(model.train(), batch, loss, optimizer, torch.device(device))
    seconds: dict[str, list[float]] = {"stock": [], "ours": []}
    for _ in range(ROUNDS):
        for mode, times in seconds.items():
            with in_mode(mode, device):
                times += [step()[1] for _ in range(4)][1:]
    return {mode: {"ms": round(1000 * statistics.median(s), 1)} for mode, s in seconds.items()}


@contextlib.contextmanager
def _reporting_failure(what: str) -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        print(f"    {what} failed: {str(error).splitlines()[0]}")


def _rounded(figures: dict[str, float]) -> dict[str, float]:
    return {name: round(value, 3) for name, value in figures.items()}


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--cases", type=re.compile, default="", help="a pattern in their names")
    parser.add_argument("--kernels", action="store_true", help="show each kernel's time too")
    parser.add_argument("--small", action="store_true", help="thin models for the whole steps")
    options, results = parser.parse_args(), {}
    device, job = options.device, functools.partial
    jobs = {f"call: {name}": job(measure_call, case, device) for name, case in CASES.items()}
    for name in AT_TEN_TIMES:
        case = CASES[name].with_ten_times_the_tokens()
        jobs[f"memory: {name}"] = job(measure_memory, case, device)
    for name, step in STEPS.items():
        jobs[f"step: {name}"] = job(measure_step, *step, device, options.small)
    # These come last, since the profiler can leave later launches slower.
    for name, case in CASES.items():
        jobs[f"device: {name}"] = job(profile_call, case, device, options.kernels)
    for name in filter(options.cases.search, jobs):
        results[name] = jobs[name]()
        print(name, results[name], flush=True)
        save(options, results)


if __name__ == "__main__":
    main()
