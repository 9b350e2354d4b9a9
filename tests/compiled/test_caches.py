"""A graph on disk is used only with the settings that it was compiled with."""

import pytest
import torch
import torch.nn.functional as F
from support.comparing import determinism, recording
from torch._dynamo.utils import counters

import xpu_compile_enable as xce
from xpu_compile_enable.ops.samples import learned


def fx_graph_key():
    from torch._inductor import codecache, compile_fx  # noqa: F401  The patch waits for the second

    details = codecache.FxGraphHashDetails(None, [], {}, [])
    return {name: value for name, value in vars(details).items() if "xpu_compile_enable" in name}


def test_the_key_of_a_graph_names_the_settings():
    keys = []
    with determinism():
        for settings in (dict(devices="cpu"), dict(devices="xpu"), dict(skip="pad")):
            xce.enable(**settings)
            keys.append(str(fx_graph_key()))
    assert len(set(keys)) == 3
    assert not fx_graph_key()


@pytest.mark.slow
def test_each_graph_is_found_again_by_its_own_kind(device, tmp_path, monkeypatch):
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))

    def resize(maps):
        return F.interpolate(maps, 9, mode="linear")

    def run(plugin):
        """Whether the cache had the graph, and whether our kernel ran."""
        # Without the patch for scans, which would keep the keys apart by itself.
        xce.enable(devices=device, skip="compiled_scans") if plugin else xce.disable()
        torch.compiler.reset()
        counters.clear()
        with determinism(), recording() as served:
            torch.compile(resize)(learned(1, 2, 4).to(device)).sum().backward()
        return bool(counters["aot_autograd"]["autograd_cache_hit"]), bool(served)

    outcomes = [run(plugin) for plugin in (False, True, False, True)]
    assert outcomes == [(False, False), (False, True), (True, False), (True, True)]
