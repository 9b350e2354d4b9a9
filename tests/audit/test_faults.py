"""Faults that are planted in a device's kernels are found, at the user's line."""

import planted_faults
import pytest
import torch
import torch.nn.functional as F
from planted_faults import FAULTS, in_kernel, spoiled
from torchvision.ops import roi_align

import xpu_compile_enable as xce
from xpu_compile_enable.audit import parts, report
from xpu_compile_enable.primitives import sampling

aten = torch.ops.aten


def kinds_and_operators(summary):
    return [(finding.kind, finding.operator) for finding in summary.findings]


@pytest.mark.parametrize("name", FAULTS)
def test_a_planted_fault_is_found_at_its_line(audit, place_of, gpu, name):
    fault, values = FAULTS[name], torch.randn(128, 128).to(gpu)
    assert audit(planted_faults.layers, values).findings == []
    with planted_faults.on_device(fault, gpu):
        (finding,) = audit(planted_faults.layers, values).findings
    assert (finding.kind, finding.operator) == (fault.kind, fault.operator.name())
    assert (finding.file, finding.line) == place_of(planted_faults.layers, name)


@pytest.mark.parametrize(
    ("dtype", "error"), [(torch.float32, 1e-4), (torch.float16, 0.02), (torch.bfloat16, 0.1)]
)
def test_one_wrong_element_among_a_million_counts(audit, gpu, dtype, error):
    values = torch.rand(1000, 1000).to(gpu, dtype)
    with spoiled(aten.cos.default, gpu, lambda result: result[617, 3].mul_(1 + error)):
        (finding,) = audit(torch.cos, values).findings
    assert finding.elements == 1
    assert finding.detail.startswith("element [617, 3] of result 0")
    assert finding.allowed < finding.error < error * 1.2


def test_a_huge_channel_does_not_excuse_an_error_in_another(audit, gpu):
    images, weight = torch.randn(2, 8, 16, 16), torch.randn(4, 8, 3, 3) / 72**0.5
    weight[0] *= 1000
    images, weight = (each.to(gpu, torch.bfloat16) for each in (images, weight))
    assert audit(F.conv2d, images, weight).findings == []
    with spoiled(aten.convolution.default, gpu, lambda result: result[1, 2, 3, 4].add_(0.5)):
        (finding,) = audit(F.conv2d, images, weight).findings
    assert finding.detail.startswith("element [1, 2, 3, 4]")


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_a_long_sum_of_narrow_terms_gains_no_allowance_from_a_wide_result(audit, gpu, dtype):
    """Batch norm's gradients under autocast are such sums."""
    values = torch.randn(8, 2**18).to(gpu, dtype)

    def total():
        return values.sum([1], dtype=torch.float32)

    assert audit(total).findings == []
    with spoiled(aten.sum.dim_IntList, gpu, lambda result: result[3].add_(2**9 / 4)):
        (finding,) = audit(total).findings  # by a quarter of a typical sum
    assert finding.detail.startswith("element [3] of result 0")


def test_a_backward_fault_is_placed_at_the_forward_line_and_module(audit, place_of, gpu):
    class Net(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.head = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Sigmoid())

        def forward(self, values):
            return self.head(values)  # here

    model, values = Net().to(gpu), torch.randn(3, 4).to(gpu)
    with spoiled(aten.sigmoid_backward.default, gpu, lambda result: result[-1].zero_()):
        (finding,) = audit(lambda: model(values).sum().backward()).findings
    assert (finding.file, finding.line) == place_of(Net.forward)
    assert (finding.module, finding.backward) == ("Net.head.1 (Sigmoid)", "SigmoidBackward0")
    assert finding.inputs == "float32[3, 4] float32[3, 4]"


def test_a_fault_of_one_layout_is_found_after_a_sound_call_of_the_same_shape(audit, place_of, gpu):
    def ignoring_strides(values):
        return values.as_strided(values.shape, (4, 1)).cpu().cos().to(gpu)

    def run(values):
        values.cos()
        values.T.cos()  # here

    with in_kernel(aten.cos.default, ignoring_strides, gpu):
        (finding,) = audit(run, torch.randn(4, 4).to(gpu)).findings
    assert (finding.file, finding.line) == place_of(run)


def test_a_kernel_that_ignores_the_storage_offset(audit, gpu):
    def from_the_start(values):
        return values.as_strided(values.shape, values.stride(), 0).cpu().cos().to(gpu)

    halves = torch.randn(8, 8).to(gpu).chunk(2, 1)
    with in_kernel(aten.cos.default, from_the_start, gpu):
        assert audit(torch.cos, halves[0]).findings == []
        summary = audit(lambda: [half.cos() for half in halves])
    assert kinds_and_operators(summary) == [("wrong", "aten::cos")]


def test_a_write_outside_a_view(audit, gpu):
    def ignoring_gaps(column):
        column.as_strided([13], [1]).copy_(torch.zeros(13, dtype=column.dtype))
        return column

    column = torch.ones(4, 4).to(gpu)[:, 0]
    assert audit(column.zero_).findings == []
    with in_kernel(aten.zero_.default, ignoring_gaps, gpu):
        (finding,) = audit(column.zero_).findings
    assert "outside that view" in finding.detail and finding.elements == 9


