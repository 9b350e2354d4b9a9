"""Draws the figures that `roi_align.py --json` wrote: python benchmarks/plot.py FIGURES PICTURE"""

from __future__ import annotations

import argparse
import json
from pathlib import Path

import matplotlib.pyplot as plt

CASES = ("box_head", "mask_head", "d2_fpn", "d2_c4", "p4")
SERIES = {
    "auto": ("This plugin", "#0072b2"),
    "stock": ("Stock, not deterministic", "#999999"),
    "torch": ("This plugin without Triton", "#56b4e9"),
    "upstream": ("torchvision's deterministic path", "#d55e00"),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("figures", type=Path)
    parser.add_argument("picture", type=Path)
    options = parser.parse_args()
    figures = json.loads(options.figures.read_text())

    _, axes = plt.subplots(figsize=(8, 3.6), layout="constrained")
    for place, (key, (label, colour)) in enumerate(SERIES.items()):
        found = {n: figures[case][key] for n, case in enumerate(CASES) if key in figures[case]}
        places = [n + (place - 1.5) * 0.21 for n in found]
        bars = axes.bar(places, list(found.values()), 0.2, label=label, color=colour)
        axes.bar_label(bars, fmt=lambda ms: f"{ms:.0f}" if ms >= 10 else f"{ms:.2g}", fontsize=8)
    axes.set(yscale="log", ylim=(0.1, 1000), ylabel="roi_align, both passes (ms)")
    axes.set_xticks(range(len(CASES)), CASES)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(ncols=2, frameon=False, fontsize=9, loc="upper right")
    plt.savefig(options.picture, dpi=110)


if __name__ == "__main__":
    main()
