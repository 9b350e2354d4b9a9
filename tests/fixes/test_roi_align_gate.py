"""route="torchvision" sends deterministic roi_align on XPU down torchvision's pure-Python path."""

import sys

import pytest
import torch
from support.triton_presence import pretend_triton
from torchvision.ops import MultiScaleRoIAlign, RoIAlign, roi_align  # taken before enable()

import xpu_compile_enable as xce

GATE_LISTS_XPU = torch.__version__ >= "2.7"
STOCK_RAISES = torch.__version__ >= "2.6"  # before that, Intel falls back to the CPU
ALERT = "roi_align_backward_kernel_xpu does not have a deterministic implementation"
module = sys.modules["torchvision.ops.roi_align"]

FEATURES = torch.rand(2, 3, 9, 11, generator=torch.Generator().manual_seed(0))
BOXES = torch.tensor([[0, 1, 1, 6, 5], [1, 0.5, 2, 8, 7], [0, 2, 2, 7, 6.5]])


def pool(features, boxes):
    return roi_align(features, boxes, [3, 3], 1.0, 2)


def both_passes(device, dtype=torch.float32, function=pool):
    features = FEATURES.to(device, dtype, copy=True).requires_grad_()
    output = function(features, BOXES.to(device, dtype))
    output.square().sum().backward()
    return output.detach().cpu().float(), features.grad.cpu().float()


def state():
    return next(patch.state for patch in xce.status() if patch.name == "roi_align_gate")


@pytest.fixture
def python_path(monkeypatch):
    """The devices that took the pure-Python path, which runs uncompiled here."""
    pretend_triton(monkeypatch, True)
    devices, uncompiled = [], module._roi_align.__wrapped__

    def record(features, *arguments):
        devices.append(features.device.type)
        return uncompiled(features, *arguments)

    monkeypatch.setattr(module, "_roi_align", record)
    return devices


def test_it_compiles_and_matches_the_cpu_repeatably(xpu, deterministic, monkeypatch):
    pretend_triton(monkeypatch, True)
    monkeypatch.setattr(module, "_roi_align", module._roi_align)  # its first call rebinds it
    expected = both_passes("cpu", torch.float64)
    xce.enable(route="torchvision", skip="roi_align")  # so that nothing else can serve
    assert state() == ("not-needed" if GATE_LISTS_XPU else "active")
    node = pool(FEATURES.to(xpu).requires_grad_(), BOXES.to(xpu)).grad_fn
    assert "CompiledFunction" in type(node).__name__
    torch.testing.assert_close(both_passes(xpu), expected)
    torch.testing.assert_close(both_passes(xpu), both_passes(xpu), rtol=0, atol=0)


@pytest.mark.skipif(GATE_LISTS_XPU, reason="upstream has the fix")
def test_patching_torch_alone_fixes_nothing(xpu, deterministic, python_path):
    xce.enable(route="torchvision", skip="roi_align_gate,roi_align")
    output = pool(FEATURES.to(xpu).requires_grad_(), BOXES.to(xpu))
    assert python_path == []
    if STOCK_RAISES:
        with pytest.raises(RuntimeError, match=ALERT):
            output.sum().backward()


def test_references_taken_before_enable(xpu, deterministic, python_path):
    single, multiple = RoIAlign(3, 1.0, 2), MultiScaleRoIAlign(["0"], 3, 2)
    xce.enable(route="torchvision")
    features, boxes = FEATURES.to(xpu), BOXES.to(xpu)
    pool(features, boxes)
    single(features, boxes)
    multiple({"0": features}, [boxes[:, 1:]] * 2, [(9, 11)] * 2)
    assert python_path == ["xpu"] * 3


def test_only_selected_devices_under_determinism_take_it(xpu, python_path):
    xce.enable(route="torchvision")
    both_passes(xpu)
    torch.use_deterministic_algorithms(True)
    both_passes("cpu")
    assert python_path == []
    xce.enable(route="torchvision", devices="cpu")
    both_passes("cpu")
    assert (state(), python_path) == ("active", ["cpu"])


def test_other_routes_keep_off_it(xpu, deterministic, python_path):
    xce.enable(route="torch")
    both_passes(xpu)
    assert (state(), python_path) == ("disabled", [])


def test_without_triton_our_operator_serves(xpu, deterministic, python_path, monkeypatch):
    pretend_triton(monkeypatch, False)
    if STOCK_RAISES:
        with pytest.raises(RuntimeError, match=ALERT):
            both_passes(xpu)
    xce.enable(route="torchvision")
    torch.testing.assert_close(both_passes(xpu), both_passes("cpu", torch.float64))
    assert python_path == []


@pytest.mark.skipif(not hasattr(torch.jit, "script"), reason="torch has no TorchScript")
@pytest.mark.filterwarnings("ignore:.*torch.jit.script.*")
def test_roi_align_stays_scriptable_and_an_fx_leaf(xpu, deterministic, python_path):
    xce.enable(route="torchvision", devices="xpu,cpu")
    expected = both_passes("cpu", torch.float64)
    scripted = torch.jit.script(RoIAlign(3, 1.0, 2))
    torch.testing.assert_close(both_passes(xpu, function=scripted), expected)

    traced = torch.fx.symbolic_trace(RoIAlign(3, 1.0, 2))
    assert [node.target for node in traced.graph.nodes if node.op == "call_function"] == [roi_align]
    torch.testing.assert_close(both_passes(xpu, function=traced), expected)
    assert python_path == ["cpu", "xpu"]
