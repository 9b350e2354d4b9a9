"""The reference of a large convolution is right, and does not copy out all its windows at once."""

import pytest
import torch
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from planted_faults import spoiled
from torch import nn

from xpu_compile_enable.audit import references
from xpu_compile_enable.audit.calls import BoundCall
from xpu_compile_enable.audit.twins import convolution

aten = torch.ops.aten


@st.composite
def convolutions(draw):
    """An input, a weight, a bias, and the options that both passes share."""
    dimensions, groups = draw(st.integers(1, 3)), draw(st.integers(1, 2))
    transposed = draw(st.booleans())

    def numbers(least, most, count=None):
        count = count or draw(st.sampled_from([1, dimensions]))
        return draw(st.lists(st.integers(least, most), min_size=count, max_size=count))

    stride, padding, dilation = numbers(1, 3), numbers(0, 3), numbers(1, 2)
    output_padding = numbers(0, min(stride) - 1) if transposed else [0]
    channels = (2 * groups, 3) if transposed else (3 * groups, 2)
    shapes = (2, 2 * groups, *numbers(1, 9, dimensions)), (*channels, *numbers(1, 3, dimensions))
    tensors = [torch.randn(shape, dtype=torch.float64) for shape in (*shapes, 3 * groups)]
    return *tensors, (stride, padding, dilation, transposed, output_padding, groups)


@settings(max_examples=150)
@given(
    convolutions(), st.sampled_from([1, 30, 500]), st.lists(st.booleans(), min_size=3, max_size=3)
)
def test_slabs_give_what_the_whole_gives(drawn, most_copied, wanted):
    input, weight, bias, options = drawn
    forward = BoundCall.of(aten.convolution.default, (input, weight, bias, *options), {})
    try:
        output = forward.run()
    except RuntimeError:  # the kernel or the padding is larger than the input
        assume(False)
    assume(output.numel())
    arguments = torch.randn_like(output), input, weight, [len(bias)], *options, wanted
    backward = BoundCall.of(aten.convolution_backward.default, arguments, {})

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(convolution, "MOST_COPIED", most_copied)
        torch.testing.assert_close(references.compute(forward)[1], output)
        for got, whole, is_wanted in zip(references.compute(backward)[1], backward.run(), wanted):
            if is_wanted:
                torch.testing.assert_close(got, whole)


def largest_allocation(function):
    activities = [torch.profiler.ProfilerActivity.CPU]
    with torch.profiler.profile(activities=activities, profile_memory=True) as profile:
        function()
    return max(event.self_cpu_memory_usage for event in profile.events())


@pytest.mark.parametrize("kind", [nn.Conv3d, nn.ConvTranspose3d])
def test_one_volume_needs_a_small_multiple_of_its_size(audit, monkeypatch, gpu, kind):
    layer = kind(2, 2, 5, padding=2).to(gpu)
    volume = torch.randn(1, 2, 64, 16, 16).to(gpu).requires_grad_()
    in_float64 = 8 * volume.numel()

    def audited_step():
        summary = audit(lambda: layer(volume).square().sum().backward())
        assert ([x for x in summary.findings if x.kind == "wrong"], summary.unchecked) == ([], {})

    assert largest_allocation(audited_step) > 100 * in_float64, "as it is in one piece"
    monkeypatch.setattr(convolution, "MOST_COPIED", volume.numel())
    assert largest_allocation(audited_step) < 30 * in_float64


def test_one_wrong_element_is_found_in_any_slab(audit, monkeypatch, gpu):
    monkeypatch.setattr(convolution, "MOST_COPIED", 1)
    layer, volume = nn.Conv3d(2, 2, 3, padding=1).to(gpu), torch.randn(1, 2, 8, 4, 4).to(gpu)
    with spoiled(aten.convolution.default, gpu, lambda result: result[0, 1, 5, 2, 3].add_(1)):
        (finding,) = audit(layer, volume).findings
    assert (finding.kind, finding.elements) == ("wrong", 1)
    assert "[0, 1, 5, 2, 3]" in finding.detail
