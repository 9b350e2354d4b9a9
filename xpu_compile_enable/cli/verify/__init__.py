"""`verify`: run each check on stock torch and with the plugin, under determinism."""

from __future__ import annotations

import json
import sys
from typing import Any, Callable

from ..._core import settings
from ..._engine import ledger
from .. import installation, status
from ..errors import CannotStart


def main(device_name: str | None, *, as_json: bool, verbose: bool) -> int:
    def show(text: str, end: str = "\n") -> None:
        print(text, end=end, file=sys.stderr if as_json else sys.stdout, flush=True)

    try:
        report = _verify(device_name and device_name.strip().lower(), show, verbose)
    except CannotStart as error:
        if as_json:  # a broken installation is what a bug report most needs to show
            print(json.dumps({"ok": False, **status.report(), "problem": str(error)}, indent=2))
        raise
    if as_json:
        print(json.dumps(report, indent=2))
    return int(not report["ok"])


def _verify(device_name: str | None, show: Callable[..., None], verbose: bool) -> dict[str, Any]:
    try:
        settings.read(
            devices=["xpu" if device_name is None else device_name], patch_names=ledger.PATCH_NAMES
        )
    except ValueError as error:
        raise CannotStart(error) from None
    if problem := installation.problem():
        raise CannotStart(problem)
    from .report import report  # only now is torch known to work

    return report(device_name, show, verbose=verbose)
