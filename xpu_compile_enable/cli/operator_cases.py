"""One small, seeded call of each patched operator."""

from __future__ import annotations

from functools import partial
from typing import Callable, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from torchvision import ops


class Case(NamedTuple):
    name: str
    patch: str
    function: Callable[..., Tensor]
    learned: tuple[Tensor, ...]  # the first arguments, which get a gradient
    fixed: tuple[Tensor, ...] = ()  # the rest

    def run(self, device: torch.device | str, dtype: torch.dtype = torch.float32) -> list[Tensor]:
        """The output, then each gradient. Inputs that are float32 are cast to `dtype`."""

        def place(tensor: Tensor) -> Tensor:
            cast = tensor.to(dtype) if tensor.dtype == torch.float32 else tensor
            return cast.to(device, copy=True)

        learned = [place(tensor).requires_grad_() for tensor in self.learned]
        output = self.function(*learned, *map(place, self.fixed))
        if not learned:
            return [output]
        incoming = _random(*output.shape, seed=9).to(output)
        return [output.detach(), *torch.autograd.grad(output, learned, incoming)]


def _random(*shape: int, seed: int = 0) -> Tensor:
    """Uniform between -1 and 1."""
    return torch.rand(shape, generator=torch.Generator().manual_seed(seed)) * 2 - 1


def _boxes(count: int) -> Tensor:
    """Boxes on _MAP that overlap, so that atomics collide. Some reach past its edge."""
    corners = _random(count, 2, seed=1) * 8 + 6
    sizes = _random(count, 2, seed=2) * 5 + 8
    return torch.cat([torch.arange(count)[:, None] % 2, corners, corners + sizes], dim=1)


_LINE, _MAP, _VOLUME = _random(2, 4, 19), _random(2, 16, 17, 21), _random(2, 3, 5, 6, 7)
_BOXES = _boxes(24)
_LABELS = (_random(2, 17, 21, seed=3) * 8 + 8).long()


def _on_boxes(function: Callable[..., Tensor], **options: int) -> Case:
    call = partial(function, output_size=4, **options)
    return Case(function.__name__, function.__name__, call, (_MAP,), (_BOXES,))


def _grid_sample(name: str, input: Tensor, *grid_shape: int) -> Case:
    call = partial(F.grid_sample, align_corners=False)
    return Case(name, "grid_sample", call, (input, _random(*grid_shape, seed=4) * 1.1))


def _pool(function: Callable[..., Tensor], input: Tensor) -> Case:
    return Case(function.__name__, "adaptive_pool", partial(function, output_size=5), (input,))


def _resize(mode: str, input: Tensor, size: int, antialias: bool = False) -> Case:
    call = partial(F.interpolate, size=size, mode=mode, antialias=antialias)
    return Case(f"interpolate {mode}{' antialias' * antialias}", "interpolate", call, (input,))


def _deform_conv2d(input: Tensor, offset: Tensor, weight: Tensor, mask: Tensor) -> Tensor:
    return ops.deform_conv2d(input, offset, weight, mask=mask)


_DEFORM_INPUTS = (
    _MAP,
    _random(2, 18, 15, 19, seed=5) * 2,
    _random(4, 16, 3, 3, seed=6),
    _random(2, 9, 15, 19, seed=7),
)

TORCHVISION_CASES = (
    _on_boxes(ops.roi_align, sampling_ratio=2),
    _on_boxes(ops.ps_roi_align, sampling_ratio=2),
    _on_boxes(ops.roi_pool),
    _on_boxes(ops.ps_roi_pool),
    Case("deform_conv2d", "deform_conv2d", _deform_conv2d, _DEFORM_INPUTS),
)

CASES = (
    *TORCHVISION_CASES,
    _grid_sample("grid_sample 2-D", _MAP, 2, 12, 13, 2),
    _grid_sample("grid_sample 3-D", _VOLUME, 2, 4, 5, 6, 3),
    Case(
        "cross_entropy", "nll_loss", partial(F.cross_entropy, ignore_index=3), (_MAP,), (_LABELS,)
    ),
    Case("nll_loss", "nll_loss", F.nll_loss, (_MAP - 1,), (_LABELS, _random(16, seed=8) + 2)),
    _pool(F.adaptive_avg_pool1d, _LINE),
    _pool(F.adaptive_avg_pool2d, _MAP),
    _pool(F.adaptive_max_pool1d, _LINE),
    _pool(F.adaptive_max_pool2d, _MAP),
    _resize("linear", _LINE, 45),
    _resize("bilinear", _MAP, 40),
    _resize("bicubic", _MAP, 40),
    _resize("trilinear", _VOLUME, 11),
    _resize("bilinear", _MAP, 8, antialias=True),
    _resize("bicubic", _MAP, 8, antialias=True),
)

# Deterministic as it is; only autocast concerns it.
NMS = Case("nms", "autocast", partial(ops.nms, iou_threshold=0.4), (), (_BOXES[:, 1:], _random(24)))
