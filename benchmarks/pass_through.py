"""What an operator of ours adds to a call that it hands on to the stock kernel."""

from __future__ import annotations

import timeit
from typing import Callable

import torch
import torchvision  # noqa: F401  (it registers its operators)
from measuring import parser_for, save, set_mode

CALLS = 2000


def tiny_calls(device: str) -> dict[str, Callable[[], object]]:
    aten, vision = torch.ops.aten, torch.ops.torchvision
    maps, rois = torch.ones(1, 2, 2, 2, device=device), torch.zeros(1, 5, device=device)
    return {
        "adaptive_avg_pool2d_backward": lambda: aten._adaptive_avg_pool2d_backward(maps, maps),
        "roi_align": lambda: vision.roi_align(maps, rois, 1.0, 2, 2, 2, False),
    }


def main() -> None:
    options, results = parser_for(__doc__).parse_args(), {}
    for device in dict.fromkeys([options.device, "cpu"]):
        for name, call in tiny_calls(device).items():
            times: dict[str, list[float]] = {"stock": [], "ours": []}
            for mode in list(times) * 7:
                set_mode(mode, options.device)
                torch.use_deterministic_algorithms(False)  # our kernels stay, and hand calls on
                times[mode].append(timeit.timeit(call, number=CALLS) / CALLS * 1e6)
            added = round(min(times["ours"]) - min(times["stock"]), 1)
            results[f"{name} on {device}"] = {
                "stock_us": round(min(times["stock"]), 1),
                "added_us": added,
            }
            print(f"{name} on {device}: {added} µs more")
    save(options, results)


if __name__ == "__main__":
    main()
