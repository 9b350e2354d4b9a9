"""How a route is chosen. Here Triton can only be interpreted, or fail."""

import functools
import warnings

import pytest
import torch
import torch.nn.functional as F
from support.boxes import scattered_boxes
from support.comparing import Ours, leaf, noise
from torchvision.ops import roi_align, roi_pool

import xpu_compile_enable as xce
from xpu_compile_enable import _log
from xpu_compile_enable.ops import examples, routes

CASE = (
    functools.partial(roi_align, output_size=2),
    leaf(noise(2, 2, 4, 5)),
    scattered_boxes(2, 2, 4, 5),
)


@pytest.fixture
def auto(xpu, monkeypatch):
    """Route "auto" as on first use, with the interpreter in the place of a GPU's compiler."""
    monkeypatch.setattr(routes, "_checked", set())
    monkeypatch.setattr(routes, "_fallbacks", {})
    monkeypatch.setattr(_log, "_given", set())
    monkeypatch.setattr(routes, "_interpreting", lambda: False)
    monkeypatch.setattr(examples, "_CHANNELS", 2)
    monkeypatch.setattr(examples, "_COPIES", 1)
    routes._find.cache_clear()
    yield Ours("xpu", "auto")
    routes._find.cache_clear()


def our_warnings(caught):
    return [str(w.message) for w in caught if "xpu-compile-enable" in str(w.message)]


def reason():
    xce.enable()
    return next(row.reason for row in xce.status() if row.name == "roi_align")


def test_auto_checks_each_primitive_and_leaves_the_random_state_alone(auto, recwarn, monkeypatch):
    if torch.__version__ < (2, 6):
        pytest.skip("before Triton 3.2, its interpreter misreads postponed annotations")
    monkeypatch.setenv("PYTORCH_ENABLE_XPU_FALLBACK", "1")  # for roi_pool before torch 2.7

    def everything(maps, boxes, grid):
        maps = F.adaptive_max_pool2d(F.adaptive_avg_pool2d(maps, 3), 2)
        maps = F.grid_sample(maps, grid, align_corners=False)
        return roi_align(maps, boxes, 2) + roi_pool(maps, boxes, 2)

    states = torch.get_rng_state(), torch.xpu.get_rng_state()
    auto.assert_matches_stock(everything, *CASE[1:], noise(2, 3, 3, 2))
    assert our_warnings(recwarn) == []
    assert {primitive for primitive, _ in routes._checked} == set(examples.EXAMPLES)
    assert all(map(torch.equal, states, (torch.get_rng_state(), torch.xpu.get_rng_state())))


def test_auto_falls_back_when_triton_disagrees(auto, monkeypatch):
    from xpu_compile_enable.ops.plain import boxes

    monkeypatch.setattr(
        "xpu_compile_enable.ops.kernels.boxes.pool", lambda *args: boxes.pool(*args) * 1.01
    )
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        auto.assert_matches_stock(*CASE)
        auto.assert_matches_stock(*CASE)
    (message,) = our_warnings(caught)
    assert "boxes.pool disagrees with the plain route" in message
    assert "boxes.pool disagrees with the plain route" in reason()


@pytest.mark.parametrize("triton", ["absent", "without a GPU"])
def test_auto_falls_back_and_triton_raises_when_it_cannot_build(xpu, run_python, triton):
    result = run_python(
        f"""
        import sys, warnings
        if {triton == "absent"}:
            sys.modules["triton"] = None
        import pytest, torch
        import xpu_compile_enable as xce
        from xpu_compile_enable.testing import simulate_xpu

        simulate_xpu()
        xce.enable()
        torch.use_deterministic_algorithms(True)
        maps = torch.ones(1, 1, 4, 4, device="xpu", requires_grad=True)
        step = lambda: torch.nn.functional.adaptive_avg_pool2d(maps, 2).sum().backward()
        warnings.simplefilter("always")
        step(), step()
        assert maps.grad.cpu().eq(0.5).all()
        print(next(row.reason for row in xce.status() if row.name == "adaptive_pool"))
        xce.enable(route="triton")
        with pytest.raises(RuntimeError, match='route="triton" failed on xpu:0'):
            step()
        """
    )
    assert result.stderr.count('route "torch" stands in for Triton') == 1
    assert 'route "torch" stands in for Triton' in result.stdout


def test_triton_on_the_cpu_says_what_it_needs(monkeypatch):
    monkeypatch.setattr(routes, "_interpreting", lambda: False)
    with pytest.raises(RuntimeError, match="only with TRITON_INTERPRET=1"):
        Ours("cpu", "triton").both_passes(*CASE)
