"""`verify`: run each check on stock torch and with the plugin, under determinism."""

from __future__ import annotations

import collections
import contextlib
import json
import os
import sys
import textwrap
import warnings
from typing import TYPE_CHECKING, Any, Callable

import xpu_compile_enable as xce

from .. import _engine, _settings
from . import installation, status
from .errors import CannotStart

if TYPE_CHECKING:
    import torch

    from .checks import Check, Finding

_NAME_WIDTH, _VERDICT_WIDTH = 32, 9
_LEGEND = """\
Under torch.use_deterministic_algorithms(True). "ok": the same bits each time and, for an operator,
the values and gradients of the CPU's kernel in float64.
"""


def main(device_name: str, *, as_json: bool) -> int:
    def show(text: str, end: str = "\n") -> None:
        print(text, end=end, file=sys.stderr if as_json else sys.stdout, flush=True)

    try:
        report = _verify(device_name.strip().lower(), show)
    except CannotStart as error:
        if as_json:  # a broken installation is what a bug report most needs to show
            print(json.dumps({"ok": False, **status.report(), "problem": str(error)}, indent=2))
        raise
    if as_json:
        print(json.dumps(report, indent=2))
    return int(not report["ok"])


def _verify(device_name: str, show: Callable[..., None]) -> dict[str, Any]:
    try:
        _settings.read(devices=[device_name], patch_names=_engine.PATCH_NAMES)
    except ValueError as error:
        raise CannotStart(error) from None
    if problem := installation.problem():
        raise CannotStart(problem)
    device, description = _open_device(device_name, show)
    versions = installation.versions()
    show(f"torch {versions['torch']}, torchvision {versions['torchvision']}, on {description}")
    show(_LEGEND)
    show(f"{'':<{_NAME_WIDTH}}{'stock':<{_VERDICT_WIDTH}}plugin")

    from .checks import CHECKS

    status.import_patched_modules()
    notes = _notes_on_activation()
    with warnings.catch_warnings(record=True) as caught:  # they would break up the table
        warnings.simplefilter("always")
        rows = [_row(check, device, show) for check in CHECKS]
        _enable(device)
    messages = list(dict.fromkeys(str(warning.message) for warning in caught))
    report = status.report()

    notes += [message for message in messages if message.startswith("xpu-compile-enable")]
    broken = [patch for patch in report["patches"] if patch["state"] in status.BROKEN]
    notes += [f"The patch {p['name']} is {p['state']}: {p['reason']}" for p in broken]
    verdicts = collections.Counter(row["plugin"]["verdict"] for row in rows)
    failures = len(rows) - verdicts["ok"] - verdicts["skipped"] + len(broken)
    summary = f"{verdicts['ok']} ok, {failures} failed, {verdicts['skipped']} skipped"
    show(
        "\n".join(["", *notes, f"{'FAILED' if failures else 'PASSED'} on {description}: {summary}"])
    )
    return {
        "ok": not failures,
        "device": description,
        **report,
        "environment": {k: v for k, v in os.environ.items() if k.startswith(_settings.SWITCH)},
        "checks": rows,
        "warnings": messages,
    }


def _notes_on_activation() -> list[str]:
    """The checks call enable(), so they pass even where a script would start without the plugin."""
    patches = xce.status()
    if all(patch.state == "disabled" for patch in patches):
        return [f"A script here starts without the plugin: {patches[0].reason}."]
    return []


def _open_device(name: str, show: Callable[..., None]) -> tuple[torch.device, str]:
    """The device, and the words that say what it is."""
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")  # CUDA's condition for determinism
    import torch

    try:
        device = torch.device(name)
        if device.type == "cpu":
            return device, "the CPU"
        backend = getattr(torch, device.type)
        if name == "xpu" and not backend.is_available():
            from ..testing import simulate_xpu

            show("No Intel GPU found. Loading the simulated XPU, which is compiled on first use.")
            simulate_xpu()
            return device, "the simulated XPU"
    except RuntimeError as error:
        raise CannotStart(error) from None
    if (device.index or 0) >= backend.device_count():
        raise CannotStart(f"torch {torch.__version__} finds no device {name}")
    return device, f"{name} ({backend.get_device_name(device)})"


def _row(check: Check, device: torch.device, show: Callable[..., None]) -> dict[str, Any]:
    import torch

    from .checks import Finding, judge

    show(f"{check.name:<{_NAME_WIDTH}}", end="")
    _enable(device)
    state, reason = next(patch[1:] for patch in xce.status() if patch.name == check.patch)
    if obstacle := check.obstacle():
        stock = plugin = Finding("skipped", obstacle)
    elif state == "disabled":
        stock = plugin = Finding("skipped", f"{check.patch} is disabled: {reason}")
    else:
        xce.disable()
        torch.use_deterministic_algorithms(False)
        expected = check.reference() if check.reference else None
        torch.use_deterministic_algorithms(True)
        if check.is_a_model and _stock_would_compile(device):
            stock = Finding("skipped", "it would compile for minutes")
        else:
            stock = judge(check, device, expected)
        _enable(device)
        plugin = judge(check, device, expected)
    show(f"{stock.verdict:<{_VERDICT_WIDTH}}{plugin.verdict:<{_VERDICT_WIDTH}}", end="")
    show(_remark(stock, plugin))
    return {
        "name": check.name,
        "patch": check.patch,
        "stock": stock._asdict(),
        "plugin": plugin._asdict(),
    }


def _enable(device: torch.device) -> None:
    with contextlib.suppress(RuntimeError):  # the report lists a failed patch, and counts it
        xce.enable(devices=device.type)


def _stock_would_compile(device: torch.device) -> bool:
    from torch._dynamo.utils import is_compile_supported

    return device.type != "cpu" and is_compile_supported(device.type)


def _remark(stock: Finding, plugin: Finding) -> str:
    remark = plugin.detail or (stock.detail and f"stock: {stock.detail}")
    return remark if plugin.verdict != "ok" else textwrap.shorten(remark, 90, placeholder="...")
