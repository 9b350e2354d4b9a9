"""Under determinism, Inductor chooses no kernel by timing, in any thread."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from support.comparing import determinism, noise
from torch._inductor import config

import xpu_compile_enable as xce


def timed_choices():
    """The options in force while Inductor compiles. A bare view needs no generated code."""
    seen = []

    def note(graph):
        reductions = config.max_autotune, config.shape_padding, config.dynamic_scale_rblock
        seen.append((*reductions, config.triton.autotune_pointwise))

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


@pytest.mark.skipif(torch.__version__ < "2.12", reason="its settings hold for every thread")
def test_inductors_mode_follows_torchs_switch_in_every_thread(xpu):
    def in_another_thread():
        with ThreadPoolExecutor() as pool:
            return pool.submit(lambda: config.deterministic).result()

    torch.ones(1, device=xpu)
    with determinism():
        assert config.deterministic and not in_another_thread()
        xce.enable()
        assert in_another_thread()
    assert not (config.deterministic or in_another_thread())


def test_no_kernel_is_timed(real_gpu):
    from torch._inductor.runtime.triton_heuristics import CachingAutotuner

    from xpu_compile_enable._core.undo import Undo

    def times_a_kernel():
        timed = []
        torch.compiler.reset()
        with Undo() as undo, determinism(), config.patch(force_disable_caches=True):
            undo.wrap(CachingAutotuner, "bench", lambda f, *a, **k: timed.append(f) or f(*a, **k))
            torch.compile(lambda x, y: (x * y.t()).sum(1))(values, values)
            torch.compile(torch.sin)(values)
        return bool(timed)

    values = noise(3000, 3000, dtype=torch.float32).to(real_gpu)
    assert times_a_kernel()
    xce.enable(devices=real_gpu)
    assert not times_a_kernel()
