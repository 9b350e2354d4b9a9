"""What Inductor makes of a scan. Its Triton backend for the CPU lowers one as a GPU's does."""

import pytest
import torch
from support.comparing import determinism
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx

import xpu_compile_enable as xce

pytestmark = pytest.mark.skipif(torch.__version__ < "2.7", reason="only a GPU's scans are split")


def lowered(scan, length=1_000_003, dtype=torch.float32):
    from torch._inductor import compile_fx, config, debug
    from torch._inductor.virtualized import V

    with FakeTensorMode() as mode, config.patch(cpu_backend="triton"):
        values = torch.empty(length, dtype=dtype)
        traced = make_fx(lambda values: (scan(values, 0),))(values)
        graph = compile_fx.GraphLowering(traced, example_inputs=[values])
        with V.set_graph_handler(graph), V.set_fake_mode(mode):  # noqa: SIM117
            with V.set_debug_handler(debug.DebugContext()):
                graph.run(values)
    return type(getattr(graph.buffers[0], "data", graph.buffers[0])).__name__


@pytest.mark.parametrize(
    ("scan", "ours"),
    [(torch.cumsum, "FallbackKernel"), (torch.cumprod, "Scan"), (torch.logcumsumexp, "Scan")],
)
def test_a_long_scan_is_not_split(scan, ours):
    with determinism():
        stock = lowered(scan)
        assert stock == "SplitScan" or torch.__version__ >= "2.12"  # later, it calls eager's
        xce.enable(devices="cpu")
        assert lowered(scan) == ours
        xce.enable(devices="xpu")
        assert lowered(scan) == stock


def test_other_scans_stay_as_they_are():
    with determinism():
        of_integers = lowered(torch.cumsum, dtype=torch.int64)
        xce.enable(devices="cpu")
        assert lowered(torch.cumsum, dtype=torch.int64) == of_integers
        assert lowered(torch.cumsum, length=100) == "Scan"
    assert lowered(torch.cumsum) == "SplitScan"
