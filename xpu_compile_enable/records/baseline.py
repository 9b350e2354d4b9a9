"""The file that `compare --save` writes: the sketches of a run, and their yardstick."""

from __future__ import annotations

import json
import math
import zipfile
import zlib
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from . import record, sketches
from .record import BadRecord
from .sketches import Habits, Key, Measurement, Sketch, Spread, Yardstick
from .writing import replacing, starts_with_member

FORMAT, VERSION = "xpu-compile-enable baseline", 1
HEADER, _VALUES = "baseline.json", "values.float64"
LARGEST_MEMBER = 64 * 2**20  # bytes, unpacked. docs/reference/records.md states it

_ROW_TYPES = [int, str, str, dict, int, int, int, bool, float, int, str, str, int]
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, NotImplementedError)
_BAD_CONTENT = (ValueError, TypeError, KeyError, AttributeError, IndexError)


class Baseline(NamedTuple):
    runs: dict[str, tuple[Measurement, Yardstick]]  # by the name of their precision
    seed: int = 0
    command: str = ""


def write(baseline: Baseline, path: Path) -> None:
    """An earlier baseline there stays whole until this one is."""
    runs, values = {}, []
    for name, (run, yardstick) in baseline.runs.items():
        rows = [[*key, *sketch[1:]] for key, sketch in run.sketches.items()]
        runs[name] = {**run._asdict(), "habits": run.habits._asdict(), "sketches": rows}
        values += [
            [*each.values, *yardstick.get(key, Spread())] for key, each in run.sketches.items()
        ]
    header = {"format": FORMAT, "version": VERSION, **baseline._asdict(), "runs": runs}
    members = {
        HEADER: json.dumps(header, separators=(",", ":")).encode(),
        _VALUES: np.array(values, "<f8").tobytes(),
    }
    if max(map(len, members.values())) > LARGEST_MEMBER:
        raise BadRecord(f"cannot save to {path}: the run has too many tensors. Give fewer --steps.")
    with replacing(path) as draft, zipfile.ZipFile(draft, "w") as archive:
        for name, content in members.items():  # undated, so equal runs give equal files
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)


def read(path: Path) -> Baseline:
    if not path.is_file():
        raise BadRecord(f"cannot read {path}: it is no file. Make it with `compare --save`.")
    try:
        if starts_with_member(path, record.HEADER):
            raise BadRecord(
                f"{path} is a record of `check`, and holds no baseline. Make one with "
                "`compare --save`."
            )
        if not starts_with_member(path, HEADER):
            raise BadRecord(f"{path} holds no baseline. Make one with `compare --save`.")
        with zipfile.ZipFile(path) as archive:
            return _parsed(path, json.loads(_member(archive, HEADER)), _member(archive, _VALUES))
    except OSError as error:
        raise BadRecord(f"cannot read {path}: {error.strerror}") from None
    except (*_DAMAGE, *_BAD_CONTENT) as error:
        raise BadRecord(f"the baseline {path} is damaged: {str(error)[:200]}") from None


def _member(archive: zipfile.ZipFile, name: str) -> bytes:
    member = archive.getinfo(name)
    if member.file_size > LARGEST_MEMBER or member.compress_type != zipfile.ZIP_DEFLATED:
        raise ValueError(f"{name} has more than {LARGEST_MEMBER:,} bytes, or is packed otherwise")
    with archive.open(member) as file:
        return file.read(LARGEST_MEMBER)


def _parsed(path: Path, header: dict[str, Any], packed: bytes) -> Baseline:
    if header["version"] > VERSION:
        raise BadRecord(f"{path} is from a later release of xpu-compile-enable. Upgrade this one.")
    table = np.frombuffer(packed, "<f8").reshape(-1, sketches.SIZE + len(Spread._fields))
    if len(table) != sum(len(run["sketches"]) for run in header["runs"].values()):
        raise ValueError("its values do not fit its sketches")
    if not np.isfinite(table[:, : sketches.SIZE]).all() or not header["runs"]:
        raise ValueError("it lacks values")
    lines, runs = iter(table), {}
    for name, run in header["runs"].items():
        found, yardstick = {}, {}
        for row, line in zip(run["sketches"], lines):
            if [*map(type, row)] != _ROW_TYPES or row[1] not in sketches.KINDS:
                raise ValueError("a sketch has the wrong fields")
            key = Key(*row[:3])
            found[key] = Sketch(line[: sketches.SIZE], *row[3:])
            size, follows_a_choice = line[sketches.SIZE :].tolist()
            yardstick[key] = Spread(size if size >= 0 else math.inf, bool(follows_a_choice))
        habits, notes = Habits(**run["habits"]), [*map(str, run["notes"])]
        runs[name] = Measurement(found, int(run["steps"]), run["stopped"], habits, notes), yardstick
    return Baseline(runs, int(header["seed"]), str(header["command"]))
