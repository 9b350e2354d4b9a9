"""The short form of `verify`'s table: a line for each group of checks, and each failure."""

from __future__ import annotations

import collections
from typing import Any

from .checks import Check

Row = dict[str, Any]

NAME_WIDTH = 24
_OF_PATCHES = {
    "Box operators": "roi_align ps_roi_align roi_pool ps_roi_pool deform_conv2d",
    "Sampling and resizing": "grid_sample interpolate",
    "Pooling and padding": "adaptive_pool pool3d pad max_unpool fractional_max_pool",
    "Attention and norms": "attention norm",
    "Losses": "nll_loss ctc_loss",
    "Scatters": "scatter scatter_reduce put embedding_bag",
    "Sums and order": "median topk histogram cumsum dot",
}
_OTHERS, _MODEL, PORTABLE = "Autocast and the rest", "Mask R-CNN, twice", "Portable mode's digests"
GROUPS = [*_OF_PATCHES, _OTHERS, _MODEL, PORTABLE]


def group_of(check: Check) -> str:
    if check.is_a_model:
        return _MODEL
    found = (group for group, patches in _OF_PATCHES.items() if check.patch in patches.split())
    return next(found, _OTHERS)


def verdict(row: Row) -> str:
    """Whether the row is "ok", "skipped" or "failed", on the plugin's own route or on another."""
    verdicts = {finding["verdict"] for finding in (row["plugin"], *route_findings(row))}
    return "failed" if verdicts - {"ok", "skipped"} else row["plugin"]["verdict"]


def route_findings(row: Row) -> list[dict[str, str]]:
    return [finding for by_dtype in row["routes"].values() for finding in by_dtype.values()]


def line(rows: list[Row]) -> str:
    """What follows a group's name."""
    counts = collections.Counter(map(verdict, rows))
    ours = ", ".join(
        f"{counts[kind]} {kind}" for kind in ("failed", "ok", "skipped") if counts[kind]
    )
    faults = sum(row["stock"]["verdict"] not in ("ok", "skipped") for row in rows)
    return f"{ours:<20}{f'stock torch fails {faults}' if faults else ''}".rstrip()
