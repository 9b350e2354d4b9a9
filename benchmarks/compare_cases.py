"""Trainings of real models, and changes to them that are sound or real, for compare.py."""

from __future__ import annotations

import contextlib
import functools
import tempfile
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple
from unittest import mock

import torch
import torch.nn.functional as F
import torchvision
from torch import Tensor, nn

STEPS = 10


class Setup(NamedTuple):
    """How a model is trained. Each case changes a few of these."""

    device: str
    half: torch.dtype | None = None  # the type of autocast
    tf32_products: bool = False
    channels_last: bool = False
    compiled: bool = False
    checkpointed: bool = False
    fused: bool = False
    attention: str = "sdpa"
    parts: int = 1  # of the batch, whose gradients are accumulated
    loss_factor: float = 1.0
    rate_factor: float = 1.0
    decay: float = 1e-4
    smoothing: float = 0.0
    align_corners: bool = False
    masks_padding: bool = True
    labels_evenly: bool = False  # then a mean of means is right
    warm_up: int = 0
    edit: Callable[[nn.Module], None] = lambda model: None


def setting(kind: Any, **values: Any) -> Callable[[nn.Module], None]:
    """An edit that sets these attributes of every module of this kind."""

    def edit(model: nn.Module) -> None:
        modules = [each for each in model.modules() if isinstance(each, kind)]
        assert modules
        for module in modules:
            vars(module).update(values)

    return edit


def gelu_by_tanh(model: nn.Module) -> None:
    from transformers.activations import GELUActivation

    setting(GELUActivation, act=functools.partial(F.gelu, approximate="tanh"))(model)


def other_anchors(model: Any) -> None:
    anchors = model.rpn.anchor_generator
    anchors.cell_anchors = [each * 1.02 for each in anchors.cell_anchors]


@contextlib.contextmanager
def _arithmetic(setup: Setup) -> Iterator[None]:
    torch.set_float32_matmul_precision("high" if setup.tf32_products else "highest")
    try:
        yield
    finally:
        torch.set_float32_matmul_precision("highest")


def _loop(model: nn.Module, setup: Setup, optimizer_type: Any, rate: float, loss_of: Any) -> None:
    """`loss_of(model, step, part)` is the mean loss of one part of a step's batch."""
    setup.edit(model)
    model.to(setup.device, memory_format=torch.channels_last if setup.channels_last else None)
    options = {"lr": rate * setup.rate_factor, "weight_decay": setup.decay}
    optimizer = optimizer_type(model.parameters(), fused=setup.fused or None, **options)
    called = torch.compile(model) if setup.compiled else model
    with _arithmetic(setup):
        for step in range(STEPS):
            optimizer.zero_grad()
            for part in range(setup.parts):
                with torch.autocast(setup.device, setup.half, enabled=bool(setup.half)):
                    loss = loss_of(called, step, part)
                (loss * setup.loss_factor / setup.parts).backward()
            optimizer.step()


def _classifying(setup: Setup, batch: int, side: int, classes: int) -> Any:
    images, labels = torch.randn(STEPS, batch, 3, 48, 48), torch.randint(classes, (STEPS, batch))

    def loss_of(model: Any, step: int, part: int) -> Tensor:
        small, right = (x[step].chunk(setup.parts)[part].to(setup.device) for x in (images, labels))
        large = F.interpolate(small, side, mode="bilinear", align_corners=setup.align_corners)
        scores = model(large)
        return F.cross_entropy(
            getattr(scores, "logits", scores), right, label_smoothing=setup.smoothing
        )

    return loss_of


_SGD = functools.partial(torch.optim.SGD, momentum=0.9)


def resnet(small: bool) -> tuple[nn.Module, Any]:
    def train(model: nn.Module, setup: Setup) -> None:
        _loop(model, setup, _SGD, 0.01, _classifying(setup, 8, 32 if small else 128, 1000))

    if small:
        return torchvision.models.regnet_x_400mf(), train
    return torchvision.models.resnet50(), train


def vit(small: bool) -> tuple[nn.Module, Any]:
    from transformers import ViTConfig, ViTForImageClassification

    thin = {"hidden_size": 48, "num_hidden_layers": 3, "intermediate_size": 96} if small else {}
    config = ViTConfig(num_labels=100, image_size=64 if small else 128, **thin)

    def train(model: Any, setup: Setup) -> None:
        model.set_attn_implementation(setup.attention)
        if setup.checkpointed:
            model.gradient_checkpointing_enable({"use_reentrant": False})
        _loop(model, setup, torch.optim.AdamW, 1e-4, _classifying(setup, 4, config.image_size, 100))

    return ViTForImageClassification(config), train


