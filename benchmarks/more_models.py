"""Models for video, volumes, text and image translation. `models.py` lists them with the rest."""

from __future__ import annotations

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torchvision.models import video
from torchvision.ops import Conv2dNormActivation

Parts = tuple[nn.Module, tuple[Any, Any], Any]  # the model, its batch, and its loss


def _cross_entropy(model: nn.Module, inputs: Tensor, labels: Tensor) -> Tensor:
    return F.cross_entropy(model(inputs), labels)


def _l1(model: nn.Module, images: Tensor, wanted: Tensor) -> Tensor:
    return F.l1_loss(model(images), wanted)


def s3d(small: bool) -> Parts:
    model = video.s3d(num_classes=10)
    if small:
        model.avgpool = nn.AvgPool3d((2, 1, 1), stride=1)  # the stock pool needs 224 pixels
    shape = (2, 3, 16, 32, 32) if small else (8, 3, 32, 224, 224)
    return model, (torch.randn(shape), torch.randint(10, shape[:1])), _cross_entropy


def basic_unet(small: bool) -> Parts:
    from monai.networks.nets import BasicUNet

    model = BasicUNet(**({"features": [4] * 6} if small else {}))
    count, side = (1, 32) if small else (2, 96)
    batch = torch.randn(count, 1, *[side] * 3), torch.randint(2, (count, *[side] * 3))
    return model, batch, _cross_entropy


def voxelmorph(small: bool) -> Parts:
    from monai.networks.nets import VoxelMorph

    def loss(model: nn.Module, moving: Tensor, fixed: Tensor) -> Tensor:
        warped, flow = model(moving, fixed)
        return F.mse_loss(warped, fixed) + 0.01 * flow.diff(dim=2).square().mean()

    shape = (1, 1, 16, 16, 16) if small else (1, 1, 160, 192, 224)
    return VoxelMorph(), (torch.rand(shape), torch.rand(shape)), loss


class _TextRecogniser(nn.Module):
    """A CRNN: convolutions down to one row, and an LSTM along it."""

    def __init__(self, width: int, classes: int) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        for stage, pool in enumerate([2, 2, (2, 1), (2, 1), (2, 1)]):
            layers += [Conv2dNormActivation(width if stage else 1, width), nn.MaxPool2d(pool)]
        self.features = nn.Sequential(*layers)
        self.lstm = nn.LSTM(width, width, num_layers=2, bidirectional=True)
        self.classifier = nn.Linear(2 * width, classes)

    def forward(self, lines: Tensor) -> Tensor:
        columns = self.features(lines)[:, :, 0].permute(2, 0, 1)
        return self.classifier(self.lstm(columns)[0]).log_softmax(2)


def crnn(small: bool) -> Parts:
    def loss(model: nn.Module, lines: Tensor, texts: Tensor) -> Tensor:
        scores, count = model(lines), len(lines)
        return F.ctc_loss(scores, texts, [len(scores)] * count, [texts.shape[1]] * count)

    count, pixels, letters, width = (2, 48, 4, 8) if small else (64, 512, 25, 256)
    batch = torch.randn(count, 1, 32, pixels), torch.randint(1, 37, (count, letters))
    return _TextRecogniser(width, 37), batch, loss


class _SegNet(nn.Module):
    """Its decoder unpools with the encoder's indices."""

    def __init__(self, widths: list[int], classes: int) -> None:
        super().__init__()

        def stage(*sizes: int) -> nn.Module:
            return nn.Sequential(*map(Conv2dNormActivation, sizes, sizes[1:]))

        self.down = nn.ModuleList(stage(a, b, b) for a, b in zip([3, *widths], widths))
        self.up = nn.ModuleList(stage(b, b, a) for a, b in zip([widths[0], *widths], widths))
        self.classifier = nn.Conv2d(widths[0], classes, 1)

    def forward(self, maps: Tensor) -> Tensor:
        pooled = []
        for stage in self.down:
            size = maps.shape[2:]
            maps, indices = F.max_pool2d(stage(maps), 2, return_indices=True)
            pooled.append((indices, size))
        for stage, (indices, size) in zip(reversed(self.up), reversed(pooled)):
            maps = stage(F.max_unpool2d(maps, indices, 2, output_size=size))
        return self.classifier(maps)


def segnet(small: bool) -> Parts:
    count, sides, widths = (
        (2, (24, 32), [4, 8]) if small else (8, (360, 480), [64, 128, 256, 512, 512])
    )
    batch = torch.randn(count, 3, *sides), torch.randint(12, (count, *sides))
    return _SegNet(widths, 12), batch, _cross_entropy


class _Residual(nn.Sequential):
    def forward(self, maps: Tensor) -> Tensor:
        return maps + super().forward(maps)


def cyclegan_generator(small: bool) -> Parts:
    def normed(layer: nn.Module) -> list[nn.Module]:
        return [layer, nn.InstanceNorm2d(layer.out_channels), nn.ReLU()]

    def reflecting(inputs: int, outputs: int, size: int) -> nn.Module:
        return nn.Conv2d(inputs, outputs, size, padding=size // 2, padding_mode="reflect")

    width, blocks, shape = (4, 1, (1, 3, 32, 32)) if small else (64, 9, (4, 3, 256, 256))
    layers, deep = normed(reflecting(3, width, 7)), 4 * width
    for narrow in (width, 2 * width):
        layers += normed(nn.Conv2d(narrow, 2 * narrow, 3, 2, 1))
    for _ in range(blocks):
        layers.append(
            _Residual(*normed(reflecting(deep, deep, 3)), *normed(reflecting(deep, deep, 3))[:2])
        )
    for narrow in (2 * width, width):
        layers += normed(nn.ConvTranspose2d(2 * narrow, narrow, 3, 2, 1, 1))
    model = nn.Sequential(*layers, reflecting(width, 3, 7), nn.Tanh())
    return model, (torch.randn(shape), torch.rand(shape)), _l1


def replicating_convolutions(small: bool) -> Parts:
    widths, shape = ([3, 4, 3], (1, 3, 8, 8)) if small else ([3, *[128] * 8, 3], (4, 3, 128, 128))
    layers = [
        nn.Conv2d(a, b, 3, padding=1, padding_mode="replicate") for a, b in zip(widths, widths[1:])
    ]
    model = nn.Sequential(*(part for layer in layers for part in (layer, nn.GELU())))
    return model, (torch.randn(shape), torch.rand(shape)), _l1


BUILDERS = (s3d, basic_unet, voxelmorph, crnn, segnet, cyclegan_generator, replicating_convolutions)
