"""Graphs that real Inductor compiled: on the CPU, or on the GPU that --device names."""

import contextlib

import planted_faults
import pytest
import torch
import torch.nn.functional as F
from planted_faults import FAULTS
from torch import nn

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def _compiled_afresh():
    with planted_faults.without_graph_caches():
        yield
    torch.compiler.reset()


def test_each_planted_fault_is_narrowed_to_its_node_and_line(audit, place_of, device):
    with contextlib.ExitStack() as stack:
        for fault in FAULTS.values():
            stack.enter_context(planted_faults.in_inductor(fault))
        layers = torch.compile(planted_faults.layers, fullgraph=True)
        findings = audit(layers, torch.randn(128, 128).to(device)).findings
    assert {finding.operator for finding in findings} == {"torch.compile"}
    assert {(each.kind, each.node, each.file, each.line) for each in findings} == {
        (fault.kind, fault.operator.name(), *place_of(planted_faults.layers, name))
        for name, fault in FAULTS.items()
    }


def test_a_fault_in_a_backward_graph_has_the_forward_line_and_module(audit, place_of, device):
    class Wave(nn.Module):
        def forward(self, values):
            return values.sin()  # here

    model = torch.compile(nn.Sequential(nn.Identity(), Wave()))
    values = torch.randn(8, 8).to(device).requires_grad_()
    with planted_faults.in_inductor(FAULTS["a wrong last row"]):  # in cos, the derivative
        (finding,) = audit(lambda: model(values).sum().backward()).findings
    assert finding.backward
    assert (finding.node, finding.file, finding.line) == ("aten::cos", *place_of(Wave.forward))
    if torch.__version__ >= "2.6":  # in 2.4, a backward node does not know its module
        assert finding.module.endswith("1 (Wave)")


@pytest.mark.parametrize("dtype", [None, torch.bfloat16])
def test_sound_training_with_dropout_has_no_finding_and_the_same_bits(
    audit, device, deterministic, dtype
):
    def train():
        torch.manual_seed(0)
        layers = nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Dropout(), nn.MaxPool2d(2)
        model = nn.Sequential(*layers, nn.Flatten(), nn.Linear(36, 5)).to(device)
        compiled, optimizer = torch.compile(model), torch.optim.SGD(model.parameters(), lr=0.1)
        for _ in range(2):
            with torch.autocast(device, dtype, enabled=dtype is not None):
                scores = compiled(torch.randn(6, 3, 8, 8).to(device))
            F.cross_entropy(scores, torch.randint(5, [6]).to(device)).backward()
            optimizer.step()
        outcomes.append([*model.state_dict().values(), torch.rand(3, device=device)])

    outcomes = []
    summary = audit(train)
    train()
    assert summary.findings == []
    assert summary.judged >= 2
    assert not summary.gaps()
    torch.testing.assert_close(*outcomes, rtol=0, atol=0)


def test_a_graph_that_the_gpu_replays_is_judged_and_keeps_its_bits(audit, device):
    if device != "cuda":
        pytest.skip("needs --device cuda")
    wave = torch.compile(lambda values: values.cos() * 2, mode="reduce-overhead")
    batches, results = torch.randn(4, 8, 8, device=device), []

    def run():
        results.append([wave(values).clone() for values in batches])

    with planted_faults.in_inductor(FAULTS["a wrong last row"]):
        (finding,) = audit(run).findings
    run()
    assert finding.node == "aten::cos"
    torch.testing.assert_close(*results, rtol=0, atol=0)


def test_a_fault_behind_random_numbers_and_a_view_of_another_type_is_found(audit, device):
    @torch.compile
    def noisy(values):
        sizes = (values.view(torch.int32) & 0x7FFFFFFF).view(torch.float32)
        return F.dropout(sizes + torch.rand_like(sizes)).sinh()

    with planted_faults.in_inductor(FAULTS["a wrong layout"]):
        summary = audit(noisy, torch.randn(8, 8).to(device))
    assert [finding.node for finding in summary.findings] == ["aten::sinh"] and not summary.gaps()


@pytest.mark.parametrize(
    "extreme",
    [lambda x: F.gelu(x).amax(1), lambda x: torch.atan2(x[:, :5], x[:, 5:10].detach()).amin(1)],
    ids=["sound", "loses gradients on some machines"],
)
def test_the_backward_of_an_extreme_is_wrong_only_if_it_differs_from_eager(audit, device, extreme):
    values = torch.randn(40, 32).to(device).requires_grad_()
    (right,) = torch.autograd.grad(extreme(values).sum(), values)
    findings = audit(lambda: torch.compile(extreme)(values).sum().backward()).findings
    assert bool(findings) != torch.allclose(values.grad, right, atol=1e-5)
    assert not any("should be nan" in finding.detail for finding in findings)


def test_a_backward_is_wrong_if_it_draws_its_mask_again(audit, device):
    values = torch.full([300], 2.0, device=device, requires_grad=True)
    outputs = []

    def run():
        outputs.append(torch.compile(lambda x: F.dropout(x * x, 0.4))(values))
        outputs[0].sum().backward()

    with torch._functorch.config.patch(activation_memory_budget=0.0):
        findings = audit(run).findings
    assert bool(findings) != torch.equal(outputs[0] != 0, values.grad != 0)


def test_a_nan_that_eager_code_gives_too_is_traced_into_the_graph(audit, place_of, device):
    def loss(values):
        logs = (values - 2).log()  # here
        return logs.sum()

    values = torch.rand(8).to(device).requires_grad_()
    summary = audit(lambda: torch.compile(loss)(values).backward())
    nan = summary.nan
    assert summary.findings == []
    assert (nan.operator, nan.file, nan.line) == ("aten::log in torch.compile", *place_of(loss))
