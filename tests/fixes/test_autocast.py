"""torchvision's operators under XPU autocast, on the simulated XPU."""

import sys

import pytest
import torch
from torchvision import ops

import xpu_compile_enable as xce

KEY = "AutocastXPU"
HALF_DTYPES = [torch.float16, torch.bfloat16]
# Fractions that neither half precision can hold, so rounding the boxes changes the result.
BOXES = torch.tensor([[0, 1.3001, 2.7001, 9.1001, 10.9001], [0, 0.4999, 0.4999, 6.4999, 7.3001]])
POOLERS = {
    "roi_align": lambda x: ops.roi_align(x, BOXES.to(x.device), 2, sampling_ratio=2),
    "roi_pool": lambda x: ops.roi_pool(x, BOXES.to(x.device), 2),
    "ps_roi_align": lambda x: ops.ps_roi_align(x, BOXES.to(x.device), 2, sampling_ratio=2),
    "ps_roi_pool": lambda x: ops.ps_roi_pool(x, BOXES.to(x.device), 2),
}


def seeded(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0))


def deform_conv2d(x):
    offset, weight = seeded(1, 18, 10, 10), seeded(3, 4, 3, 3)
    return ops.deform_conv2d(x, offset.to(x.device), weight.to(x.device))


LAYERS = {**POOLERS, "deform_conv2d": deform_conv2d}


def has_rule(name):
    return torch._C._dispatch_has_kernel_for_dispatch_key(f"torchvision::{name}", KEY)


def require_kernel(name, xpu):
    """Intel's backend has most of these operators only from torch 2.7."""
    try:
        LAYERS[name](seeded(1, 4, 12, 12).to(xpu))
    except NotImplementedError:
        pytest.skip(f"this torch has no {name} for XPU")


def output_and_gradient(layer, x):
    x = x.detach().requires_grad_()
    output = layer(x)
    output.backward(seeded(*output.shape).bfloat16().to(output))
    return output.detach().cpu(), x.grad.cpu()


def assert_computed_in_float32(name, xpu, dtype):
    x = seeded(1, 4, 12, 12).to(dtype)
    layer = torch.autocast("xpu", dtype)(LAYERS[name])
    expected = tuple(part.to(dtype) for part in output_and_gradient(LAYERS[name], x.float()))
    # Two float32 sums that differ in their order may round to neighbouring half-precision values.
    torch.testing.assert_close(
        output_and_gradient(layer, x.to(xpu)), expected, rtol=torch.finfo(dtype).eps, atol=1e-6
    )


@pytest.mark.parametrize("name", LAYERS)
def test_stock_fails_on_half_features_with_float_boxes(name, xpu):
    require_kernel(name, xpu)
    if has_rule(name):
        pytest.skip("this torchvision has the rule")
    with pytest.raises(RuntimeError, match="(?i)type|Half"), torch.autocast("xpu", torch.float16):
        LAYERS[name](seeded(1, 4, 12, 12).half().to(xpu))


@pytest.mark.parametrize("determinism", [False, True])
@pytest.mark.parametrize("dtype", HALF_DTYPES)
@pytest.mark.parametrize("name", LAYERS)
def test_computes_in_float32_and_returns_the_input_dtype(name, dtype, determinism, xpu):
    require_kernel(name, xpu)
    xce.enable()
    torch.use_deterministic_algorithms(determinism)
    assert_computed_in_float32(name, xpu, dtype)


