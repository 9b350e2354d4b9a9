"""The plugin's fused attention is judged against its definition, like any other operator."""

import pytest
import torch
import torch.nn.functional as F

import xpu_compile_enable as xce
from xpu_compile_enable.audit import parts
from xpu_compile_enable.primitives import attention

BATCH, HEADS, QUERIES, KEYS = 4, 2, 19, 23
FORWARD, BACKWARD = "_xpu_compile_enable::attention", "_xpu_compile_enable::attention_backward"


def with_an_empty_row(hidden):
    mask = torch.zeros(QUERIES, KEYS).masked_fill(torch.rand(QUERIES, KEYS) < 0.3, hidden)
    return mask.index_fill(0, torch.tensor(3), hidden)


# The mask of each case, and its options.
CASES = {
    "causal": (lambda: None, {"is_causal": True}),
    "padding": (lambda: torch.rand(BATCH, 1, 1, KEYS) < 0.7, {"scale": 0.1}),
    "minus infinity": (lambda: with_an_empty_row(-torch.inf), {}),
    "a large negative number": (lambda: with_an_empty_row(-1e9), {}),
    "a learned bias and dropout": (lambda: torch.randn(HEADS, QUERIES, KEYS), {"dropout_p": 0.3}),
}


@pytest.fixture
def step(gpu, deterministic):
    xce.enable(devices=gpu, route="auto" if gpu == "cuda" else "torch")

    def step(case, dtype=torch.float32, attend=F.scaled_dot_product_attention):
        inputs = [torch.randn(BATCH, HEADS, rows, 16) for rows in (QUERIES, KEYS, KEYS)]
        inputs = [each.to(gpu, dtype).requires_grad_() for each in inputs]
        make_mask, options = CASES[case]
        if (mask := make_mask()) is not None:
            mask = mask.to(gpu, dtype if mask.is_floating_point() else None)
            mask.requires_grad_("learned" in case)
        attend(*inputs, mask, **options).square().sum().backward()

    return step


def spoil(monkeypatch, name, number):
    """Add a little to one element of that result, in the last member of the batch."""
    sound = getattr(attention, name)

    def faulty(*arguments):
        results = sound(*arguments)
        results[number][-1, -1, -1, -1] += 0.01
        return results

    monkeypatch.setattr(attention, name, faulty)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("case", CASES)
def test_both_passes_are_judged_and_sound(audit, step, case, dtype):
    summary = audit(step, case, dtype)
    assert summary.findings == []
    assert {operator.partition(".")[0] for operator, _ in summary.unchecked} <= {"aten::randint"}


@pytest.mark.parametrize("case", CASES)
def test_one_wrong_element_of_the_output_is_found(audit, step, monkeypatch, case):
    spoil(monkeypatch, "forward", 0)
    (finding,) = audit(step, case).findings
    assert (finding.operator, finding.elements, finding.served_by_plugin) == (FORWARD, 1, True)


@pytest.mark.parametrize("number", range(4))
def test_each_gradient_is_judged_in_a_part_of_the_batch(audit, step, monkeypatch, number):
    monkeypatch.setattr(parts, "MOST_ELEMENTS", 2000)
    sound = audit(step, "a learned bias and dropout")
    assert (sound.findings, sound.judged_in_part >= 2) == ([], True)
    spoil(monkeypatch, "backward", number)
    (finding,) = audit(step, "a learned bias and dropout").findings
    assert (finding.operator, finding.result, finding.elements) == (BACKWARD, number, 1)
