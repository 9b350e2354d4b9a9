"""A call that recurs runs by a plan. That needs compiled kernels: --intel, or --device."""

from functools import partial

import pytest
import torch
import torch.nn.functional as F
from support.catalog import dtype_with_kernels, due, every_sample, has_trait, launches_a_kernel
from support.comparing import noise, recording, serves
from torchvision.ops import roi_align

from xpu_compile_enable.ops.family import Trait
from xpu_compile_enable.ops.samples import SMALL_MAPS_AND_BOXES
from xpu_compile_enable.runtime import launching, plans

pytestmark = pytest.mark.kernels

ENOUGH_CALLS = 3  # one compiles, one is counted, and one is watched
resize_backward = torch.ops.aten.upsample_bilinear2d_backward


@pytest.fixture(autouse=True)
def _plan_soon(device, monkeypatch):
    if device == "cpu":
        pytest.skip("the interpreter's kernels get no plan")
    monkeypatch.setattr(plans, "CALLS_BEFORE_A_PLAN", 1)


def with_a_plan(function, *arguments):
    results = [function(*arguments) for _ in range(ENOUGH_CALLS)]
    assert plans.written
    return results[-1]


def both_passes(function, inputs):
    output = function(*inputs)
    leaves = [tensor for tensor in inputs if tensor.requires_grad]
    gradients = torch.autograd.grad(output, leaves, output.detach()) if leaves else ()
    return output.detach(), *gradients


def assert_same_bits(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0, equal_nan=True, check_stride=True)
    assert [part._is_view() for part in actual] == [part._is_view() for part in expected]


@every_sample
@pytest.mark.parametrize("channels_last", [False, True])
def test_a_plan_gives_the_same_bits_on_other_values(
    gpu, family, sample, channels_last, monkeypatch
):
    if has_trait(family, sample, Trait.READS_ON_THE_HOST) or not launches_a_kernel(family, sample):
        pytest.skip("it gets no plan")
    inputs = sample.placed(gpu.device, dtype_with_kernels(family, sample))
    if channels_last:
        if inputs[0].dim() < 4:
            pytest.skip("it has no such layout")
        inputs[0] = inputs[0].detach().movedim(1, -1).contiguous().movedim(-1, 1).requires_grad_()
    others = [
        (0.75 * t).detach().requires_grad_() if t.requires_grad else t.flip(0) for t in inputs
    ]
    with gpu.serving(*due(family, sample, gpu.device, "triton")).running():
        expected = both_passes(sample.function, others)
        watched = with_a_plan(both_passes, sample.function, inputs)
        monkeypatch.setattr(launching.Kernel, "__call__", None)  # only a plan can launch now
        with recording() as served:
            assert_same_bits(both_passes(sample.function, others), expected)
    assert served
    assert not torch.equal(watched[-1], expected[-1])


@serves("upsample_bilinear2d_backward")
@pytest.mark.parametrize(
    "change",
    [
        pytest.param(lambda grad, *rest: (grad.mT, *rest), id="strides"),
        pytest.param(lambda grad, *rest: (grad.half(), *rest), id="dtype"),
        pytest.param(
            lambda grad, *rest: (F.pad(grad.flatten(), (1, 0))[1:].view_as(grad), *rest),
            id="alignment",
        ),
        pytest.param(lambda g, size, _, *rest: (g, size, [2, 3, 5, 4], *rest), id="a list"),
        pytest.param(lambda *given: (*given[:3], True), id="a flag"),
        pytest.param(lambda *given: (*given[:4], 2.2), id="a float"),
    ],
)
def test_a_call_that_differs_in_one_thing_does_not_take_the_plan(gpu, change):
    grad = noise(2, 3, 8, 8, dtype=torch.float32).to(gpu.device)
    usual = grad, [8, 8], [2, 3, 4, 4], False, 2.0
    with gpu.running():
        expected = resize_backward(*change(*usual))
        with_a_plan(resize_backward, *usual)
        assert_same_bits(resize_backward(*change(*usual)), expected)


