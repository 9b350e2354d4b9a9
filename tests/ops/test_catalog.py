"""What holds for every row of the catalog, shown on the samples of its module."""

import contextlib
import warnings

import pytest
import torch
from support.attention import Operators
from support.boxes import relaid
from support.catalog import (
    SAMPLES,
    due,
    every_family,
    every_sample,
    has_trait,
    launches_a_kernel,
    stock_calls,
)
from support.comparing import Ours, assert_close, determinism, recording
from torch.utils._pytree import tree_leaves, tree_map_only

import xpu_compile_enable as xce
from xpu_compile_enable._core.torch_private import find_operator, has_kernel, schema_of
from xpu_compile_enable.ops.catalog import FAMILIES
from xpu_compile_enable.ops.family import Trait
from xpu_compile_enable.runtime.overloads import forms_of
from xpu_compile_enable.simulator import intel

ALERT = "does not have a deterministic implementation"


def assert_right(sample, results):
    for actual, expected in zip(results, sample.run("cpu", torch.float64)):
        assert_close(actual, expected)


@every_sample
@pytest.mark.parametrize("dtype", ["float64", "float32", "float16", "bfloat16"])
def test_ours_is_right_and_repeats(ours_on_a_gpu, family, sample, dtype, launched):
    ours, dtype = ours_on_a_gpu, getattr(torch, dtype)
    expected = sample.run("cpu", torch.float64)
    narrow_float64 = (family.name, dtype) == ("scatter", torch.float64)  # these stay with torch
    operators = due(family, sample, ours.device, "torch" if narrow_float64 else ours.route, dtype)
    try:
        with ours.serving(*operators).running():
            first, second = (sample.run(ours.device, dtype) for _ in range(2))
    except RuntimeError as error:
        if "not implemented for" not in str(error):
            raise
        pytest.skip(f"a stock kernel lacks {dtype}")
    assert all(map(torch.equal, first, second))
    # A stock forward in half precision is not ours to judge.
    start = dtype.itemsize == 2 and all("backward" in name for name in operators)
    if dtype.itemsize > 2 or not has_trait(family, sample, Trait.ROUNDS_OFTEN):
        for actual, right in list(zip(first, expected))[start:]:
            assert_close(actual, right)
    if launched is not None and ours.route == "triton":
        assert launched or not launches_a_kernel(family, sample) or dtype == torch.float64


@every_sample
def test_warn_only_gets_ours_and_no_warning(gpu, family, sample):
    ours = gpu.serving(*due(family, sample, gpu.device, gpu.route))
    with ours.running(warn_only=True), warnings.catch_warnings():
        warnings.filterwarnings("error", f".*{ALERT}")
        results = sample.run(gpu.device)
    assert_right(sample, results)


@every_sample
def test_stock_raises_or_varies_where_intels_sources_say_so(xpu, family, sample):
    rows = {row for row, *_ in stock_calls(family, sample)}
    reached = {row.name for row in rows}
    # Such a row claims that stock repeats on its calls, whatever faults other calls have.
    only_for_speed = bool(rows) and all(row.only_for_speed for row in rows)
    if not (only_for_speed or reached & intel.faulty_operators()):
        pytest.skip("Intel's kernels have no fault here")
    if sample.name == "take" and torch.__version__ < (2, 6):
        pytest.skip("an accumulating put_ runs on the CPU here, and repeats")

    def inexact(tensor):  # the samples' own values have so few digits that some sums are exact
        return (tensor * 0.999 if tensor.is_floating_point() else tensor).to(xpu, copy=True)

    errors = [row.stock_error for row in family.operators if row.name in reached]
    for _, form, args, kwargs in stock_calls(family, sample):
        call = find_operator(form.name)

        def bits(call=call, args=args, kwargs=kwargs):
            moved, kwargs = tree_map_only(torch.Tensor, inexact, (args, kwargs))
            results = [part for part in tree_leaves(call(*moved, **kwargs)) if part is not None]
            return tuple(part.cpu().numpy().tobytes() for part in results)

        try:
            with determinism():
                if len({bits() for _ in range(8)}) > 1:
                    assert not only_for_speed
                    return
        except RuntimeError as error:
            assert not only_for_speed
            missing = isinstance(error, NotImplementedError)
            assert missing or (
                ALERT in str(error) and any(e.strip("_") in str(error) for e in errors)
            )
            return
    assert only_for_speed, f"{reached} repeat"


