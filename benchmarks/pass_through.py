"""What a patched operator costs when it hands the call on to the stock kernel."""

from __future__ import annotations

import timeit
from typing import Callable

import torch
import torchvision  # noqa: F401  (it registers its operators)
from measuring import parser_for, print_header, print_row

import xpu_compile_enable as xce

CALLS = 2000


def tiny_calls(device: str) -> dict[str, Callable[[], object]]:
    aten, vision = torch.ops.aten, torch.ops.torchvision
    maps, grid = torch.ones(1, 2, 2, 2, device=device), torch.zeros(1, 2, 2, 2, device=device)
    target, rois = grid[:, 0].long(), torch.zeros(1, 5, device=device)
    return {
        "grid_sample": lambda: aten.grid_sampler_2d_backward(
            maps, maps, grid, 0, 0, False, [True, True]
        ),
        "nll_loss": lambda: aten.nll_loss2d_forward(maps, target, None, 1, -100),
        "adaptive_pool": lambda: aten._adaptive_avg_pool2d_backward(maps, maps),
        "interpolate": lambda: aten.upsample_bilinear2d_backward(maps, [2, 2], [1, 2, 3, 3], False),
        "roi_align": lambda: vision.roi_align(maps, rois, 1.0, 2, 2, 2, False),
        "roi_align_backward": lambda: vision._roi_align_backward(
            maps, rois, 1.0, 2, 2, 1, 2, 2, 2, 2, False
        ),
    }


def main() -> None:
    options = parser_for(__doc__, tiny_calls("cpu")).parse_args()
    calls = tiny_calls(options.device)
    print_header(options.device, "Call", "Stock, µs", "Added, µs")
    for name in options.cases:
        stock, patched = [], []
        for _ in range(7):
            xce.disable()
            stock.append(timeit.timeit(calls[name], number=CALLS) / CALLS * 1e6)
            xce.enable(devices=options.device)
            patched.append(timeit.timeit(calls[name], number=CALLS) / CALLS * 1e6)
        print_row(name, f"{min(stock):.1f}", f"{min(patched) - min(stock):.1f}")


if __name__ == "__main__":
    main()
