"""Runs one check on stock torch, with the plugin and on each route, and shows it as a row."""

from __future__ import annotations

import contextlib
import functools
import textwrap
from typing import Any, Callable

import torch

import xpu_compile_enable as xce

from ..._core import private_names
from ..._core.versions import OLDEST_PORTABLE, torch_minor
from ..errors import first_line
from . import portable, routes
from .checks import Check
from .judging import Judgement, judge

_NAME_WIDTH, _WIDTH = 32, 9
LEGEND = """\
Under torch.use_deterministic_algorithms(True). "ok": the same bits each time and, for an operator,
the values and gradients of the CPU's kernel in float64. "via" is the route that the plugin took.
On a GPU, "triton" and "torch" check each route by itself, in float32, float16 and bfloat16.
"""
HEADER = " " * _NAME_WIDTH + "".join(
    f"{title:<{_WIDTH}}" for title in ("stock", "plugin", "via", *routes.ROUTES)
)


def row(check: Check, device: torch.device, show: Callable[..., None]) -> dict[str, Any]:
    """Run the check. `show` gets its name first, as it may take long."""
    show(f"{check.name:<{_NAME_WIDTH}}", end="")
    enable(device)
    state, reason = next(patch[1:] for patch in xce.status() if patch.name == check.patch)
    served: dict[str, Any] = {"route": None, "route_reason": None}
    by_route: dict[str, dict[str, Judgement]] = {}
    if obstacle := check.obstacle(device):
        stock = plugin = Judgement("skipped", obstacle)
    elif state == "disabled":
        stock = plugin = Judgement("skipped", f"{check.patch} is disabled: {reason}")
    else:
        xce.disable()
        torch.use_deterministic_algorithms(False)
        expected = check.reference() if check.reference else None
        torch.use_deterministic_algorithms(True)
        compute = functools.partial(check.compute, device)
        if check.is_a_model and _stock_would_compile(device):
            stock = Judgement("skipped", "it would compile for minutes")
        else:
            stock = judge(compute, expected, check.runs)
        enable(device)
        with routes.watching(served if check.sample else {}):
            plugin = judge(compute, expected, check.runs)
        if check.sample and device.type != "cpu":
            by_route = routes.findings(check.sample, device)

    words = [stock.verdict, plugin.verdict, served["route"] or ""]
    words += [routes.summary(by_route[route]) if by_route else "" for route in routes.ROUTES]
    show("".join(f"{word:<{_WIDTH - 1}} " for word in words) + _remark(stock, plugin, by_route))
    return {
        "name": check.name,
        "patch": check.patch,
        "stock": stock._asdict(),
        "plugin": plugin._asdict(),
        **served,
        "routes": {
            route: {dtype: finding._asdict() for dtype, finding in by_dtype.items()}
            for route, by_dtype in by_route.items()
        },
    }


def portable_row(name: str, device: torch.device, show: Callable[..., None]) -> dict[str, Any]:
    """Train in the portable mode. Stock torch has no digest to reach."""
    show(f"{name:<{_NAME_WIDTH}}", end="")
    try:
        with xce.enabled(devices=device.type, portable=True):
            plugin = portable.judge(name, device)
    except (RuntimeError, ValueError) as error:
        is_out_of_reach = isinstance(error, ValueError) or torch_minor() < OLDEST_PORTABLE
        plugin = Judgement("skipped" if is_out_of_reach else "raises", first_line(error))
    show(f"{'':<{_WIDTH}}{plugin.verdict:<{4 * _WIDTH}}{plugin.detail}")
    served = dict.fromkeys(("route", "route_reason"))
    judgements = {"stock": Judgement("skipped")._asdict(), "plugin": plugin._asdict()}
    return {"name": name, "patch": "portable", **judgements, **served, "routes": {}}


def enable(device: torch.device) -> None:
    with contextlib.suppress(RuntimeError):  # the report lists a failed patch, and counts it
        xce.enable(devices=device.type, portable=False)


def _stock_would_compile(device: torch.device) -> bool:
    is_supported = private_names.optional("torch._dynamo.utils:is_compile_supported")
    return bool(device.type != "cpu" and is_supported and is_supported(device.type))


def _remark(stock: Judgement, plugin: Judgement, by_route: dict[str, dict[str, Judgement]]) -> str:
    if plugin.verdict != "ok":
        return plugin.detail
    for route, by_dtype in by_route.items():
        for dtype, finding in by_dtype.items():
            if finding.is_a_failure:
                return f'route "{route}" in {dtype}: {finding.detail}'
    return textwrap.shorten(stock.detail and f"stock: {stock.detail}", 90, placeholder="...")