def test_every_fault_of_the_simulator_is_covered():
    rows = [row for family in FAMILIES for row in family.operators if row.devices(["xpu"])]
    covered = {form.name for row in rows for form in forms_of(row.name)}
    left_to_intel = ("aten::_philox_", "aten::_scaled_addmm")  # as the docs say
    left = intel.faulty_operators() - covered
    assert sorted(name for name in left if not name.startswith(left_to_intel)) == []


@every_family
def test_every_operator_has_a_sample(family):
    reached = {
        row.name for sample in family.module.SAMPLES for row, *_ in stock_calls(family, sample)
    }
    for row in filter(lambda row: row.function, family.operators_on(["xpu", "cuda", "cpu"])):
        is_a_form = any(argument.is_out for argument in schema_of(row.name).arguments)
        assert row.name in reached or is_a_form or not has_kernel(row.name, "CPU")


@every_sample
@pytest.mark.parametrize(("selected", "on"), [("cpu", False), ("xpu", True)])
def test_nothing_changes_with_determinism_off_or_on_other_devices(family, sample, selected, on):
    def outcome():
        try:
            return [part.tolist() for part in sample.run("cpu")]
        except RuntimeError as error:  # some kernels refuse determinism on the CPU too
            assert on and ALERT in str(error)
            return ALERT

    with determinism(on):
        expected = outcome()
    with determinism():
        xce.enable(devices=selected)  # so it is armed
    with determinism(on), recording() as found:
        assert outcome() == expected
    assert not found


@every_sample
def test_a_patch_can_be_skipped_by_name(family, sample):
    xce.enable(devices="cpu", skip=family.name)
    with determinism(warn_only=True), recording() as found, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        sample.run("cpu")
    assert not found & {row.name for row in family.operators}


@every_sample
def test_a_dispatch_mode_brings_nothing_back_after_disable(gpu, family, sample):
    """Under a mode, torch calls the Python kernel that a key was given last, even if it is gone."""
    with gpu.serving(*due(family, sample, gpu.device, gpu.route)).running(), Operators():
        sample.run(gpu.device)
    xce.disable()
    with determinism(warn_only=True), recording() as found, warnings.catch_warnings(), Operators():
        warnings.simplefilter("ignore")
        with contextlib.suppress(NotImplementedError):  # stock XPU lacks a few of these operators
            sample.run(gpu.device)
    assert not found


@every_sample
@pytest.mark.parametrize("relaid_inputs", [False, True], ids=["contiguous in", "channels_last in"])
@pytest.mark.parametrize(
    "relaid_grad", [False, True], ids=["contiguous grad", "channels_last grad"]
)
def test_results_have_the_stock_layout(plain, family, sample, relaid_inputs, relaid_grad):
    """Compiled graphs assert these strides."""

    def strides(call, args, kwargs):
        def place(position, argument):
            if not torch.is_tensor(argument):
                return argument
            is_grad = position == 0 and "backward" in call.name()
            last = argument.dim() > 3 and (relaid_grad if is_grad else relaid_inputs)
            return relaid(argument.to(plain.device, copy=True), last and "channels_last")

        moved = [place(*pair) for pair in enumerate(args)]
        results = [part for part in tree_leaves(call(*moved, **kwargs)) if part is not None]
        return [[s for s, n in zip(part.stride(), part.shape) if n > 1] for part in results]

    names = due(family, sample, plain.device, plain.route)
    for row, form, args, kwargs in stock_calls(family, sample):
        if (name := row.name.partition("::")[2]) in names and Trait.OWN_LAYOUT not in row.traits:
            expected = strides(find_operator(form.name), args, kwargs)
            with plain.serving(name).running():
                assert strides(find_operator(form.name), args, kwargs) == expected