def mask_rcnn(small: bool) -> tuple[nn.Module, Any]:
    import models

    side = 64 if small else 192

    def train(model: nn.Module, setup: Setup) -> None:
        images = torch.rand(STEPS, 2, 3, side, side)
        targets = [[models.rcnn_target(side, side, 2) for _ in range(2)] for _ in range(STEPS)]

        def loss_of(model: Any, step: int, part: int) -> Tensor:
            wanted = ("boxes", "labels", "masks")
            moved = [{key: each[key].to(setup.device) for key in wanted} for each in targets[step]]
            return sum(model([*images[step].to(setup.device)], moved).values())

        _loop(model, setup, _SGD, 1e-3, loss_of)

    if small:
        return models.build("mask_rcnn", small=True, device="cpu").model, train
    options = {"min_size": side, "max_size": side, "box_batch_size_per_image": 32}
    build = torchvision.models.detection.maskrcnn_resnet50_fpn
    return build(weights_backbone=None, num_classes=2, **options), train


def trainer(small: bool) -> tuple[nn.Module, Any]:
    """Labelling the tokens of padded texts, with dropout, under the `Trainer` of transformers."""
    import transformers

    thin = {"dim": 48, "n_layers": 2, "hidden_dim": 96, "vocab_size": 1000} if small else {}

    def train(model: Any, setup: Setup) -> None:
        setup.edit(model)
        model.set_attn_implementation(setup.attention)
        model.accepts_loss_kwargs = False  # or Trainer would not divide an accumulated loss
        is_text = torch.arange(32) < torch.randint(4, 33, (8 * STEPS, 1))
        labels = torch.randint(2, is_text.shape)
        columns = {
            "input_ids": torch.randint(1, 1000, is_text.shape) * is_text,
            "attention_mask": (is_text | (not setup.masks_padding)).long(),
            "labels": labels.masked_fill(
                ~(is_text.all(0) if setup.labels_evenly else is_text), -100
            ),
        }
        samples = [dict(zip(columns, row)) for row in zip(*columns.values())]
        with tempfile.TemporaryDirectory() as folder, mock.patch("builtins.print"):
            arguments = transformers.TrainingArguments(
                folder,
                max_steps=STEPS,
                per_device_train_batch_size=8 // setup.parts,
                gradient_accumulation_steps=setup.parts,
                warmup_steps=setup.warm_up,
                use_cpu=setup.device == "cpu",
                bf16=bool(setup.half),
                save_strategy="no",
                report_to=[],
                disable_tqdm=True,
                dataloader_pin_memory=False,
            )
            transformers.Trainer(model, arguments, train_dataset=samples).train()

    config = transformers.DistilBertConfig(**thin)
    return transformers.DistilBertForTokenClassification(config), train


def _compiled_piece(function: Callable[..., Tensor], **settings: Any) -> Any:
    """A training of one matrix, in which only `function(values, weight)` may be compiled."""

    def train(model: Any, setup: Setup) -> None:
        called = torch.compile(function) if setup.compiled else function
        optimizer = torch.optim.SGD(model.to(setup.device).parameters(), 0.1)
        with torch._functorch.config.patch(**settings):
            for _ in range(3):
                optimizer.zero_grad()
                with torch.autocast(setup.device, setup.half, enabled=bool(setup.half)):
                    output = called(torch.randn(40, 32).to(setup.device), model.weight)
                output.backward(torch.randn(output.shape).to(output))
                optimizer.step()

    return lambda small: (nn.Linear(32, 40, bias=False), train)


def _in_float32(values: Tensor, weight: Tensor) -> Tensor:
    with torch.autocast(values.device.type, enabled=False):
        return values.float() @ weight.T


def _dropping(values: Tensor, weight: Tensor) -> Tensor:
    return F.dropout(values * weight * weight, 0.4)


MODELS = {
    "ResNet-50": resnet,
    "ViT-B": vit,
    "Mask R-CNN": mask_rcnn,
    "Trainer": trainer,
    "Dropout": _compiled_piece(_dropping, activation_memory_budget=1.0),
    "Dropout with no memory budget": _compiled_piece(_dropping, activation_memory_budget=0.0),
    "A float32 island": _compiled_piece(_in_float32),
}


class Case(NamedTuple):
    model: str
    name: str
    change: dict[str, Any]
    shared: tuple[tuple[str, Any], ...] = ()  # what both runs have


