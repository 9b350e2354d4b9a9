"""A call that recurs runs by a plan. That needs compiled kernels: --intel, or --device."""

import pytest
import torch
from support.catalog import due, every_sample
from support.comparing import Ours

from xpu_compile_enable.runtime import plans

pytestmark = pytest.mark.kernels

# They launch no kernel of ours, or read values on the host.
UNPLANNED = (
    "cross_entropy",
    "nll_loss",
    "ctc_loss",
    "histc",
    "histogram",
    "bincount",
    "scatter of integers",
)


@pytest.fixture
def ours(request, device, monkeypatch):
    if device == "cpu":
        pytest.skip("the interpreter's kernels get no plan")
    monkeypatch.setattr(plans, "CALLS_BEFORE_A_PLAN", 1)
    return Ours(
        device, "auto", tuple(n for m in request.node.iter_markers("serves") for n in m.args)
    )


def both_passes(function, inputs):
    output = function(*inputs)
    leaves = [tensor for tensor in inputs if tensor.requires_grad]
    return output.detach(), *(
        torch.autograd.grad(output, leaves, output.detach()) if leaves else ()
    )


@every_sample
def test_a_plan_gives_the_same_bits_on_other_values(ours, family, sample, monkeypatch):
    inputs = sample.placed(ours.device, torch.float32)
    others = [
        t.detach().flip(-1 if t is inputs[0] else 0).requires_grad_(t.requires_grad) for t in inputs
    ]
    with ours.serving(*due(family, sample, ours.device, "triton")).running():
        expected = both_passes(sample.function, others)
        for _ in range(2):
            both_passes(sample.function, inputs)
        assert bool(plans.plans) or sample.name.startswith(UNPLANNED)
        actual = both_passes(sample.function, others)
    torch.testing.assert_close(actual, expected, rtol=0, atol=0, equal_nan=True)