@serves("scatter_add")
def test_arguments_that_overlap_are_still_an_error(gpu):
    values, index = torch.ones(4, 6, device=gpu.device), torch.arange(24).view(4, 6) % 4
    add = partial(torch.Tensor.scatter_add_, dim=0, index=index.to(gpu.device))
    with gpu.running():
        with_a_plan(lambda: add(values.clone(), src=values))
        with pytest.raises(RuntimeError, match="single memory location"):
            add(values, src=values)


@serves("put_")
def test_an_overlap_through_another_storage_is_copied_first(gpu):
    values, index = torch.arange(12.0).to(gpu.device)[4:], torch.arange(8).to(gpu.device)
    with gpu.running():
        with_a_plan(lambda: values.put_(index, values.clone()))
        backwards = index.flip(0)
        values.put_(backwards, torch.from_dlpack(values))
    assert values.tolist() == [11, 10, 9, 8, 7, 6, 5, 4]


@serves("scatter.src")
@pytest.mark.parametrize("dtype", [torch.complex64, torch.bool, torch.bfloat16])
def test_a_plan_scatters_values_of_any_type(gpu, dtype):
    start, source = (noise(n, 6, seed=n).relu().to(dtype) for n in (4, 2))
    index = torch.arange(12).view(2, 6) % 4
    arguments = start.to(gpu.device), 0, index.to(gpu.device), source.to(gpu.device)
    with gpu.running():
        with_a_plan(torch.scatter, *arguments)
        actual = torch.scatter(*arguments).cpu()
    assert torch.equal(actual, start.scatter(0, index, source))


@serves("scatter.src")
def test_a_bad_index_is_still_an_error(gpu, xpu):
    values, index = torch.ones(4, 6, device=xpu), torch.zeros(2, 6, dtype=torch.int64, device=xpu)
    with gpu.running():
        with_a_plan(torch.scatter, values, 0, index, values.cumsum(0))
        with pytest.raises(RuntimeError, match="out of bounds"):
            torch.scatter(values, 0, index + torch.tensor([0] * 5 + [4]).to(xpu), values.cumsum(0))


@serves("_roi_align_backward")
def test_a_second_derivative_is_still_recorded(gpu):
    maps, rois = (tensor.to(gpu.device) for tensor in SMALL_MAPS_AND_BOXES())

    def gradient(create_graph):
        output = roi_align(maps, rois, 2)
        return torch.autograd.grad(output, maps, output, create_graph=create_graph)[0]

    with gpu.running():
        with_a_plan(gradient, False)
        assert gradient(True).requires_grad


@serves("upsample_bilinear2d_backward")
def test_plans_for_ever_new_sizes_do_not_pile_up(gpu, monkeypatch):
    monkeypatch.setattr(plans, "_MOST_KEPT", 4)
    grad = torch.ones(1, 1, 2, 2, device=gpu.device)
    with gpu.running():
        for width in range(3, 13):
            with_a_plan(resize_backward, grad, [2, 2], [1, 1, 2, width], False)
            resize_backward(grad, [2, 2], [1, 1, 3, width], False)
    assert max(len(plans.written), len(plans.calls)) <= 4


@serves("upsample_bilinear2d_backward")
def test_a_torch_that_cannot_be_watched_serves_the_call_without_a_plan(gpu, monkeypatch):
    monkeypatch.delattr(torch._C, "_AutoDispatchBelowAutograd")
    monkeypatch.setattr(plans, "_can_watch", plans._can_watch.__wrapped__)
    grad = torch.ones(1, 1, 4, 4, device=gpu.device)
    with gpu.running():
        for _ in range(2 * ENOUGH_CALLS):
            assert resize_backward(grad, [4, 4], [1, 1, 2, 2], False).eq(4).all()
    assert plans.calls and not plans.written
