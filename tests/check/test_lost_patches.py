"""A verdict says so when the plugin has lost a patch."""

import pytest
import torch
from support.comparing import determinism

import xpu_compile_enable as xce
from xpu_compile_enable._core import log
from xpu_compile_enable.check import json_report, notes, report, wording
from xpu_compile_enable.check.compare import compare


def work():
    return torch.ones(3).cumsum(0)


def test_a_pass_names_the_lost_patches(record_of, monkeypatch):
    monkeypatch.setattr(log, "_given", set())
    monkeypatch.delattr(torch._C, "_ExcludeDispatchKeyGuard")
    xce.enable(devices="cpu")
    assert not notes.of_tracks(record_of(work).processes.values())  # determinism is still off

    with pytest.warns(RuntimeWarning, match="patches are lost"), determinism():
        comparison = compare(record_of(work), record_of(work))
    found = json_report.of_comparison(comparison, wording.TWO_CALLS)
    assert found["repeatable"]
    for text in (" ".join(found["notes"]), report.text(comparison, wording.TWO_CALLS)):
        assert "cumsum" in text and "torch._C._ExcludeDispatchKeyGuard" in text


def test_nothing_is_noted_while_every_patch_is_in_place(record_of, deterministic):
    xce.enable(devices="cpu")
    assert not notes.of_tracks(record_of(work).processes.values())
