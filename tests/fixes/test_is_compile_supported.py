"""is_compile_supported accepts XPU when Triton is there, as it does from torch 2.7."""

import sys

import pytest
import torch
import torchvision  # noqa: F401
from support.triton_presence import pretend_triton
from torch._dynamo import utils

import xpu_compile_enable as xce

UPSTREAM_HAS_IT = torch.__version__ >= "2.7"
torchvision_module = sys.modules["torchvision.ops.roi_align"]


def state():
    return next(patch.state for patch in xce.status() if patch.name == "is_compile_supported")


@pytest.mark.parametrize("triton", [False, True])
def test_xpu_follows_triton_and_other_devices_keep_their_answers(monkeypatch, triton):
    pretend_triton(monkeypatch, triton)
    others = {name: utils.is_compile_supported(name) for name in ("cpu", "cuda", "mps", "meta")}
    assert utils.is_compile_supported("xpu") == (triton and UPSTREAM_HAS_IT)

    xce.enable(skip="roi_align")  # that patch closes torchvision's copy again, for its own route
    assert utils.is_compile_supported("xpu") == triton
    assert torchvision_module.is_compile_supported("xpu") == triton
    assert {name: utils.is_compile_supported(name) for name in others} == others


@pytest.mark.skipif(UPSTREAM_HAS_IT, reason="upstream has the fix")
class TestBeforeUpstreamsFix:
    def test_ways_to_name_the_device(self, monkeypatch):
        pretend_triton(monkeypatch, True)
        xce.enable()
        assert state() == "active"
        assert utils.is_compile_supported("xpu:0")
        assert utils.is_compile_supported(device_type=torch.device("xpu"))

    def test_it_stays_out_when_xpu_is_not_selected(self, monkeypatch):
        pretend_triton(monkeypatch, True)
        xce.enable(devices="cuda")
        assert (state(), utils.is_compile_supported("xpu")) == ("disabled", False)

    def test_it_steps_aside_for_a_backport(self, monkeypatch):
        monkeypatch.setattr(utils, "is_compile_supported", lambda name: name in ["cpu", "xpu"])
        xce.enable()
        assert state() == "not-needed"

    def test_it_steps_aside_for_what_it_cannot_read(self, monkeypatch):
        monkeypatch.setattr(utils, "is_compile_supported", {"cpu"}.__contains__)
        xce.enable()
        assert state() == "unsupported"


@pytest.mark.skipif(not UPSTREAM_HAS_IT, reason="upstream lacks the fix")
@pytest.mark.parametrize("version", [torch.__version__, "2.7.0a0"], ids=["by range", "by probe"])
def test_upstreams_fix_is_left_alone(monkeypatch, version):
    stock = utils.is_compile_supported
    monkeypatch.setattr(torch, "__version__", version)
    xce.enable()
    assert state() == "not-needed"
    assert utils.is_compile_supported is stock
