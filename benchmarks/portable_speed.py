"""What does the portable mode cost, beside stock without determinism in the same process?

On the CPU it times only steps in float32, with smaller batches.
"""

from __future__ import annotations

import gc
import statistics
import time
from collections.abc import Iterator
from functools import partial
from typing import Any, Callable

import attention_models
import models
import torch
import torch.nn.functional as F
import torchvision
import training
from measuring import kernel_ms, parser_for, peak_mib, save
from torch import Tensor
from torch.utils._pytree import tree_map_only

import xpu_compile_enable as xce

Work = Callable[[], object]

CAPTURED = "captured inference in bfloat16"
_ROUNDS, _CALLS, _SECONDS = 2, 5, 1.0  # the modes take turns, each for so many calls or seconds

# The shapes of the input and of the weight, and a convolution's stride.
LAYERS: dict[str, tuple[Any, ...]] = {
    "ViT-B's MLP, widening": ((12608, 768), (3072, 768)),
    "ViT-B's MLP, narrowing": ((12608, 3072), (768, 3072)),
    "a box head": ((1024, 12544), (1024, 12544)),
    "3×3, 64 channels": ((64, 64, 56, 56), (64, 64, 3, 3), 1),
    "3×3, 256 channels": ((64, 256, 14, 14), (256, 256, 3, 3), 1),
    "1×1, 256 to 64": ((64, 256, 56, 56), (64, 256, 1, 1), 1),
    "3×3 by 2, 512 channels": ((64, 512, 14, 14), (512, 512, 3, 3), 2),
    "3×3 of a feature pyramid": ((2, 256, 248, 248), (256, 256, 3, 3), 1),
}


def _classifier(name: str, count: int) -> models.Task:
    batch = torch.randn(count, 3, 224, 224), torch.randint(1000, (count,))
    optimizer = partial(torch.optim.SGD, lr=1e-3, momentum=0.9)
    loss = lambda model, images, labels: F.cross_entropy(model(images), labels)  # noqa: E731
    return models.Task(torchvision.models.get_model(name), batch, loss, optimizer)


def _transformer(parts: Any, count: int) -> models.Task:
    return models.Task(*parts(False, count), partial(torch.optim.AdamW, lr=1e-4))


def _mask_rcnn(count: int) -> models.Task:
    task = models.build("mask_rcnn", small=False)
    images, targets = ((part * count)[:count] for part in task.batch)
    return task._replace(batch=(images, targets))


# Each with its batch on a GPU, and on the CPU.
MODELS: dict[str, tuple[Callable[[int], models.Task], int, int]] = {
    "ResNet-50": (partial(_classifier, "resnet50"), 64, 4),
    "ConvNeXt-T": (partial(_classifier, "convnext_tiny"), 64, 4),
    "ViT-B": (partial(_transformer, attention_models.vit), 64, 4),
    "SegFormer": (partial(_transformer, attention_models.segformer), 8, 1),
    "Mask R-CNN": (_mask_rcnn, 2, 1),
}


def _task(name: str, count: int, device: str) -> models.Task:
    torch.manual_seed(0)
    task = MODELS[name][0](count)
    batch = tree_map_only(Tensor, lambda tensor: tensor.to(device), task.batch)
    return task._replace(model=task.model.to(device), batch=batch)


def _layer(name: str, dtype: torch.dtype, device: str) -> Work:
    *shapes, stride = (*LAYERS[name], 0)[:3]
    inputs = [torch.randn(shape, dtype=dtype, device=device) for shape in shapes]
    function: Any = F.linear
    if stride:
        inputs = [each.contiguous(memory_format=torch.channels_last) for each in inputs]
        function = partial(F.conv2d, stride=stride, padding=shapes[1][-1] // 2)
    grad = torch.randn_like(function(*[each.requires_grad_() for each in inputs]))
    return lambda: torch.autograd.grad(function(*inputs), inputs, grad)


def _step(name: str, device: str) -> Work:
    model, *rest = _task(name, MODELS[name][2 if device == "cpu" else 1], device)
    return training.stepper(model.train(), *rest, torch.device(device))


def _inference(name: str, count: int, device: str) -> Work:
    model, (images, _), *_ = _task(name, count, device)
    return torch.no_grad()(torch.autocast(device, torch.bfloat16)(partial(model.eval(), images)))


def _replayed(work: Work) -> Work:
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        work()
    return graph.replay


def cases(device: str) -> Iterator[tuple[str, str, Callable[[], Work]]]:
    """Each case's row of the table, its name, and a function that sets its work up."""
    for name in MODELS:
        yield "steps in float32", name, partial(_step, name, device)
    if device == "cpu":
        return
    for name in MODELS:
        yield "steps with torch's defaults", name, partial(_step, name, device)
        for row in ("inference in bfloat16", CAPTURED):
            if row != CAPTURED or (device == "cuda" and name != "Mask R-CNN"):  # it reads sizes
                for count in (1, 32):
                    yield row, f"{name}, {count}", partial(_inference, name, count, device)
    for name in LAYERS:
        for dtype in ("float32", "bfloat16"):
            yield f"layers in {dtype}", name, partial(_layer, name, getattr(torch, dtype), device)


def _times(work: Work, device: str, calls: int, seconds: float) -> list[float]:
    times: list[float] = []
    while len(times) < calls and sum(times) < 1000 * seconds:
        start = time.perf_counter()
        work()
        getattr(torch, device).synchronize()
        times.append(1000 * (time.perf_counter() - start))
    return times


def measure(row: str, work: Work, device: str) -> dict[str, Any]:
    torch.backends.cudnn.allow_tf32 = "defaults" in row
    found: dict[str, Any] = {"stock": {"ms": []}, "portable": {"ms": []}}
    for turn in range(1 if device == "cpu" else _ROUNDS):
        for mode, figures in found.items():
            xce.enable(portable=mode == "portable")
            if not turn:
                figures["MiB"] = _warm_up(work, device)
            timed = _replayed(work) if row == CAPTURED else work
            figures["ms"] += _times(timed, device, _CALLS, _SECONDS)
            if not turn and row.startswith(("layers", "steps in")):
                kernels = kernel_ms(work, device, 5 if "layers" in row else 1)
                figures["device_ms"] = sum(kernels.values())
                for name in sorted(kernels, key=kernels.__getitem__, reverse=True)[:6]:
                    print(f"{mode:>9} {kernels[name]:8.2f} ms  {name[:90]}")
    xce.disable()
    return {mode: {**each, "ms": statistics.median(each["ms"])} for mode, each in found.items()}


def _warm_up(work: Work, device: str) -> float:
    """On a GPU, the first calls compile kernels and write plans. Gives a later call's memory."""
    work()
    if device != "cpu":
        _times(work, device, 7, 3 * _SECONDS)
    return peak_mib(work, device)


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--only", default="", help="the cases whose row or name has this text")
    options, results = parser.parse_args(), {}
    for row, name, set_up in cases(options.device):
        if options.only in (case := f"{row}: {name}"):
            results[case] = measure(row, set_up(), options.device)
            print(case, results[case], flush=True)
            save(options, results)
            gc.collect()


if __name__ == "__main__":
    main()
