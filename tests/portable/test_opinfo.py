"""PyTorch's own samples and error inputs, as installed, for every operator that the mode serves."""

import warnings
from types import SimpleNamespace
from unittest import mock

import pytest
import torch
import torch.nn.functional as F
from support.portable import assert_same_bits, both_passes, rows_that_serve, stock

from xpu_compile_enable.portable import stream, table
from xpu_compile_enable.portable.refusing import NoPortableForm

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("portable")]
TOLERANCES = {torch.float32: 2e-5, torch.float64: 1e-9, torch.float16: 4e-3, torch.bfloat16: 3e-2}
# Their results are unwritten memory, or they need a compiler for CUDA.
LEFT_OUT = ("empty", "jiterator", "resize")
# Among equal values, the CPU's kernels have a choice of their own.
FREE_TIES = ("kthvalue", "topk", "sort", "argsort", "msort", "median", "nanmedian")
# In half precision their samples have ties, at which torch 2.16 shares the gradient, and we do not.
OWN_GRADIENTS = ("clamp_max", "clamp_min", "fmax", "fmin")
# OpInfo has no entry for these rows. The other files of this folder test them.
ELSEWHERE = (
    "c10d::", "torchvision::", "_fused_", "_amp_", "batch_norm_", "_use_", "_convolution",
)  # fmt: skip
# OpInfo's samples in float32 do not reach these rows.
UNREACHED = {
    "_upsample_bicubic2d_aa": lambda x: F.interpolate(x, (3, 9), mode="bicubic", antialias=True),
    "affine_grid_generator": lambda x: F.affine_grid(x[0, :, :2, :3], (3, 1, 4, 5), False),
    "abs": lambda x: torch.complex(x, x.flip(3)).detach().abs(),
    "sgn": lambda x: torch.complex(x, x.flip(3)).detach().sgn(),
    "mul": lambda x: x.half() * 0.3,
    "bincount": lambda x: (x.flatten() > 0).long().bincount(x.detach().flatten()),
    "binary_cross_entropy_with_logits": lambda x: F.binary_cross_entropy_with_logits(
        x.detach(), x.detach().sigmoid()
    ),
    "clamp_max": lambda x: x.detach().clamp_max(0.2),
    "fmax": lambda x: x.detach().fmax(x.detach().log()),
    "fmin": lambda x: x.detach().fmin(x.detach().log()),
}


@pytest.fixture(scope="module")
def op_db():
    pytest.importorskip("expecttest")
    module = pytest.importorskip("torch.testing._internal.common_methods_invocations")
    return [op for op in module.op_db if not any(word in op.name for word in LEFT_OUT)]


@pytest.fixture(autouse=True)
def _quiet_and_quick(monkeypatch):
    warnings.simplefilter("ignore")
    # OpInfo seeds at each sample, and `manual_seed` takes a millisecond to note who called it.
    monkeypatch.setattr(torch, "manual_seed", torch.default_generator.manual_seed)


