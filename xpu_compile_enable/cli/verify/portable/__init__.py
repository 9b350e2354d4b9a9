"""Proves the portable mode on a device: small trainings must reach the digests that ship here.

`python -m xpu_compile_enable.cli.verify.portable` writes `digests.json` anew, on the CPU.
"""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

import torch

import xpu_compile_enable as xce

from ...errors import first_line
from ..judging import Judgement
from . import trail
from .trainings import TRAININGS

FILE = Path(__file__).with_name("digests.json")


def judge(name: str, device: torch.device) -> Judgement:
    """Train on the device. The mode has to be on."""
    expected = json.loads(FILE.read_text(encoding="utf-8"))[name]
    try:
        found = trail.digest(TRAININGS[name](device))
        if found == expected["digest"]:
            return Judgement("ok")
        culprit = trail.first_to_differ(lambda: TRAININGS[name](device), expected["trail"])
    except Exception as error:
        return Judgement("raises", first_line(error))
    cause = (
        f"{culprit} is the first operator to differ" if culprit else "torch called other operators"
    )
    return Judgement("wrong", f"the digest is {found}, not {expected['digest']}: {cause}")


def made_here() -> dict[str, Any]:
    cpu = torch.device("cpu")
    with xce.enabled(portable=True):
        return {
            name: {"digest": trail.digest(train(cpu)), "trail": trail.of(lambda t=train: t(cpu))}  # type: ignore[misc]
            for name, train in TRAININGS.items()
        }