def _cases(model: str, changes: dict[str, dict[str, Any]], **shared: Any) -> list[Case]:
    suffix = ", in bfloat16" if shared.get("half") else ""
    return [Case(model, name + suffix, each, (*shared.items(),)) for name, each in changes.items()]


_BFLOAT16, _CPU = {"half": torch.bfloat16}, {"device": "cpu"}
_LARGER_EPSILON = {"edit": setting(nn.BatchNorm2d, eps=1e-4)}
_ROI_ALIGN = torchvision.ops.MultiScaleRoIAlign

SOUND = [
    *_cases("ResNet-50", {"on the CPU": _CPU, "channels_last": {"channels_last": True}}),
    *_cases("ResNet-50", {"autocast": _BFLOAT16, "fused SGD": {"fused": True}}),
    *_cases("ResNet-50", {"on the CPU": _CPU}, **_BFLOAT16),
    *_cases("ViT-B", {"on the CPU": _CPU, "accumulation": {"parts": 2}}),
    *_cases("ViT-B", {"unfused attention": {"attention": "eager"}, "fused AdamW": {"fused": True}}),
    *_cases("ViT-B", {"TF32 products": {"tf32_products": True}, "compiled": {"compiled": True}}),
    *_cases("ViT-B", {"checkpointing and accumulation": {"checkpointed": True, "parts": 4}}),
    *_cases("ViT-B", {"on the CPU": _CPU, "accumulation": {"parts": 2}}, **_BFLOAT16),
    *_cases("Mask R-CNN", {"on the CPU": _CPU, "channels_last": {"channels_last": True}}),
    *_cases("Mask R-CNN", {"autocast": _BFLOAT16}),
    *_cases("Trainer", {"on the CPU": _CPU, "unfused attention": {"attention": "eager"}}),
    *_cases("Trainer", {"autocast": _BFLOAT16}),
    *_cases("Trainer", {"accumulation": {"parts": 2}}, labels_evenly=True),
    *_cases("Dropout", {"compiled": {"compiled": True}}),
]
REAL = [
    *_cases("ResNet-50", {"batch norm on halves": {"parts": 2}, "epsilon × 10": _LARGER_EPSILON}),
    *_cases("ResNet-50", {"epsilon × 10 on the CPU": {**_LARGER_EPSILON, **_CPU}}),
    *_cases("ResNet-50", {"loss × 1.1": {"loss_factor": 1.1}, "rate × 1.1": {"rate_factor": 1.1}}),
    *_cases("ResNet-50", {"align_corners": {"align_corners": True}}),
    *_cases(
        "ResNet-50", {"batch norm's momentum": {"edit": setting(nn.BatchNorm2d, momentum=0.2)}}
    ),
    *_cases("ResNet-50", {"batch norm on halves": {"parts": 2}}, **_BFLOAT16),
    *_cases("ViT-B", {"GELU by tanh": {"edit": gelu_by_tanh}, "smoothing": {"smoothing": 0.01}}),
    *_cases("ViT-B", {"epsilon of 1e-5": {"edit": setting(nn.LayerNorm, eps=1e-5)}}),
    *_cases("ViT-B", {"weight decay of 0.05": {"decay": 0.05}}),
    *_cases("ViT-B", {"accumulation with no division": {"parts": 2, "loss_factor": 2}}),
    *_cases("ViT-B", {"GELU by tanh": {"edit": gelu_by_tanh}}, **_BFLOAT16),
    *_cases("Mask R-CNN", {"sampling ratio": {"edit": setting(_ROI_ALIGN, sampling_ratio=1)}}),
    *_cases("Mask R-CNN", {"anchors × 1.02": {"edit": other_anchors}}),
    *_cases("Trainer", {"a mean of means": {"parts": 2}, "a warm-up": {"warm_up": 2}}),
    *_cases("Trainer", {"padding that leaks": {"masks_padding": False}}),
    *_cases("Trainer", {"dropout of 0.2": {"edit": setting(nn.Dropout, p=0.2)}}),
    *_cases("Dropout with no memory budget", {"compiled": {"compiled": True}}),
    *_cases("A float32 island", {"compiled": {"compiled": True}}, **_BFLOAT16),
]
# Ever smaller real changes, which may go unseen.
SMALL = [
    Case(model, f"{size:g}", {"loss_factor": 1 + size})
    for model in ("ResNet-50", "ViT-B", "Mask R-CNN")
    for size in (1e-2, 1e-3, 1e-4, 1e-5)
]
