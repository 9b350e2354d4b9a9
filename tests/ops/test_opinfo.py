"""PyTorch's own samples and error inputs, as installed, for the operators that we serve."""

import itertools
import re
import warnings

import pytest
import torch
from support.catalog import every_family, watching
from support.comparing import assert_close, determinism, noise, recording
from torch.utils._pytree import tree_leaves, tree_map

import xpu_compile_enable as xce

pytestmark = pytest.mark.slow
ALERT = "does not have a deterministic implementation"
SAMPLES_OF_AN_ENTRY = 80
# Among equal values, the CPU's kernels have a choice of their own.
FREE_INDICES = ("kthvalue", "topk", "sort")


@pytest.fixture(scope="module")
def op_db():
    pytest.importorskip("expecttest")
    return pytest.importorskip("torch.testing._internal.common_methods_invocations").op_db


def entries_of(family, op_db):
    """Those named like one of the family's operators or samples."""
    words = {word for sample in family.module.SAMPLES for word in re.split(r"\W", sample.name)}
    words |= {re.sub(r"^\w+::_?|(_backward)?_?(\.\w+)?$", "", row.name) for row in family.operators}
    if family.waits_for.startswith("torchvision"):
        pytest.skip("OpInfo has only torch's own operators")
    return [op for op in op_db if op.name.removeprefix("nn.functional.") in words]


def both_passes(op, sample, device):
    def place(value):
        if not torch.is_tensor(value):
            return value
        return value.detach().to(device, copy=True).requires_grad_(value.requires_grad)

    first, args, kwargs = tree_map(place, (sample.input, sample.args, sample.kwargs))
    leaves = [
        t for t in tree_leaves((first, args, kwargs)) if torch.is_tensor(t) and t.requires_grad
    ]
    outputs = [t for t in tree_leaves(op(first, *args, **kwargs)) if torch.is_tensor(t)]
    grads = ()
    if outputs and outputs[0].requires_grad:
        incoming = noise(outputs[0].numel()).view(outputs[0].shape).to(outputs[0])
        grads = torch.autograd.grad(outputs[0], leaves, incoming, allow_unused=True)
    outputs = outputs[:1] if op.name in FREE_INDICES else outputs
    return [t.detach() for t in (*outputs, *grads) if t is not None]


@every_family
def test_samples(ours_on_a_gpu, family, op_db):
    ours, cases, due = ours_on_a_gpu, [], set()
    with watching(family) as calls:
        for op in entries_of(family, op_db):
            if "histogram" in op.name and ours.device == "cuda":
                continue
            dtype = torch.float64 if op.supports_dtype(torch.float64, "cpu") else torch.int64
            samples = op.sample_inputs("cpu", dtype, requires_grad=op.supports_autograd)
            # It draws its windows from the device's own generator.
            reference = ours.device if "fractional" in op.name else "cpu"
            for sample in itertools.islice(samples, SAMPLES_OF_AN_ENTRY):
                if ours.device == "cuda" and sample.input.dim() == 0:
                    continue  # torch's own deterministic scatter fails on a scalar
                if sample.kwargs.get("dropout_p"):
                    continue  # each attention kernel draws a mask of its own
                calls.clear()
                expected = [result.cpu() for result in both_passes(op, sample, reference)]
                if rows := [row for row, *_ in calls if row.devices([ours.device])]:
                    cases.append((op, sample, expected))
                    due |= {row.name for row in rows if not (row.only_if or row.only_for_speed)}
    if not cases:
        pytest.skip("the stock kernels serve here")
    xce.enable(devices=ours.device, route=ours.route)
    with determinism(), recording() as served:
        for op, sample, expected in cases:
            for result, right in zip(both_passes(op, sample, ours.device), expected):
                assert result.dtype == right.dtype, sample
                assert_close(result, right)
    assert due <= served
    assert served or family.name in ("scatter", "topk")  # which take only some calls


@every_family
def test_error_inputs_raise_the_stock_type(family, op_db):
    """On the CPU, where the stock kernels raise at once for an index too."""
    xce.enable(devices="cpu")
    for op in entries_of(family, op_db):
        for bad in op.error_inputs("cpu") if op.error_inputs_func else ():
            sample = bad.sample_input
            with pytest.raises(bad.error_type) as raised, warnings.catch_warnings():
                warnings.simplefilter("ignore")
                with determinism():
                    op(sample.input, *sample.args, **sample.kwargs)
            assert ALERT not in str(raised.value)


@pytest.mark.parametrize("share", range(12))
def test_on_a_real_gpu_no_entry_lacks_a_deterministic_implementation(request, device, op_db, share):
    if device == "cpu" or request.config.getoption("--intel"):
        pytest.skip("needs --device cuda or xpu")
    xce.enable(devices=device, route="torch")  # the route has no say in what raises
    stopped, ran = {}, 0
    for op in op_db[share::12]:
        dtypes = op.supported_dtypes(device)
        dtype = next((d for d in (torch.float32, torch.int64) if d in dtypes), None)
        if dtype is None or "jiterator" in op.name:
            continue
        wants_grad = op.supports_autograd and dtype.is_floating_point
        for sample in itertools.islice(
            op.sample_inputs(device, dtype, requires_grad=wants_grad), 12
        ):
            try:
                with determinism():
                    outputs = tree_leaves(op(sample.input, *sample.args, **sample.kwargs))
                    for output in outputs:
                        if torch.is_tensor(output) and output.requires_grad:
                            output.sum().real.backward()
                            break
                ran += 1
            except Exception as error:
                if ALERT in str(error):
                    stopped[f"{op.name} {op.variant_test_name}"] = str(error)[:60]
    assert stopped == {}
    assert ran > 200
