"""Runs every check, and sums them up."""

from __future__ import annotations

import collections
import os
import warnings
from functools import partial
from typing import Any, Callable

import torch

import xpu_compile_enable as xce

from ..._core.settings import SWITCH
from ..._engine import ledger
from .. import installation, status
from . import checks, routes, summary, table, timings
from .device import SIMULATED, open_device
from .portable.trainings import TRAININGS
from .summary import Row


def report(device_name: str | None, show: Callable[..., None], *, verbose: bool) -> dict[str, Any]:
    device, description = open_device(device_name, show)
    versions = installation.versions()
    show(f"torch {versions['torch']}, torchvision {versions['torchvision']}, on {description}")
    show(table.LEGEND + "\n" + table.HEADER.rstrip() if verbose else "")

    status.import_patched_modules()
    notes = _notes_on_activation()
    real_gpu = device.type != "cpu" and description != SIMULATED
    with warnings.catch_warnings(record=True) as caught:  # they would break up the table
        warnings.simplefilter("always")
        rows, lost, failed_rows = _run_checks(device, show, verbose)
        times = list(timings.measure(device)) if real_gpu else []
        table.enable(device)
    messages = list(dict.fromkeys(str(warning.message) for warning in caught))
    found = status.report()

    unbuilt = _warning_of_unbuilt_kernels(rows, device, real_gpu)
    notes += [*_reasons_for_routes(rows), *_timing_lines(times)] if verbose else failed_rows
    notes += unbuilt
    notes += [message for message in messages if message.startswith("xpu-compile-enable")]
    lost.update(_lost_patches())
    found["patches"] = [lost.get(patch["name"], patch) for patch in found["patches"]]
    broken = [p for p in found["patches"] if p["state"] in status.BROKEN or p["name"] in lost]
    notes += [f"The patch {p['name']} is {p['state']}: {p['reason']}" for p in broken]
    verdicts = collections.Counter(map(summary.verdict, rows))
    failures = verdicts["failed"] + len(broken)
    counts = f"{verdicts['ok']} ok, {failures} failed, {verdicts['skipped']} skipped"
    verdict = "FAILED" if failures else "PASSED"
    show("\n".join(["", *notes, f"{verdict} on {description}: {counts}"]))
    return {
        "ok": not failures,
        "device": description,
        **found,
        "environment": {k: v for k, v in os.environ.items() if k.startswith(SWITCH)},
        "checks": rows,
        "timings": times,
        "warnings": [*unbuilt, *messages],
    }


def _run_checks(
    device: torch.device, show: Callable[..., None], verbose: bool
) -> tuple[list[Row], dict[str, Row], list[str]]:
    """Gives the rows, the patches that were lost, and the part of the table that shows failures."""
    rows, lost, failures = {}, {}, []
    printed: list[str] = []

    def show_row(text: str, end: str = "\n") -> None:
        printed.append(text)
        if verbose:
            show(text, end=end)

    by_group = collections.defaultdict(list)
    for check in checks.CHECKS:
        by_group[summary.group_of(check)].append(partial(table.row, check))
    by_group[summary.PORTABLE] = [partial(table.portable_row, name) for name in TRAININGS]

    for group in filter(by_group.get, summary.GROUPS):
        if not verbose:
            show(f"  {group:<{summary.NAME_WIDTH}}", end="")
        members = []
        for make_row in by_group[group]:
            printed.clear()
            members.append(row := make_row(device, show_row))
            rows[row["name"]] = row
            failures += ["".join(printed)] * (summary.verdict(row) == "failed")
            # After each row, since the next row's enable() forgets what a compilation found.
            lost.update(_lost_patches())
        if not verbose:
            show(summary.line(members))
    in_order = [rows[name] for name in (*(check.name for check in checks.CHECKS), *TRAININGS)]
    return in_order, lost, failures and [table.HEADER.rstrip(), *failures]


def _lost_patches() -> dict[str, Row]:
    return {patch.name: patch._asdict() for patch in ledger.lost_patches()}


def _notes_on_activation() -> list[str]:
    """The checks call enable(), so they pass even where a script would start without the plugin."""
    patches = xce.status()
    if all(patch.state == "disabled" for patch in patches):
        return [f"A script here starts without the plugin: {patches[0].reason}."]
    return []


def _reasons_for_routes(rows: list[Row]) -> list[str]:
    names = collections.defaultdict(list)
    for row in rows:
        if row["route"]:
            names[row["route"], row["route_reason"]].append(row["name"])
    return [
        f"Via {route}, as {reason}: {', '.join(rows) if len(rows) < 9 else f'{len(rows)} rows'}."
        for (route, reason), rows in names.items()
    ]


def _timing_lines(times: list[Row]) -> list[str]:
    def line(time: Row) -> str:
        if "error" in time:
            return f"  {time['name']}: {time['error']}"
        stock, ours = time["stock_ms"], time["plugin_ms"]
        return f"  {time['name']}: {stock:.2f} ms, {ours:.2f} ms ({ours / stock:.2f}x)"

    title = "Both passes by the wall clock, for stock without determinism and for the plugin:"
    return [title, *map(line, times)] if times else []


def _warning_of_unbuilt_kernels(rows: list[Row], device: torch.device, real_gpu: bool) -> list[str]:
    details = (finding["detail"] for row in rows for finding in summary.route_findings(row))
    first = next((detail for detail in details if detail.startswith(routes.CANNOT_BUILD)), None)
    if not (first and real_gpu):  # the simulated XPU has a warning of its own
        return []
    return [
        f"Warning: some Triton kernels are unbuilt, and so unchecked ({first}). Training repeats "
        f"without them, but is slower. They need {routes.what_triton_needs(device)}."
    ]