@pytest.mark.parametrize("dtype", HALF_DTYPES)
def test_nms_takes_mixed_dtypes_and_returns_indices(dtype, xpu):
    boxes = torch.tensor([[0, 0, 10, 10], [1, 1, 10, 10], [20, 20, 30, 30.0]], device=xpu)
    scores = torch.tensor([0.5, 0.9, 0.1], dtype=dtype, device=xpu)
    nms = torch.autocast("xpu", dtype)(ops.nms)
    if not has_rule("nms"):
        with pytest.raises(RuntimeError, match="same type"):
            nms(boxes, scores, 0.5)
    xce.enable()
    torch.testing.assert_close(nms(boxes, scores, 0.5).cpu(), torch.tensor([1, 2]))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_wider_dtypes_keep_their_precision(dtype, xpu):
    name = "ps_roi_align" if has_rule("roi_align") else "roi_align"
    require_kernel(name, xpu)
    x, boxes = seeded(1, 4, 12, 12).to(dtype), BOXES.to(dtype)
    xce.enable()
    with torch.autocast("xpu", torch.float16):
        output = getattr(ops, name)(x.to(xpu), boxes.to(xpu), 2)
    assert has_rule(name)
    torch.testing.assert_close(output.cpu(), getattr(ops, name)(x, boxes, 2), rtol=0, atol=0)


def test_a_rule_survives_scripting_and_compiling(xpu):
    layer = ops.RoIPool(2, 1.0) if has_rule("roi_align") else ops.RoIAlign(2, 1.0, 2)
    require_kernel("roi_pool" if has_rule("roi_align") else "roi_align", xpu)
    x = seeded(1, 4, 12, 12).bfloat16()
    xce.enable()
    scripted = [torch.jit.script(layer)] if hasattr(torch.jit, "script") else []
    for variant in *scripted, torch.compile(layer, backend="aot_eager"):
        with torch.autocast("xpu", torch.bfloat16):
            output = variant(x.to(xpu), BOXES.to(xpu))
        assert torch.equal(output.cpu(), layer(x.float(), BOXES).bfloat16())


@pytest.mark.parametrize("dtype", HALF_DTYPES)
def test_torchvisions_python_path_upcasts(dtype, xpu, deterministic, monkeypatch):
    """Boxes in half precision, as detectron2 passes them, leave all its arithmetic in that."""
    module = sys.modules["torchvision.ops.roi_align"]
    monkeypatch.setattr(module, "is_compile_supported", lambda device_type: True)
    x, boxes = seeded(1, 4, 12, 12).to(dtype), BOXES.to(dtype)
    expected = ops.roi_align(x.float(), boxes.float(), 3, sampling_ratio=2).to(dtype)

    def is_right(**settings):
        with xce.enabled(route="torchvision", **settings), torch.autocast("xpu", dtype):
            output = ops.roi_align(x.to(xpu), boxes.to(xpu), 3, sampling_ratio=2).cpu()
        return torch.allclose(output, expected, rtol=torch.finfo(dtype).eps, atol=1e-6)

    assert not is_right(skip="autocast")
    assert is_right()


def test_disable_removes_only_our_rules():
    before = {name: has_rule(name) for name in [*LAYERS, "nms"]}
    xce.enable()
    assert all(map(has_rule, before))
    xce.disable()
    assert {name: has_rule(name) for name in before} == before


def test_stays_out_unless_xpu_is_selected():
    xce.enable(devices="cpu")
    assert not has_rule("roi_pool")


@pytest.mark.filterwarnings("ignore:(?s).*Overriding a previously registered kernel")
@pytest.mark.parametrize("theirs_first", [True, False])
def test_another_librarys_rule_wins_in_either_order(theirs_first, xpu, request):
    """A registration of our own stands in for that of intel-extension-for-pytorch."""
    library = torch.library.Library("torchvision", "IMPL")
    request.addfinalizer(library._destroy)
    theirs = torch.tensor(42.0)
    steps = [lambda: library.impl("roi_pool", lambda *args: (theirs, theirs), KEY), xce.enable]
    for step in steps if theirs_first else reversed(steps):
        step()
    assert has_rule("ps_roi_pool")
    for then in xce.enable, xce.disable, xce.enable:
        then()
        with torch.autocast("xpu"):
            assert POOLERS["roi_pool"](seeded(1, 4, 12, 12).to(xpu)) is theirs