def test_a_kernel_that_is_wrong_only_for_later_values(audit, gpu):
    small, large = torch.ones(8).to(gpu), torch.full([8], 6.0).to(gpu)
    with in_kernel(aten.tanh.default, lambda x: (x.cpu().tanh() * (x.cpu() < 5)).to(gpu), gpu):
        assert audit(torch.tanh, small).findings == []
        summary = audit(lambda: [values.tanh() for values in (small, large)])
    assert kinds_and_operators(summary) == [("wrong", "aten::tanh")]


def test_a_late_call_of_a_known_kind_is_judged_if_it_makes_nan(audit, gpu):
    small, large = torch.ones(8).to(gpu), torch.full([8], 100.0).to(gpu)
    with planted_faults.on_device(FAULTS["NaN for some inputs"], gpu):
        summary = audit(lambda: [values.tanh() for values in (small, small, large)])
    assert kinds_and_operators(summary) == [("wrong", "aten::tanh")]
    assert (summary.judged, summary.calls) == (1, 3)


def test_an_operator_that_works_in_place_is_judged_on_what_it_was_given(audit, gpu):
    values = torch.randn(50).to(gpu)
    assert audit(values.clone().cos_).findings == []
    with in_kernel(aten.cos_.default, lambda tensor: tensor.sin_(), gpu):
        assert kinds_and_operators(audit(values.cos_)) == [("wrong", "aten::cos_")]


def test_a_wrong_shape_is_found(audit, gpu):
    with in_kernel(aten.cos.default, lambda values: values[1:].clone(), gpu):
        (finding,) = audit(torch.cos, torch.ones(5).to(gpu)).findings
    assert finding.detail == "result 0 has the shape [4], and should have [5]"


def test_a_tie_does_not_excuse_a_wrong_index(audit, gpu):
    values = torch.tensor([3.0, 3.0, 3.0, 1.0]).to(gpu)
    with spoiled(aten.topk.default, gpu, lambda result: result[1][:1].fill_(3)):
        (finding,) = audit(torch.topk, values, 2).findings
    assert (finding.kind, finding.result) == ("wrong", 1)


@pytest.mark.parametrize("member", [0, -1])
def test_a_very_large_call_is_judged_on_both_ends_of_its_batch(audit, monkeypatch, gpu, member):
    monkeypatch.setattr(parts, "MOST_ELEMENTS", 1000)
    images, weight = torch.randn(16, 3, 8, 8).to(gpu), torch.randn(4, 3, 3, 3).to(gpu)
    with spoiled(aten.convolution.default, gpu, lambda result: result[member, 1, 2, 3].add_(1)):
        summary = audit(F.conv2d, images, weight)
    assert summary.judged_in_part == 1
    assert summary.findings[0].detail.startswith(f"element [{member % 16}, 1, 2, 3]")


def test_the_worst_finding_comes_first(audit, gpu):
    values = torch.rand(9).to(gpu)
    with (
        planted_faults.on_device(FAULTS["a race in the last bit"], gpu),
        spoiled(aten.cos.default, gpu, lambda result: result.mul_(1.001)),
        spoiled(aten.tan.default, gpu, lambda result: result.mul_(2)),
    ):
        summary = audit(lambda: [(values + 1).expm1(), values.cos(), values.tan()])
    assert [each.operator for each in summary.findings] == ["aten::tan", "aten::cos", "aten::expm1"]


def sample_and_pool(device):
    maps = torch.randn(2, 8, 16, 16).to(device).requires_grad_()
    corners = torch.rand(200, 2) * 8
    boxes = torch.cat([corners, corners + 7], 1).to(device).chunk(2)
    grid = (torch.rand(2, 48, 48, 2) * 2 - 1).to(device)
    roi_align(maps, list(boxes), 5).square().sum().backward()
    F.grid_sample(maps, grid, align_corners=False).square().sum().backward()


def test_without_determinism_every_varying_operator_is_listed(audit, gpu):
    if gpu == "xpu" and torch.__version__ < "2.5":
        pytest.skip("XPU runs both operators on the CPU in this torch")
    expected = [("varies", "aten::grid_sampler_2d_backward")]
    if gpu == "cuda" or torch.__version__ >= "2.6":  # before, XPU ran roi_align on the CPU
        expected.append(("varies", "torchvision::_roi_align_backward"))
    summary = audit(sample_and_pool, gpu)
    assert sorted(kinds_and_operators(summary)) == expected
    assert "`--seed 0` turns it on" in " ".join(report.text(summary, 0, []).split())


def test_with_the_plugin_the_same_calls_are_judged_and_repeat(audit, gpu, deterministic):
    xce.enable(devices=gpu, route="torch")
    summary = audit(sample_and_pool, gpu)
    assert (summary.findings, summary.unchecked) == ([], {})


def test_a_fault_in_the_plugins_own_code_is_found_and_named(audit, monkeypatch, gpu, deterministic):
    xce.enable(devices=gpu, route="torch")
    sound = sampling.INPUT_GRADIENT
    monkeypatch.setattr(sampling, "INPUT_GRADIENT", lambda *args: 2 * sound(*args))
    summary = audit(sample_and_pool, gpu)
    assert kinds_and_operators(summary) == [("wrong", "aten::grid_sampler_2d_backward")]
    text = " ".join(report.text(summary, 0, []).split())
    assert "The plugin's own code served aten::grid_sampler_2d_backward" in text
    assert "PYTORCH_XPU_FALLBACK_OP" not in text
