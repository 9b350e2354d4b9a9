"""Each cause, planted in a function whose argument says which of the two runs it is."""

import numpy as np
import pytest
import torch
import torchvision
from torch import nn
from torch.utils.checkpoint import checkpoint

CALLS = iter(range(10**9))


@torch.library.custom_op("repeat_tests::racy", mutates_args=())
def racy(values: torch.Tensor) -> torch.Tensor:
    """Flips the last bit of one value in every other call."""
    result = values.contiguous().clone()
    result.view(-1).view(torch.int32)[-1] ^= next(CALLS) % 2
    return result


racy.register_autograd(lambda context, gradient: gradient)


@torch.library.custom_op("repeat_tests::racy_backward", mutates_args=())
def racy_backward(values: torch.Tensor) -> torch.Tensor:
    return values.clone()


racy_backward.register_autograd(lambda context, gradient: racy(gradient))


def found(difference):
    assert difference.event.site.file == __file__
    return difference.cause, difference.event.operator, difference.event.site.line


@pytest.mark.parametrize("mode", ["off", "warn_only", "on"])
def test_a_kernel_is_named_with_the_mode_it_ran_in(mode, device, difference_of, marked_line):
    def run(_):
        torch.use_deterministic_algorithms(mode != "off", warn_only=mode == "warn_only")
        racy(torch.ones(5, device=device) * 2).sum()  # here

    difference = difference_of(run)
    assert found(difference) == ("kernel", "repeat_tests::racy", marked_line())
    assert difference.event.determinism == mode


@pytest.mark.parametrize("reentrant", [None, False, True])
def test_a_backward_has_its_forwards_line_and_module(reentrant, device, difference_of, marked_line):
    class Head(nn.Module):
        def forward(self, values):
            values = values.view(-1) * 2
            values[:2] = values[2:] * 3
            values = racy_backward(values)  # here
            return values.t() + 1

    def run(_):
        model = nn.Sequential(nn.Tanh(), nn.Sequential(nn.ReLU(), Head()))
        values = torch.ones(2, 2, device=device, requires_grad=True)
        if reentrant is None:
            return model(values).sum().backward()
        return (
            checkpoint(model, values, use_reentrant=reentrant, preserve_rng_state=False)
            .sum()
            .backward()
        )

    difference = difference_of(run)
    assert found(difference) == ("kernel", "repeat_tests::racy", marked_line())
    assert difference.event.site.module == "Sequential.1.1 (Head)"
    assert "racy_backward" in difference.event.site.backward


def test_the_backward_of_a_write_to_a_view_has_its_line(record_of, marked_line):
    def run():
        values = torch.ones(4, requires_grad=True) * 2
        values[:2].mul_(3)  # here
        values.sum().backward()

    sites = {event.site for event in record_of(run).events("main")}
    assert {site.line for site in sites if "CopySlices" in site.backward} == {marked_line()}


def test_a_librarys_gpu_kernel_is_traced_to_the_users_line(gpu, difference_of, marked_line):
    def run(_):
        torch.manual_seed(0)
        maps = torch.randn(1, 8, 16, 16, device=gpu, requires_grad=True)
        boxes = torch.tensor([[0, 1.3, 2.1, 13.7, 14.2]] * 500, device=gpu)
        pooled = torchvision.ops.roi_align(maps, boxes, 7)  # here
        pooled.backward(torch.randn_like(pooled))

    if gpu == "xpu" and torch.__version__ < (2, 6):
        pytest.skip("XPU's roi_align runs on the CPU")
    difference = difference_of(run)
    assert found(difference) == ("kernel", "torchvision::_roi_align_backward", marked_line())
    assert "roi_align.py:" in difference.event.site.inner


def test_an_unseeded_draw_is_random_state(device, difference_of, marked_line):
    def run(seed):
        torch.manual_seed(seed)
        nn.functional.dropout(torch.ones(100, device=device))  # here

    assert found(difference_of(run))[::2] == ("random-state", marked_line())


def test_a_generator_of_its_own_is_random_state(difference_of, marked_line):
    def run(seed):
        torch.manual_seed(0)
        torch.randperm(100, generator=torch.Generator().manual_seed(seed))  # here

    assert found(difference_of(run)) == ("random-state", "aten::randperm.generator", marked_line())


@pytest.mark.parametrize(
    ("form", "operator"),
    [(lambda array: array.tolist(), "torch.tensor"), (np.asarray, "torch.from_numpy")],
)
def test_an_array_is_named_where_it_came_in(form, operator, device, difference_of, marked_line):
    def run(seed):
        values = torch.as_tensor(form(np.random.default_rng(seed).permutation(10)))  # here
        values.to(device) * 2

    assert found(difference_of(run)) == ("data", operator, marked_line())


def test_a_write_through_numpy_is_data(difference_of, marked_line):
    def run(number):
        values = torch.zeros(3)
        values.numpy()[1] = number
        values + 1  # here

    assert found(difference_of(run)) == ("data", "aten::add.Tensor", marked_line())


@pytest.mark.parametrize(
    "use", [torch.mul, lambda values, index: values[index], lambda v, at: v[at : at + 2]]
)
def test_a_number_is_data(use, device, difference_of):
    difference = difference_of(lambda number: use(torch.arange(5, device=device), number))
    assert difference.cause == "data" and difference.first.numbers != difference.second.numbers


def test_the_order_of_a_set_is_data(device, difference_of, marked_line):
    def run(reverse):
        losses = [torch.full((), value, device=device) for value in (1.0, 2.0, 3.0)]
        torch.stack(losses[::-1] if reverse else losses)  # here

    assert found(difference_of(run)) == ("data", "aten::stack", marked_line())


def test_a_loaders_batch_is_data(difference_of, marked_line):
    def run(seed):
        torch.manual_seed(0)
        for batch in torch.utils.data.DataLoader([1, 2, 3 + seed], num_workers=1):
            batch.float()  # here

    assert found(difference_of(run)) == ("data", "aten::_to_copy", marked_line())


@pytest.mark.parametrize(
    "run",
    [
        lambda which: torch.ones(3).sin() if which else torch.ones(3).cos(),
        lambda which: torch.ones(3 + which),
        lambda which: torch.ones(6).view(2 + which, -1).sum(),
        lambda which: torch.ones(3, dtype=torch.half if which else torch.float),
        lambda which: [torch.ones(3) for _ in range(1 + which)],
    ],
    ids=["operator", "size", "view", "dtype", "length"],
)
def test_control_flow(run, difference_of):
    assert difference_of(run).cause == "control-flow"


def test_steps_are_counted_once_for_an_optimizer_that_wraps_another(device, difference_of):
    class Wrapper(torch.optim.Optimizer):
        def __init__(self, inner):
            super().__init__(inner.param_groups, {})
            self.inner = inner

        def step(self):
            self.inner.step()

    def run(number):
        weight = torch.ones(3, device=device, requires_grad=True)
        optimizer = Wrapper(torch.optim.Adam([weight], foreach=True))
        for step in range(4):
            (weight * (number if step == 2 else 1)).sum().backward()
            optimizer.step()

    assert difference_of(run).event.step == 2
