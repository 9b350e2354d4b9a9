"""What a planner makes of a function of tensors, and when it must make nothing."""

import collections
import weakref

import pytest
import torch
from support.comparing import noise

from xpu_compile_enable.runtime.memory import unfilled
from xpu_compile_enable.runtime.plans.planner import Planner, step, unplannable

OUTSIDE = torch.ones(4, 6, dtype=torch.float64)


def plan_of(function, *inputs):
    return Planner(inputs).watch(function)[1]


def test_a_plan_repeats_the_steps_without_the_python():
    entered = []

    def function(values, scale, total):
        entered.append(scale)
        ordered, places = values.mT.sort(stable=True)
        rows = unfilled((2, *ordered.shape), values.dtype, values.device).zero_()
        rows[1] += torch.stack([*ordered.unbind(1)], dim=1) * scale
        torch.add(rows[1].sum(), total, out=total)
        return rows.flatten(1), None, places, total

    plan = plan_of(function, noise(4, 6), 3, noise())
    actual = plan(noise(4, 6, seed=1), 3, total := noise(seed=2))
    assert entered == [3]
    assert actual[3] is total
    expected = function(noise(4, 6, seed=1), 3, noise(seed=2))
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


def test_a_plan_keeps_the_type_of_each_tuple_and_list():
    Pair, seen = collections.namedtuple("Pair", "first second"), []

    def function(values):
        step(seen.append, (Pair("a", 1), [2, 3], values.shape))
        return Pair(values.max(0), [(values + 1, None)])

    result = plan_of(function, noise(3))(values := noise(3, seed=1))
    assert [type(part) for part in seen[1]] == [Pair, list, torch.Size]
    assert seen[1] == seen[0]
    assert torch.equal(result.first.indices, values.argmax())
    torch.testing.assert_close(result.second, [(values + 1, None)], rtol=0, atol=0)


def test_a_plan_holds_no_tensor_and_frees_each_after_its_last_use():
    made, alive = [], []

    def scratch(values):
        alive.append(sum(tensor() is not None for tensor in made))
        made.append(weakref.ref(result := values + 1))
        return result

    def function(values):
        for _ in range(3):
            values.add_(step(scratch, values))
        return values

    plan_of(function, noise(5))(noise(5))
    assert alive == [0] * 6


def test_a_view_that_nothing_reads_is_not_made():
    views = []

    def view(values):
        views.append(1)
        return values[1:]

    plan_of(lambda values: [step(view, values), values * 2][1], noise(5))(noise(5))
    assert views == [1]


def test_views_are_right_for_an_input_at_another_offset():
    def function(values):
        return values.mT.view(torch.int64)[:2].bitwise_not(), values[1:, 2:].flatten()

    values = noise(3, 4, 6, seed=1)[2]
    actual = plan_of(function, noise(4, 6))(values)
    torch.testing.assert_close(actual, function(values), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("view", "is_whole"),
    [(lambda x: x.view(2, 3, 4).movedim(-1, 0), True), (lambda x: x[:3], False)],
    ids=["all of it", "a part"],
)
def test_a_result_is_allocated_in_the_form_in_which_it_is_returned(view, is_whole):
    def function(values):
        return view(unfilled((4, 6), values.dtype, values.device).copy_(values))

    result = plan_of(function, noise(4, 6))(values := noise(4, 6, seed=1))
    torch.testing.assert_close(result, view(values), rtol=0, atol=0, check_stride=True)
    assert result._is_view() != is_whole


def test_only_a_plan_whose_operators_make_values_needs_a_guard_against_autocast():
    for function, computes in [(lambda x: x.mT @ x, True), (lambda x: x[1:].zero_(), False)]:
        planner = Planner([noise(4, 6)])
        planner.watch(function)
        assert planner.computes == computes


@pytest.mark.parametrize(
    "function",
    [
        pytest.param(lambda x: x * float(x[0, 0]), id="reads a value"),
        pytest.param(lambda x: x + 1 if x.any() else x, id="branches on a value"),
        pytest.param(lambda x: x.nonzero().sum(), id="a shape depends on values"),
        pytest.param(lambda x: x[x > 0], id="selects by a mask"),
        pytest.param(lambda x: x + OUTSIDE, id="reads a tensor that is no input"),
        pytest.param(lambda x: x.clone().t_(), id="changes a tensor's shape"),
        pytest.param(lambda x: x.to("meta"), id="leaves the device"),
        pytest.param(lambda x: unplannable(torch.Tensor.neg)(x), id="calls a kernel directly"),
        pytest.param(lambda x: NotImplemented, id="leaves the call to stock"),
    ],
)
def test_a_call_that_shapes_do_not_settle_gets_no_plan(function):
    assert plan_of(lambda x: x + 1, noise(4, 6))
    assert plan_of(function, noise(4, 6)) is None


def test_one_tensor_in_two_places_gets_no_plan():
    assert plan_of(torch.sub, OUTSIDE, OUTSIDE) is None


def test_there_is_no_plan_where_operators_cannot_be_seen():
    with torch._C._DisableTorchDispatch():
        assert plan_of(torch.Tensor.zero_, noise(3)) is None
