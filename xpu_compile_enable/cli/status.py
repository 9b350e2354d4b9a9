"""`status`: the versions, the devices, and each patch's state as a script would find it."""

from __future__ import annotations

import contextlib
import importlib
import json
from typing import Any

from .._engine import ledger
from . import installation

BROKEN = ("failed", "displaced")


def main(*, as_json: bool) -> int:
    found = report()
    print(json.dumps(found, indent=2) if as_json else _as_text(found))
    broken = any(patch["state"] in BROKEN for patch in found["patches"])
    return int(broken or bool(found["problem"]))


def report() -> dict[str, Any]:
    problem = installation.problem()
    import_patched_modules()
    return {
        "versions": installation.versions(),
        "devices": installation.devices(),
        "patches": [patch._asdict() for patch in ledger.status()],
        "problem": problem,
    }


def import_patched_modules() -> None:
    """Import what the patches wait for, so that one is `pending` only if its module is absent."""
    for patch in ledger.PATCHES:
        with contextlib.suppress(Exception):
            importlib.import_module(patch.module)


def _as_text(found: dict[str, Any]) -> str:
    versions = {name: version or "not installed" for name, version in found["versions"].items()}
    patches = {row["name"]: f"{row['state']:<13}{row['reason']}" for row in found["patches"]}
    sections = {
        "Versions": versions,
        "Devices": found["devices"] or {"no GPU": ""},
        "Patches": patches,
    }
    width = max(len(name) for rows in sections.values() for name in rows) + 2
    lines = []
    for title, rows in sections.items():
        lines += [title, *(f"  {name:<{width}}{text}".rstrip() for name, text in rows.items()), ""]
    if found["problem"]:
        lines.append(f"Problem: {found['problem']}")
    return "\n".join(lines).rstrip()