def samples_of(op, dtype, most):
    learns = op.supports_autograd and dtype in op.supported_backward_dtypes("cpu")
    with stock():
        torch.manual_seed(0)
        samples = [*op.sample_inputs("cpu", dtype, requires_grad=learns)]
    return samples[:: -(-len(samples) // most) or 1]


def run(op, sample, place=torch.clone):
    """The results and gradients, and whether the call drew numbers."""
    torch.manual_seed(42)
    with mock.patch.object(stream, "next_key", wraps=stream.next_key) as draw:
        return both_passes(
            op.op, sample.input, *sample.args, place=place, **sample.kwargs
        ), draw.called


def stock_results(op, sample, place=torch.clone):
    with stock():
        try:
            return both_passes(op.op, sample.input, *sample.args, place=place, **sample.kwargs)
        except (RuntimeError, TypeError):
            return None


def require_close(actual, own, exact, dtype):
    """To stock's result in the same dtype, or else to the exact one, which may be further."""
    assert actual.shape == own.shape
    if actual.is_complex():
        actual, own, exact = (torch.view_as_real(x.resolve_conj()) for x in (actual, own, exact))
    share = max(TOLERANCES.get(dtype, 0), TOLERANCES.get(actual.dtype, 0))
    finite = exact.double().nan_to_num(0, 0, 0)
    allowed = share * max(float(finite.abs().max()) if finite.numel() else 0, 1)
    is_close = actual.isclose(own.to(actual.dtype), share, allowed, equal_nan=True)
    # A formula of torch's own may lose digits, as the gradient of logcumsumexp does.
    lost = (own.double() - exact.double()).nan_to_num(0, 0, 0).abs().max() if own.numel() else 0
    is_close |= actual.isclose(exact.to(actual.dtype), share, max(allowed, 2 * float(lost)), True)
    if (wrong := ~is_close).any():
        raise AssertionError(f"{actual[wrong][0]} is not {own[wrong][0]} or {exact[wrong][0]}")


def relaid_on(device):
    """Moves a tensor, and reverses the order of its dimensions in memory."""

    def place(tensor):
        if tensor.layout != torch.strided or not tensor.is_floating_point():
            return tensor.clone() if tensor.is_sparse else tensor.to(device, copy=True)
        order = [*reversed(range(tensor.dim()))]
        return tensor.permute(order).contiguous().to(device, copy=True).permute(order)

    return place


def described(op, sample, error=""):
    given = sample.summary().replace("Tensor[size=", "[").replace(', device="cpu"', "")
    return f"{op.name} {given[12:].partition(', broadcasts')[0][:250]} {repr(error)[:200]}"


def check(op, sample, dtype, gpu):
    try:
        actual, has_drawn = run(op, sample)
    except (RuntimeError, TypeError) as error:
        if isinstance(error, NoPortableForm) or stock_results(op, sample) is not None:
            raise
        return
    if (own := stock_results(op, sample)) is None:
        return
    if not has_drawn and all(each.layout == torch.strided for each in actual):
        wide = stock_results(op, sample, lambda x: x.double() if x.is_floating_point() else x)
        assert len(actual) == len(own)
        only_values = op.name in FREE_TIES or (op.name in OWN_GRADIENTS and dtype.itemsize == 2)
        # In float64, stock's gradient of hardsigmoid is a sixth that was rounded to float32.
        dtype = torch.float32 if "hardsigmoid" in op.name and dtype == torch.float64 else dtype
        with stock():
            for results in [*zip(actual, own, wide or own)][: 1 if only_values else None]:
                # A GPU keeps a norm's statistics in float32, and so do we.
                assert results[0].dtype == results[1].dtype or op.name.startswith("native_")
                if op.name != "argsort":
                    require_close(*results, dtype)
    # Some samples name their device, hold lengths on the CPU, or depend on their strides.
    try:
        if "strided" not in op.name:
            assert_same_bits(run(op, sample, relaid_on(gpu))[0], actual)
    except (RuntimeError, TypeError):
        if stock_results(op, sample, relaid_on(gpu)) is not None:
            raise


@pytest.mark.parametrize("dtype", [*TOLERANCES, torch.int64], ids=str)
def test_the_values_are_stocks_and_the_bits_are_the_same_on_a_gpu(op_db, dtype, gpu):
    faults = []
    with rows_that_serve() as served:
        for op in (op for op in op_db if dtype in op.supported_dtypes("cpu")):
            try:
                for sample in samples_of(op, dtype, 16 if dtype == torch.float32 else 5):
                    check(op, sample, dtype, gpu)
            except NoPortableForm as error:
                if error.condition == "with these arguments":
                    faults.append(f"{op.name}: {error}")
            except Exception as error:
                faults.append(described(op, sample, error))
    assert not faults, "\n".join(faults)
    if dtype == torch.float32:
        operators = {name.partition(".")[0].removesuffix("_") for name in served}
        due = {name.partition(".")[0] for name in table.ROWS if not name.startswith(ELSEWHERE)}
        unreached = {name.removesuffix("_backward") for name in due - operators} - {*UNREACHED}
        assert not unreached, ", ".join(unreached)


@pytest.mark.parametrize("name", UNREACHED)
def test_a_row_that_those_samples_miss(name, gpu):
    maps = torch.randn(2, 3, 7, 5, requires_grad=True)
    sample = SimpleNamespace(input=maps, args=(), kwargs={})
    with rows_that_serve() as served:
        check(SimpleNamespace(name=name, op=UNREACHED[name]), sample, torch.float32, gpu)
    assert name in {each.partition(".")[0] for each in served}


def test_the_in_place_and_out_forms_give_the_same_bits(op_db):
    faults, seen = [], 0
    for op in (op for op in op_db if torch.float32 in op.supported_dtypes("cpu")):
        for sample in samples_of(op, torch.float32, 4):
            try:
                with torch.no_grad():
                    forms = [*other_forms(op, sample)]
                    seen += len(forms)
                    for actual, expected in forms:
                        assert_same_bits(actual, expected)
            except NoPortableForm:
                break
            except Exception as error:
                faults.append(described(op, sample, error))
                break
    assert seen > 500 and not faults, "\n".join(faults)


def other_forms(op, sample):
    def call(function, first, **more):
        torch.manual_seed(42)  # as OpInfo's own wrapper of a random operator does
        return function(first, *sample.args, **sample.kwargs, **more)

    if not torch.is_tensor(sample.input) or sample.input.layout != torch.strided:
        return
    if "strided" in op.name:
        return
    expected = call(op.op, sample.input.clone())
    if not torch.is_tensor(expected):
        return
    if op.inplace_variant and (expected.shape, expected.dtype) == (
        sample.input.shape,
        torch.float32,
    ):
        yield call(op.inplace_variant, sample.input.clone()), expected
    if op.supports_out and "out" not in sample.kwargs:
        yield call(op.op, sample.input.clone(), out=torch.empty_like(expected)), expected


def test_what_stock_refuses_is_refused(op_db):
    def raises(op, sample):
        try:
            op(sample.input, *sample.args, **sample.kwargs)
        except Exception:
            return True
        return False

    accepted = []
    for op in (op for op in op_db if op.error_inputs_func):
        with stock():
            samples = [each.sample_input for each in op.error_inputs("cpu")]
            samples = [sample for sample in samples if raises(op, sample)]
        accepted += [described(op, sample) for sample in samples if not raises(op, sample)]
    assert not accepted, "\n".join(accepted)
