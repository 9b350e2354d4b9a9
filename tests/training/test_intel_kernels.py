"""A thin Mask R-CNN, trained through the kernels that Intel's Triton makes. It needs --intel."""

from pathlib import Path

import pytest
import torch

import xpu_compile_enable as xce
from xpu_compile_enable.runtime import choices


def test_it_trains_twice_to_the_same_weights(request, monkeypatch, deterministic):
    if not request.config.getoption("--intel"):
        pytest.skip("needs --intel")
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    import models
    from support import intel_cpu

    def train(route):
        xce.enable(route=route)
        model, batch, loss_of, make_optimizer = models.build("mask_rcnn", small=True, device="xpu")
        optimizer = make_optimizer(model.parameters())
        for _ in range(2):
            optimizer.zero_grad()
            loss_of(model, *batch).backward()
            optimizer.step()
        return torch.cat([weight.detach().cpu().flatten() for weight in model.parameters()])

    first = train("auto")
    choices.taken.clear()
    intel_cpu.install().launched.clear()
    assert torch.equal(train("auto"), first)
    assert {choice.route for choice in choices.taken} == {"triton"}
    assert {"pool_bins", "write_tables", "gather_tiles"} <= set(intel_cpu.install().launched)
    torch.testing.assert_close(first, train("torch"), rtol=1e-4, atol=1e-5)
