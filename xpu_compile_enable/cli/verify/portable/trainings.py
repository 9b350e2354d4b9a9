"""Small trainings that between them use each family of operators. Each gives its last state."""

from __future__ import annotations

from functools import partial
from typing import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torchvision import ops

_STEPS, _WIDTH, _CLASSES = 2, 24, 5


class _Segmenter(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            ops.Conv2dNormActivation(3, _WIDTH, stride=2),
            nn.MaxPool2d(3, 2, 1),
            nn.Conv2d(_WIDTH, _WIDTH, 3, padding=1, groups=_WIDTH, padding_mode="reflect"),
            nn.Hardswish(),
            nn.Conv2d(_WIDTH, _WIDTH, 3, padding=1),
            nn.AvgPool2d(2, 1),
            nn.ConvTranspose2d(_WIDTH, _CLASSES, 3, 2),
        )

    def forward(self, images: Tensor) -> Tensor:
        scores = F.interpolate(self.layers(images), images.shape[2:], mode="bilinear")
        return F.cross_entropy(scores, (images[:, 0] * _CLASSES).long())


class _Transformer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.patches = nn.Conv2d(3, _WIDTH, 4, 4)
        self.places = nn.Embedding(4, _WIDTH)
        self.layer = nn.TransformerEncoderLayer(_WIDTH, 1, 40, 0.1, F.gelu, batch_first=True)
        self.norm, self.head = nn.RMSNorm(_WIDTH), nn.Linear(_WIDTH, _CLASSES)
        nn.init.trunc_normal_(self.places.weight, std=0.02)

    def forward(self, images: Tensor) -> Tensor:
        tokens = self.patches(images).flatten(2).mT
        places = torch.arange(tokens.shape[1], device=images.device)
        tokens = tokens + self.places(places % 4) + (places / 3).sin()[:, None]
        scores = self.head(self.norm(self.layer(tokens)).mean(1))
        return F.cross_entropy(scores, places[: len(images)], label_smoothing=0.1)


class _Detector(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.features = nn.Sequential(nn.Conv2d(3, 8, 3, 2, 1), nn.GroupNorm(2, 8), nn.SiLU())
        self.flow, self.head = nn.Conv2d(8, 2, 1), nn.Linear(8 * 3 * 3, 5)

    def forward(self, images: Tensor) -> Tensor:
        maps = self.features(images)
        maps = maps + F.grid_sample(
            maps, self.flow(maps).movedim(1, -1).tanh(), align_corners=False
        )
        corners = torch.rand(30, 2, device=images.device) * 10
        boxes = torch.cat([corners, corners + torch.rand_like(corners) * 6 + 4], 1)
        scores = (torch.rand(30, device=images.device) * 4).floor()  # with ties
        boxes = boxes[ops.nms(boxes, scores, 0.4)]
        outputs = self.head(ops.roi_align(maps[:1], [boxes], 3, 0.5).flatten(1))
        loss = F.smooth_l1_loss(outputs[:, 1:].relu().clamp(0, 0.3), (boxes / 16).cumsum(1))
        return loss + F.binary_cross_entropy_with_logits(outputs[:, 0], (boxes[:, 0] > 5).float())


def _train(
    build: Callable[[], nn.Module],
    make_optimizer: Callable[..., torch.optim.Optimizer],
    half: torch.dtype | None,
    device: torch.device,
) -> list[Tensor]:
    torch.manual_seed(0)
    model = build().to(device)
    optimizer = make_optimizer(model.parameters(), lr=0.01)
    for _ in range(_STEPS):
        optimizer.zero_grad()
        with torch.autocast(device.type, half, enabled=half is not None):
            loss = model(torch.rand(2, 3, 20, 20, device=device))
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 0.5)
        optimizer.step()
    return [*model.state_dict().values()]


_SGD, _ADAMW = partial(torch.optim.SGD, momentum=0.9), torch.optim.AdamW

TRAININGS: dict[str, Callable[[torch.device], list[Tensor]]] = {
    "portable segmenter": partial(_train, _Segmenter, _SGD, None),
    "portable segmenter, float16": partial(_train, _Segmenter, _SGD, torch.float16),
    "portable transformer": partial(_train, _Transformer, _ADAMW, None),
    "portable transformer, bfloat16": partial(_train, _Transformer, _ADAMW, torch.bfloat16),
    "portable detector": partial(_train, _Detector, _SGD, None),
}
