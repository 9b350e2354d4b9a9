"""Draws operators.png from results/operators.json. It needs matplotlib."""

from __future__ import annotations

import json
from pathlib import Path

import matplotlib.pyplot as plt

HERE = Path(__file__).parent
CASES = (
    "roi_align box_head", "roi_align d2_c4", "roi_align 16 boxes", "interpolate bilinear",
    "grid_sample smooth", "grid_sample smooth RGB", "grid_sample random", "deform_conv2d",
    "max_pool3d", "avg_pool3d", "pad replicate 2-D", "ctc_loss", "gather of neighbours",
)  # fmt: skip
SERIES = {"ms": ("By the wall clock", "#0072b2"), "device_ms": ("On the device", "#e69f00")}


def main() -> None:
    results = json.loads((HERE / "results" / "operators.json").read_text())["results"]
    _, axes = plt.subplots(figsize=(8, 5), layout="constrained")
    for place, (key, (label, colour)) in enumerate(SERIES.items()):
        ratios = [results[case]["ours"][key] / results[case]["stock"][key] for case in CASES]
        rows = [row + 0.4 * place - 0.2 for row in range(len(CASES))]
        axes.bar_label(
            axes.barh(rows, ratios, 0.38, label=label, color=colour), fmt="%.2f", fontsize=8
        )
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_yticks(range(len(CASES)), CASES)
    axes.invert_yaxis()
    axes.set_xlabel("Our time over stock's, both passes (less is better)")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="lower right")
    plt.savefig(HERE / "operators.png", dpi=110)


if __name__ == "__main__":
    main()
