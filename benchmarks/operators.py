"""The other operators, both passes, beside the stock kernels that are not deterministic."""

from __future__ import annotations

import functools
from typing import Any, Callable

import torch
import torch.nn.functional as F
from measuring import Problem, cost_of, parser_for, print_header, print_row, random_boxes
from torch import Tensor
from torchvision import ops

Build = Callable[[str], Problem]


def on_maps(
    shape: tuple[int, ...], function: Callable[..., Tensor], *args: Any, **options: Any
) -> Build:
    def build(device: str) -> Problem:
        maps = torch.randn(shape, device=device, requires_grad=True)
        moved = [arg().to(device) if callable(arg) else arg for arg in args]
        return Problem(lambda: function(maps, *moved, **options), [maps])

    return build


def on_boxes(channels: int, function: Callable[..., Tensor], **options: Any) -> Build:
    boxes = functools.partial(random_boxes, 512, (32, 292), (1216, 800))
    return on_maps((2, channels, 50, 76), function, boxes, 7, 1 / 16, **options)


def sampling(shape: tuple[int, ...], samples: tuple[int, int], spread: float = 1) -> Build:
    def build(device: str) -> Problem:
        maps = torch.randn(shape, device=device, requires_grad=True)
        grid = (
            (torch.rand(shape[0], *samples, 2, device=device) * 2 - 1) * spread
        ).requires_grad_()
        return Problem(lambda: F.grid_sample(maps, grid, align_corners=False), [maps, grid])

    return build


def deformable(device: str) -> Problem:
    shapes = [(2, 256, 50, 76), (2, 18, 50, 76), (256, 256, 3, 3), (2, 9, 50, 76)]
    leaves = [torch.randn(shape, device=device, requires_grad=True) for shape in shapes]
    return Problem(lambda: ops.deform_conv2d(*leaves[:3], padding=1, mask=leaves[3]), leaves)


CASES: dict[str, Build] = {
    "roi_pool": on_boxes(512, ops.roi_pool),
    "ps_roi_align": on_boxes(490, ops.ps_roi_align, sampling_ratio=2),
    "ps_roi_pool": on_boxes(490, ops.ps_roi_pool),
    "deform_conv2d": deformable,
    "grid_sample_attention": sampling((64, 32, 80, 80), (300, 4)),
    "grid_sample_warp": sampling((8, 64, 256, 256), (256, 256)),
    "grid_sample_one_spot": sampling((8, 64, 256, 256), (256, 256), spread=0),
    "bilinear": on_maps((8, 21, 65, 65), F.interpolate, 520, mode="bilinear"),
    "bicubic": on_maps((1, 768, 37, 37), F.interpolate, 64, mode="bicubic"),
    "antialiased": on_maps((8, 3, 512, 512), F.interpolate, 224, mode="bilinear", antialias=True),
    "adaptive_average": on_maps((8, 2048, 65, 65), F.adaptive_avg_pool2d, 6),
    "adaptive_max": on_maps((16, 256, 80, 80), F.adaptive_max_pool2d, 1),
    "cross_entropy": on_maps(
        (8, 21, 520, 520), F.cross_entropy, lambda: torch.randint(21, (8, 520, 520))
    ),
}


def main() -> None:
    options = parser_for(__doc__, CASES).parse_args()
    print_header(
        options.device,
        "Case",
        "Stock, ms",
        "Ours, ms",
        "Ratio",
        "Route `torch`, ms",
        "Peak MiB: stock, ours",
    )
    for name in options.cases:
        torch.manual_seed(0)
        problem = CASES[name](options.device)
        stock, ours, plain = (
            cost_of(problem, route, options.device) for route in (None, "auto", "torch")
        )
        print_row(
            name,
            f"{stock.both_ms:.2f}",
            f"{ours.both_ms:.2f}",
            f"{ours.both_ms / stock.both_ms:.2f}",
            f"{plain.both_ms:.2f}",
            f"{stock.peak_mib:.0f}, {ours.peak_mib:.0f}",
        )


if __name__ == "__main__":
    main()
