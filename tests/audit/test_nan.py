"""A NaN or an infinity that the CPU gives too is no finding, but is traced to its birth."""

import pytest
import torch
from planted_faults import spoiled

from xpu_compile_enable.audit import report


@pytest.mark.parametrize("on_gpu", [True, False])
def test_a_nan_at_the_loss_is_traced_to_its_birth(audit, place_of, gpu, on_gpu):
    def step(weights):
        (weights - 9).sqrt()  # this NaN goes nowhere
        logs = (weights - 2).log()  # here
        (logs * 3).exp().mean().backward()

    summary = audit(step, torch.rand(5, device=gpu if on_gpu else "cpu", requires_grad=True))
    nan = summary.nan
    assert summary.findings == []
    assert (nan.value, nan.operator, nan.file, nan.line) == ("NaN", "aten::log", *place_of(step))
    assert nan.verdict == ("the CPU agrees" if on_gpu else "it ran on the CPU")
    assert "A NaN reached the loss. It was born in step 1" in report.text(summary, 0, [])


def test_a_nan_that_was_born_in_the_backward_pass_of_an_earlier_step(audit, place_of, gpu):
    weights = torch.zeros(3, device=gpu, requires_grad=True)
    optimizer = torch.optim.SGD([weights], lr=0.1)

    def train():
        for _ in range(2):
            squares = weights * weights
            length = squares.sum().sqrt()  # here
            length.backward()
            optimizer.step()

    nan = audit(train).nan
    assert (nan.value, nan.step, nan.backward) == ("NaN", 0, "MulBackward0")
    assert (nan.source.value, nan.source.backward) == ("infinity", "SqrtBackward0")
    assert (nan.source.file, nan.source.line) == place_of(train)


def masked_attention(scores):
    hidden = torch.ones_like(scores).triu(1).bool()
    weights = scores.masked_fill(hidden, -torch.inf).softmax(1)
    weights.square().sum().backward()


def test_a_mask_of_minus_infinity_is_no_finding(audit, gpu):
    summary = audit(masked_attention, torch.randn(6, 6).to(gpu).requires_grad_())
    assert (summary.findings, summary.unchecked, summary.nan) == ([], {}, None)


def test_a_call_that_is_given_such_a_mask_is_still_judged(audit, gpu):
    scores = torch.tensor([0.5, -torch.inf]).to(gpu)
    with spoiled(torch.ops.aten.exp.default, gpu, lambda result: result[1].add_(0.01)):
        (finding,) = audit(torch.exp, scores).findings
    assert finding.operator == "aten::exp"


def test_an_overflow_that_grad_scaler_expects_is_no_finding(audit, gpu):
    if gpu == "xpu" and torch.__version__ < "2.6":
        pytest.skip("GradScaler does not work on XPU in this torch")
    model = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.GELU(), torch.nn.Linear(8, 2))
    optimizer = torch.optim.SGD(model.to(gpu).parameters(), lr=0.01)
    scaler, values = torch.amp.GradScaler(gpu, init_scale=2.0**20), torch.randn(16, 8).to(gpu)
    before = model[0].weight.clone()

    def train():
        for _ in range(10):
            optimizer.zero_grad()
            with torch.autocast(gpu, torch.float16):
                loss = (model(values).float() - 3).square().mean()
            scaler.scale(loss).backward()
            scaler.unscale_(optimizer)
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0).item()
            scaler.step(optimizer)
            scaler.update()

    summary = audit(train)
    assert scaler.get_scale() < 2.0**18, "some steps overflowed"
    assert not torch.equal(before, model[0].weight), "and some did not"
    assert (summary.findings, summary.nan) == ([], None)
