"""How two runs were made differently."""

from __future__ import annotations

from ..records.record import Record
from .findings import Comparison

# These say that the code or its arguments may have changed. The others change bits by themselves.
_OF_THE_CODE = ("command", "git commit", "git tree", "loader workers")
_IN_EVERY_RECORD = (
    "--seed",
    "--simulate",
    "--portable",
    "processes",
    "selected devices",
    "route",
    "skipped patches",
    "portable",
)


def between(first: Record, second: Record) -> dict[str, list[str | None]]:
    """Each thing that differs, with its value in each run, or None where a run lacked it."""
    old, new = _circumstances(first), _circumstances(second)
    if not first.scope.has_whole_program:
        new = {**_packages(second), **new}
        new = {name: value for name, value in new.items() if name in (*old, *_IN_EVERY_RECORD)}
    # Whether a package is imported at all can depend on a cache.
    old_packages, new_packages = _packages(first), _packages(second)
    for name in sorted(old_packages.keys() & new_packages.keys()):
        old[name], new[name] = old_packages[name], new_packages[name]
    names = (name for name in {**old, **new} if old.get(name) != new.get(name))
    return {name: [old.get(name), new.get(name)] for name in names}


def can_change_bits(comparison: Comparison) -> bool:
    return any(name not in _OF_THE_CODE for name in between(comparison.first, comparison.second))


def loader_workers(comparison: Comparison) -> list[str | None] | None:
    """The two runs' numbers of loader workers, if they differ."""
    return between(comparison.first, comparison.second).get("loader workers")


def on_purpose(comparison: Comparison) -> str | None:
    """Words for a change that is bound to change the bits: of the device, or of compiling."""
    if not comparison.difference:
        return None
    runs = comparison.first, comparison.second
    if "portable" in between(*runs):
        return "only one of them was in the portable mode"
    if is_portable(comparison.second) and comparison.weights_only:
        return None
    old, new = map(_devices_of, runs)
    if old != new:
        return f"one computed on {old}, and the other on {new}"
    changed = between(*runs)
    for name in ("xpu device", "cuda device"):
        if name in changed and all(changed[name]):
            return "one computed on {}, and the other on {}".format(*changed[name])
    if "compiled" in changed:
        return "only one of them was compiled"
    return None


def is_portable(run: Record) -> bool:
    return any("portable" in summary.environment for summary in run.processes.values())


def _devices_of(run: Record) -> str:
    return ", ".join(sorted(run.devices - {"cpu"})) or "cpu"


def _circumstances(run: Record) -> dict[str, str]:
    ranks = [name for name, summary in run.processes.items() if summary.crew is None]
    found = {**run.options, **run.origin, "processes": str(len(ranks) or 1)}
    for name, summary in sorted(run.processes.items()):
        if summary.crew is None or summary.steps:  # a pool's workers come and go
            for key, value in summary.environment.items():
                if found.setdefault(key, value) != value:
                    found[f"{key} of {name}"] = value
    found = {key: value for key, value in found.items() if not key.startswith("computed on")}
    if run.scope.has_whole_program:
        found["device"] = _devices_of(run)
    if workers := sorted({clue.facts["workers"] for clue in run.clues("loader")}):
        found["loader workers"] = ", ".join(map(str, workers))
    return found


def _packages(run: Record) -> dict[str, str]:
    summaries = run.processes.values()
    return {name: version for each in summaries for name, version in each.packages.items()}
