"""Versions give a patch's outer bound, and its probe decides within it."""

import pytest
import torch

import xpu_compile_enable as xce
from xpu_compile_enable._core.patch import NotNeeded, require_names


@pytest.mark.parametrize(
    ("version", "state", "reason"),
    [
        ("2.4.1+xpu", "unsupported", "needs torch 2.5 or later, not 2.4.1+xpu"),
        ("1.13.0", "unsupported", "needs torch 2.5 or later, not 1.13.0"),
        ("2.5.0a0+git1234", "active", "why"),
        ("2.5.1+cxx11.abi", "active", "why"),
        ("2.9.0.dev20250601+xpu", "active", "why"),
        ("2.9.0+a_vendor's build", "active", "why"),
        ("2.10.0rc1", "not-needed", "torch 2.10.0rc1 has the fix"),
        ("main", "unsupported", "cannot read the version 'main'"),
    ],
)
def test_the_range(toy, monkeypatch, version, state, reason):
    toy.use({"since": (2, 5), "before": (2, 10)})
    monkeypatch.setattr(torch, "__version__", version)
    xce.enable()
    assert toy.load().answer() == ("auto over stock" if state == "active" else "stock")
    assert xce.status() == [("toy", state, reason)]


def test_on_too_old_a_torch_every_real_patch_stays_out(monkeypatch):
    monkeypatch.setattr(torch, "__version__", "2.3.1")
    xce.enable()
    assert {patch[1:] for patch in xce.status()} == {
        ("unsupported", "needs torch 2.4 or later, not 2.3.1")
    }


def test_on_a_newer_torch_the_probes_decide_and_status_says_untested(toy, monkeypatch):
    def finds_the_fix(module, settings):
        raise NotNeeded("upstream has it")

    toy.use(
        {"name": "needed"},
        {"name": "fixed", "probe": finds_the_fix},
        {"name": "moved", "probe": lambda module, _: require_names(module, "question")},
    )
    monkeypatch.setattr(torch, "__version__", "3.0.0")
    xce.enable()
    assert toy.load().answer() == "auto over stock"
    assert toy.states() == ["active", "not-needed", "unsupported"]
    assert all("torch 3.0.0 is untested" in patch.reason for patch in xce.status())
    assert "has no question" in xce.status()[2].reason
