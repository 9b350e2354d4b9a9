"""The program gets the bits that it gets without the audit, and the audit's cost is bounded."""

import gc
import random

import numpy as np
import pytest
import torch
from planted_faults import spoiled
from torch import nn

import xpu_compile_enable as xce
from xpu_compile_enable.audit import kinds, operator_case


@torch.library.custom_op("audit_tests::jitter", mutates_args=())
def jitter(values: torch.Tensor) -> torch.Tensor:
    """It draws from three generators, and says so to nobody."""
    return values + torch.rand_like(values) + random.random() + np.random.rand()


def train(device, dtype):
    """All that three steps leave behind."""
    for seed in (torch.manual_seed, random.seed, np.random.seed):
        seed(0)
    model = nn.Sequential(
        *(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(inplace=True), nn.Dropout()),
        *(nn.Upsample(scale_factor=2, mode="bilinear"), nn.AdaptiveAvgPool2d(4), nn.Flatten(2)),
        nn.TransformerEncoderLayer(16, 2, 8, batch_first=True),
    ).to(device)
    optimizer = torch.optim.AdamW(model.parameters())
    for _ in range(3):
        with torch.autocast(device, dtype, enabled=dtype is not None):
            result = model(jitter(torch.randn(2, 3, 8, 8).to(device)))
        result.float().prod(2).sum().backward()
        optimizer.step()
    states = torch.get_rng_state(), getattr(torch, device).get_rng_state()
    draws = torch.tensor([random.random(), np.random.rand()], dtype=torch.float64)
    return [tensor.cpu() for tensor in (*model.state_dict().values(), *states, draws)]


@pytest.mark.parametrize("dtype", [None, torch.bfloat16])
def test_the_same_weights_and_random_states(audit, gpu, deterministic, dtype):
    xce.enable(devices=gpu, route="torch")
    audited = []
    summary = audit(lambda: audited.extend(train(gpu, dtype)))
    assert summary.judged > 50
    assert summary.findings == []
    torch.testing.assert_close(audited, train(gpu, dtype), rtol=0, atol=0)


def test_the_program_keeps_a_wrong_result(audit, gpu):
    results = []
    with spoiled(torch.ops.aten.cos.default, gpu, lambda result: result.fill_(7)):
        assert audit(lambda: results.append(torch.zeros(2).to(gpu).cos())).findings
    assert results[0].tolist() == [7, 7]


def test_the_programs_own_error_reaches_it(audit, gpu):
    with pytest.raises(RuntimeError, match="shapes cannot be multiplied"):
        audit(torch.mm, torch.ones(2, 3).to(gpu), torch.ones(2, 3).to(gpu))


def test_a_failure_of_the_audit_is_listed_and_does_not_stop_the_program(audit, monkeypatch, gpu):
    def fail(*_):
        raise MemoryError("no room")

    monkeypatch.setattr(operator_case, "compare", fail)
    summary = audit(torch.cos, torch.ones(2).to(gpu))
    assert summary.judged == 0
    assert list(summary.unchecked) == [("aten::cos", "judging it raised MemoryError: no room")]


def test_the_device_holds_at_most_one_calls_copies(audit, request, gpu):
    memory, size = getattr(torch, gpu), 2**18
    if not hasattr(memory, "reset_peak_memory_stats"):
        pytest.skip("this torch does not count the device's memory")

    def run():
        values = torch.ones(size, device=gpu)
        for function in (torch.cos, torch.exp_, torch.sin, torch.neg_) * 2:
            values = function(values)

    def peak(function, *args):
        memory.reset_peak_memory_stats()
        before = memory.memory_allocated()
        function(*args)
        assert memory.memory_allocated() == before
        return memory.max_memory_allocated() - before

    gc.collect()
    gc.disable()  # a copy that waits for the collector would count
    request.addfinalizer(gc.enable)
    one_call = 2 * 4 * size  # its input and its result
    assert peak(run) < peak(audit, run) <= peak(run) + one_call


def steps_of(device, sizes):
    weights = torch.ones(1, device=device, requires_grad=True)
    optimizer = torch.optim.Adam([weights])
    for size in sizes:
        (torch.ones(size, device=device) * weights).sin().sum().backward()
        optimizer.step()


def test_ten_times_the_steps_judge_no_more(audit, gpu):
    few, many = (audit(steps_of, gpu, [9] * steps) for steps in (2, 20))
    assert many.calls > 9 * few.calls
    assert many.judged == few.judged


def test_large_calls_whose_sizes_change_a_little_are_judged_for_two_steps(audit, monkeypatch, gpu):
    monkeypatch.setattr(kinds, "_CHEAP", 10)
    few, many = (audit(steps_of, gpu, range(70, 70 + steps)) for steps in (2, 20))
    assert many.judged == few.judged
    assert many.unchecked.keys() - few.unchecked.keys(), "the later ones are listed"
    assert audit(steps_of, gpu, [70, 71, 72, 700]).judged > few.judged
