"""Small pieces of real training, on data made here. Each returns the weights that it reaches."""

from __future__ import annotations

import importlib

import torch
from torch import Tensor
from torchvision.models.detection import maskrcnn_resnet50_fpn

_IMAGE_SIZE = 64
_STEPS = 2


def train_mask_rcnn(device: torch.device) -> list[Tensor]:
    torch.manual_seed(0)
    model = maskrcnn_resnet50_fpn(
        weights=None,
        weights_backbone=None,
        num_classes=3,
        min_size=_IMAGE_SIZE,
        max_size=_IMAGE_SIZE,
        rpn_post_nms_top_n_train=16,
        box_batch_size_per_image=8,
    ).to(device)
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
    for _ in range(_STEPS):
        images, targets = zip(*(_picture_of_a_square(label, device) for label in (1, 2)))
        optimizer.zero_grad()
        torch.stack([*model(images, targets).values()]).sum().backward()
        optimizer.step()
    return [weight.detach() for weight in model.parameters()]


def _picture_of_a_square(label: int, device: torch.device) -> tuple[Tensor, dict[str, Tensor]]:
    side = _IMAGE_SIZE // 2
    left, top = torch.randint(side, (2,)).tolist()
    mask = torch.zeros(1, _IMAGE_SIZE, _IMAGE_SIZE, dtype=torch.uint8)
    mask[:, top : top + side, left : left + side] = 1
    image = (torch.rand(3, _IMAGE_SIZE, _IMAGE_SIZE) + mask) / 2
    target = {
        "boxes": torch.tensor([[left, top, left + side, top + side]], dtype=torch.float32),
        "labels": torch.tensor([label]),
        "masks": mask,
    }
    return image.to(device), {name: value.to(device) for name, value in target.items()}


def train_sparse_embeddings(
    device: torch.device | str, dtype: torch.dtype = torch.float32
) -> list[Tensor]:
    torch.manual_seed(0)
    kinds = (torch.nn.Embedding, torch.nn.EmbeddingBag)
    tables = torch.nn.ModuleList(kind(20, 4, sparse=True) for kind in kinds).to(device, dtype)
    optimizer = torch.optim.SGD(tables.parameters(), lr=0.01)
    for indices in torch.randint(20, (2, 6, 3)).to(device):  # twice, so that gradients accumulate
        for table in tables:
            table(indices).square().sum().backward()
    optimizer.step()
    return [weight.detach() for weight in tables.parameters()]


def log_outside_an_event_storage(device: torch.device) -> list[Tensor]:
    """What each of detectron2's models does in its training forward."""
    events = importlib.import_module("detectron2.utils.events")
    events.get_event_storage().put_scalar("loss", torch.ones((), device=device))
    return []