@every_sample
def test_out_and_in_place_forms_give_the_same_bits(ours_on_a_gpu, family, sample):
    ours = ours_on_a_gpu
    names = due(family, sample, ours.device, ours.route)
    for row, form, args, kwargs in stock_calls(family, sample):
        if (name := row.name.partition("::")[2]) not in names:
            continue

        def call(overload, args=args, **kwargs):
            moved = tree_map_only(torch.Tensor, lambda t: t.to(ours.device, copy=True), args)
            with ours.serving(name).running():  # noqa: B023
                return moved[0], tree_leaves(find_operator(overload)(*moved, **kwargs))

        inputs = {key: value for key, value in kwargs.items() if key in form.names}
        inputs = tree_map_only(torch.Tensor, lambda tensor: tensor.to(ours.device), inputs)
        _, expected = call(row.name, **inputs)
        for other in forms_of(row.name)[1:]:
            outs = [a.name for a in schema_of(other.name).arguments if a.is_out]
            outs = {out: like.new_empty(0) for out, like in zip(outs, expected)}
            first, results = call(other.name, **inputs, **outs)
            assert all(map(torch.equal, results, expected))
            assert all(
                a is b for a, b in zip(results, [first] if other.in_place else outs.values())
            )


def _from_validation(tensor):
    with torch.inference_mode():
        return tensor.detach().clone()


def _change_the_result(function, inputs):
    return function(*inputs).mul_(1)


def _change_the_inputs(function, inputs):
    output = function(*(copies := [tensor.clone() for tensor in inputs]))
    for tensor in copies:
        tensor.detach().zero_()
    return output


def _use_inference_tensors(function, inputs):
    return function(*(t if t.requires_grad else _from_validation(t) for t in inputs))


def _view_the_result(function, inputs):
    return function(*inputs).view(-1)


@every_sample
@pytest.mark.parametrize(
    "use", [_change_the_result, _change_the_inputs, _use_inference_tensors, _view_the_result]
)
def test_what_stock_lets_a_program_do_ours_does_too(xpu, gpu, family, sample, use):
    def run():
        inputs = sample.placed(xpu, torch.float32)
        output = use(sample.function, inputs)
        if leaves := [tensor for tensor in inputs if tensor.requires_grad]:
            return output.detach(), *torch.autograd.grad(output.square().sum(), leaves)
        return (output,)

    ours = gpu.serving(*due(family, sample, gpu.device, gpu.route))
    try:
        expected = run()
    except RuntimeError:
        pytest.skip("stock refuses it")
    with ours.running():
        results = run()
    if family.name not in ("scatter", "put", "max_unpool"):  # there, any duplicate may come last
        for actual, stock in zip(results, expected):
            assert_close(actual, stock.cpu())


def test_a_tensor_on_another_device_is_named(gpu):
    maps, index = torch.ones(2, 3, device=gpu.device), torch.tensor([0])
    with (
        pytest.raises(RuntimeError, match="the index of aten::put_ is on cpu"),
        gpu.serving("put_").running(),
    ):
        maps.put_(index, maps[0, :1] + 1)


def test_an_out_tensor_of_another_dtype_is_refused(gpu):
    values = torch.ones(2, 3, device=gpu.device)
    with (
        pytest.raises(RuntimeError, match="expected an out tensor of torch.float32"),
        gpu.serving("median.dim").running(),
    ):
        torch.median(values, 0, out=(values.long(), values.long()))


def test_where_a_recorded_fact_lets_stock_serve_status_says_so(xpu):
    family, sample = next(pair for pair in SAMPLES if pair[1].name == "pad reflect 2-D")
    with Ours("xpu", "auto", ("replication_pad1d_backward",)).running(), recording() as found:
        sample.run(xpu)
        family.module.SAMPLES[3].run(xpu)
        reason = next(row.reason for row in xce.status() if row.name == "pad")
    mended = torch.__version__ >= "2.12"
    assert ("aten::reflection_pad2d_backward" not in found) == mended
    assert ("reflection_pad2d_backward is deterministic on xpu, and is used" in reason) == mended
