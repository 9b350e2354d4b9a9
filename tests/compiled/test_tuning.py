"""Before Inductor had a deterministic mode, it chose among kernels by timing them."""

import pytest
import torch
from support.comparing import determinism, noise
from torch._inductor import config

import xpu_compile_enable as xce

pytestmark = pytest.mark.skipif(hasattr(config, "deterministic"), reason="Inductor has the mode")


def timed_choices():
    """The options in force while Inductor compiles. A bare view needs no generated code."""
    seen = []

    def note(graph):
        seen.append((config.max_autotune, config.shape_padding, config.dynamic_scale_rblock))

    torch.compiler.reset()
    with config.patch(post_grad_custom_post_pass=note, fx_graph_cache=False):
        torch.compile(lambda x: x.t(), options={"max_autotune": True})(torch.ones(2, 3))
    return set(seen[0])


def test_the_options_are_off_only_under_determinism_on_a_selected_device():
    xce.enable(devices="cpu")
    assert timed_choices() == {True}
    with determinism():
        assert timed_choices() == {False}
        xce.enable(devices="xpu")
        assert timed_choices() == {True}


def test_no_reduction_is_timed(request, device):
    if device == "cpu" or request.config.getoption("--intel"):
        pytest.skip("needs a GPU")
    from torch._inductor.runtime.triton_heuristics import CachingAutotuner

    from xpu_compile_enable._core.undo import Undo

    def times_a_kernel():
        timed = []
        torch.compiler.reset()
        with Undo() as undo, determinism(), config.patch(force_disable_caches=True):
            undo.wrap(CachingAutotuner, "bench", lambda f, *a, **k: timed.append(f) or f(*a, **k))
            torch.compile(lambda x, y: (x * y.t()).sum(1))(values, values)
        return bool(timed)

    values = noise(3000, 3000, dtype=torch.float32).to(device)
    assert times_a_kernel()
    xce.enable(devices=device)
    assert not times_a_kernel()
