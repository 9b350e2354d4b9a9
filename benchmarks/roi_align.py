"""roi_align through its public function: stock atomics, torchvision's Python path, and ours."""

from __future__ import annotations

import functools
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import torch
from measuring import (
    Cost,
    Problem,
    cost_of,
    mode,
    parser_for,
    print_header,
    print_row,
    random_boxes,
)
from torchvision.ops import roi_align


class Case(NamedTuple):
    maps: tuple[int, int, int]
    boxes: int
    sides: tuple[int, int]  # in image pixels
    bins: int
    stride: int
    ratio: int
    aligned: bool
    piled: bool = False

    def problem(self, device: str) -> Problem:
        torch.manual_seed(0)
        _, height, width = self.maps
        maps = torch.randn(2, *self.maps, device=device, requires_grad=True)
        boxes = random_boxes(self.boxes, self.sides, (width * self.stride, height * self.stride))
        if self.piled:
            boxes[:, 3:] += 100 - boxes[:, 1:3]
            boxes[:, 1:3] = 100
        options = boxes.to(device), self.bins, 1 / self.stride, self.ratio, self.aligned
        return Problem(lambda: roi_align(maps, *options), [maps])


BOX_HEAD = Case((256, 200, 304), 1024, (16, 112), 7, 4, 2, False)
CASES = {
    "box_head": BOX_HEAD,
    "mask_head": BOX_HEAD._replace(boxes=256, bins=14),
    "d2_fpn": BOX_HEAD._replace(ratio=0, aligned=True),
    "d2_c4": Case((1024, 50, 76), 1024, (32, 600), 14, 16, 0, True),
    "p4": Case((256, 50, 76), 128, (224, 448), 7, 16, 2, False),
    "box_head_x10": BOX_HEAD._replace(boxes=10240),
    "piled": BOX_HEAD._replace(piled=True),
    "piled_x10": BOX_HEAD._replace(boxes=10240, piled=True),
}
UPSTREAM_CASES = ("box_head", "mask_head", "p4")  # with ratio 0 it asks for terabytes


def compare(name: str, device: str, with_upstream: bool) -> dict[str, Cost]:
    routes = {"stock": None, "auto": "auto", "torch": "torch"}
    if with_upstream and name in UPSTREAM_CASES:
        routes["upstream"] = "torchvision"
    problem = CASES[name].problem(device)
    costs = {label: cost_of(problem, route, device) for label, route in routes.items()}
    stock, ours, plain, upstream = (
        costs.get(label) for label in ("stock", "auto", "torch", "upstream")
    )
    print_row(
        name,
        f"{stock.backward_ms:.2f}",
        f"{ours.backward_ms:.2f} ({stock.backward_ms / ours.backward_ms:.1f}×)",
        f"{stock.both_ms:.2f}",
        f"{ours.both_ms:.2f} ({stock.both_ms / ours.both_ms:.1f}×)",
        f"{plain.both_ms:.1f}",
        f"{upstream.both_ms:.1f}" if upstream else "–",
        ", ".join(f"{cost.peak_mib:.0f}" for cost in costs.values()),
    )
    return costs


def huge_boxes(device: str) -> None:
    """Ours alone: the stock kernel would take every one of a huge box's samples."""
    maps = torch.randn(2, *BOX_HEAD.maps, device=device, requires_grad=True)
    for label, size in [("cover the map", 1), ("are a million times as wide", 1e6)]:
        width, height = 304 * size / 2, 200 * size / 2
        box = [152 - width, 100 - height, 152 + width, 100 + height]
        boxes = maps.new_tensor([[n % 2, *box] for n in range(64)])
        cost = cost_of(
            Problem(functools.partial(roi_align, maps, boxes, 7), [maps]), "auto", device
        )
        print(f"64 boxes that {label}: {cost.both_ms:.1f} ms")


def first_calls(device: str) -> None:
    """In a process whose Triton cache is empty: the first call, and then other sizes."""
    cache = Path(os.environ["TRITON_CACHE_DIR"])
    others = [
        BOX_HEAD._replace(boxes=n, maps=(256, h, w))
        for n, h, w in [(1, 33, 48), (37, 64, 65), (5000, 1, 99)]
    ]
    for label, cases in [("First call", [BOX_HEAD]), ("Three other sizes", others)]:
        problems, before = (
            [case.problem(device) for case in cases],
            len(list(cache.rglob("*.ttir"))),
        )
        with mode("auto", device):
            start = time.perf_counter()
            for forward, leaves in problems:
                torch.autograd.grad(forward().sum(), leaves)[0].sum().item()
        compiled = len(list(cache.rglob("*.ttir"))) - before
        print(f"{label}: {time.perf_counter() - start:.2f} s, {compiled} kernels compiled")


def main() -> None:
    parser = parser_for(__doc__, CASES)
    parser.add_argument("--no-upstream", action="store_true", help="it compiles for minutes")
    parser.add_argument("--json", type=Path, help="also write the figures here, for plot.py")
    parser.add_argument("--first-calls", action="store_true", help="used by this script itself")
    options = parser.parse_args()
    if options.first_calls:
        return first_calls(options.device)

    print_header(
        options.device, "Case", "Backward: stock", "ours", "Both passes: stock", "ours",
        "route `torch`", "upstream", "Peak MiB, in that order",
    )  # fmt: skip
    costs = {name: compare(name, options.device, not options.no_upstream) for name in options.cases}
    if options.json:
        both_ms = {
            name: {label: cost.both_ms for label, cost in row.items()}
            for name, row in costs.items()
        }
        options.json.write_text(json.dumps(both_ms))
    huge_boxes(options.device)
    with tempfile.TemporaryDirectory() as empty:
        command = [sys.executable, __file__, "--device", options.device, "--first-calls"]
        subprocess.run(command, env={**os.environ, "TRITON_CACHE_DIR": empty}, check=True)
    return None


if __name__ == "__main__":
    main()
