"""Which code serves attention, for every way of calling it."""

import copy
import types
from functools import partial

import pytest
import torch
from support.attention import FUSED, Operators, assert_right, attend, attention, by_math, inputs
from support.comparing import determinism, leaf, noise, serves
from torch import nn
from torch.autograd import forward_ad
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.testing._internal.two_tensor import TwoTensor
from torch.utils import flop_counter

import xpu_compile_enable as xce
from xpu_compile_enable.runtime import choices, matrix_units

ONEDNN = "_scaled_dot_product_fused_attention_overrideable"
needs_onednn = pytest.mark.skipif(
    not "2.7" <= torch.__version__ < "2.15", reason="XPU does not choose oneDNN's kernel here"
)


def placed(ours, dtype=torch.float32, **sizes):
    return [leaf(tensor.to(ours.device)) for tensor in inputs(dtype=dtype, **sizes)]


def by_hand(query, key, value):
    return (query @ key.mT * query.shape[-1] ** -0.5).softmax(-1) @ value


def test_a_dispatch_mode_does_not_bring_it_back_after_disable(xpu, deterministic):
    arguments = [tensor.to(xpu) for tensor in inputs()]
    with xce.enabled(), Operators() as before:
        attend(*arguments)
    with Operators() as after:
        attend(*arguments)
    assert FUSED in before.names and FUSED not in after.names


@attention
def test_only_math_allowed_gets_math(gpu):
    with gpu.running(), sdpa_kernel(SDPBackend.MATH), Operators() as seen:
        attend(*placed(gpu))
    assert FUSED not in seen.names and "aten::bmm" in seen.names


@attention
@pytest.mark.parametrize("backend", ["FLASH_ATTENTION", "EFFICIENT_ATTENTION", "CUDNN_ATTENTION"])
def test_only_a_fused_kernel_allowed_gets_ours(gpu, backend):
    with sdpa_kernel(getattr(SDPBackend, backend)), Operators() as seen:
        results = gpu.both_passes(attend, *inputs())
    assert FUSED in seen.names
    assert_right(results, by_math(attend, *inputs()))


@attention
@pytest.mark.parametrize("options", [{}, dict(is_causal=True), dict(dropout_p=0.3)], ids=str)
def test_second_derivatives(gpu, options):
    def function(*tensors):
        torch.manual_seed(0)
        return attend(*tensors, **options)

    arguments = inputs(1, 2, 3, 4, 5, dtype=torch.float64)
    if not options:
        arguments.append(leaf(noise(3, 4).index_fill(0, torch.tensor([1]), -torch.inf)))
    gpu.gradcheck(function, *arguments)
    gpu.gradcheck(function, *arguments, check=torch.autograd.gradgradcheck)


@attention
def test_a_gradient_penalty_where_one_tensor_is_query_key_and_value(gpu):
    def penalty(function, tokens):
        (grad,) = torch.autograd.grad(
            function(tokens, tokens, tokens).sin().sum(), tokens, create_graph=True
        )
        return grad, *torch.autograd.grad(grad.square().sum(), tokens)

    tokens = placed(gpu, torch.float64)[0]
    with gpu.running():
        torch.testing.assert_close(penalty(attend, tokens), penalty(by_hand, tokens))


def _dual(function, query, key, value):
    with forward_ad.dual_level():
        output = function(query, forward_ad.make_dual(key, key.cos()), value)
        return forward_ad.unpack_dual(output).tangent


def _batched_gradients(function, *tensors):
    return torch.autograd.functional.jacobian(function, tensors, vectorize=True)


TRANSFORMS = {
    "grad": lambda f, *tensors: torch.func.grad(lambda *t: f(*t).sin().sum(), (0, 1, 2))(*tensors),
    "jvp": lambda f, *tensors: torch.func.jvp(f, tensors, tensors),
    "forward mode": _dual,
    "jacrev": lambda f, *tensors: torch.func.jacrev(f)(*tensors),
    "batched gradients": _batched_gradients,
    "vmap": lambda f, *tensors: torch.vmap(f)(*(torch.stack([t, -t]) for t in tensors)),
    "per-sample gradients": lambda f, *tensors: torch.vmap(
        torch.func.grad(lambda *t: f(*t).sin().sum())
    )(*tensors),
}


@attention
@pytest.mark.filterwarnings("ignore:There is a performance drop")
@pytest.mark.parametrize("transform", TRANSFORMS.values(), ids=TRANSFORMS)
def test_transforms_have_their_derivatives(plain, transform):
    tensors = [t.detach().contiguous() for t in placed(plain, torch.float64, queries=3, width=2)]
    xce.enable(devices=plain.device)
    with determinism():
        torch.testing.assert_close(transform(attend, *tensors), transform(by_hand, *tensors))


@pytest.mark.filterwarnings("ignore:There is a performance drop")
@pytest.mark.parametrize("transform", TRANSFORMS.values(), ids=TRANSFORMS)
def test_transforms_are_right_and_repeat_on_xpu(xpu, transform, deterministic):
    tensors = [tensor.detach().contiguous().to(xpu) for tensor in inputs(queries=3, width=2)]
    xce.enable()
    first = transform(attend, *tensors)
    torch.testing.assert_close(first, transform(by_hand, *tensors))
    torch.testing.assert_close(first, transform(attend, *tensors), rtol=0, atol=0)


def _changed_mask(query, key, value):
    mask = torch.ones(19, 23, dtype=torch.bool).tril().to(query.device)
    output = attend(query, key, value, mask)
    mask[:, 1] = False
    return output


def _changed_bias_and_key(query, key, value):
    bias, key = noise(23, dtype=torch.float32).to(query.device), key * 1
    output = attend(query, key, value, bias.expand(19, 23))
    bias.zero_(), key.zero_()
    return output


def _mask_from_validation(query, key, value):
    mask = torch.ones(19, 23, dtype=torch.bool).tril().to(query.device)
    with torch.inference_mode():
        mask = mask.clone()
    return attend(query, key, value, mask)


USES_THAT_MATH_ALLOWS = {
    "a view": lambda *tensors: attend(*tensors).view(4, 19, 16),
    "in place": lambda *tensors: attend(*tensors).add_(1),
    "in place, joined": lambda *tensors: attend(*tensors).transpose(1, 2).contiguous().mul_(2),
    "a changed mask": _changed_mask,
    "a changed bias and key": _changed_bias_and_key,
    "a mask from validation": _mask_from_validation,
}


@attention
@pytest.mark.parametrize("use", USES_THAT_MATH_ALLOWS.values(), ids=USES_THAT_MATH_ALLOWS)
def test_what_runs_on_xpus_math_runs_on_ours(xpu, gpu, use):
    with Operators() as seen:
        results = gpu.both_passes(use, *inputs())
    assert FUSED in seen.names
    assert_right(results, by_math(use, *inputs()))


@attention
def test_a_subclass_that_serves_operators_itself_gets_only_stock_ones(plain):
    tensors = [TwoTensor(t.detach(), t.detach() * 2) for t in placed(plain)]
    with plain.running(), Operators() as seen:
        output = attend(*tensors)
    assert FUSED not in seen.names
    torch.testing.assert_close(output.b, by_hand(*(tensor.b for tensor in tensors)))


@attention
@pytest.mark.skipif(torch.__version__ < "2.5", reason="its counter ignores added formulas")
def test_the_flop_counter_counts_as_for_torchs_fused_kernels(plain):
    tensors = placed(plain, value_width=8)
    with plain.running(), flop_counter.FlopCounterMode(display=False) as counter:
        output = attend(*tensors)
        output.backward(output.detach())
    shapes = [tensor.shape for tensor in tensors]
    backward = flop_counter.sdpa_backward_flop_count(output.shape, *shapes)
    assert counter.get_total_flops() == flop_counter.sdpa_flop_count(*shapes) + backward


def _encoder(device):
    torch.manual_seed(0)
    return nn.TransformerEncoderLayer(32, 2, 8, batch_first=False).to(device).eval()


WAYS_WITHOUT_A_GRADIENT = {
    "the function": lambda layer, x: attend(x[None], x[None], x[None]),
    "MultiheadAttention": lambda layer, x: layer.self_attn(x, x, x, need_weights=False)[0],
    "TransformerEncoderLayer": lambda layer, x: layer(x),
}


@needs_onednn
@attention
@pytest.mark.parametrize("way", WAYS_WITHOUT_A_GRADIENT.values(), ids=WAYS_WITHOUT_A_GRADIENT)
@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("warn_only", [False, True])
def test_with_no_gradient_stock_varies_and_ours_repeats(xpu, gpu, way, mode, warn_only):
    call = partial(way, _encoder(xpu), noise(9, 2, 32, dtype=torch.float32).to(xpu))
    with determinism(warn_only=warn_only), mode():
        stock = call()
        assert not torch.equal(stock, call())
    with gpu.running(warn_only=warn_only), mode():
        assert torch.equal(call(), call())
        torch.testing.assert_close(call(), stock)


@needs_onednn
@serves(ONEDNN)
@pytest.mark.parametrize("value_width", [16, 8])
def test_a_graph_that_names_onednns_operator_gets_ours(xpu, gpu, value_width):
    query, key, value = (t.detach() for t in placed(gpu, value_width=value_width))
    bias = noise(19, 23, dtype=torch.float32).to(xpu).expand(2, 2, 19, 23)
    with gpu.running():
        output, log_sum, *_ = getattr(torch.ops.aten, ONEDNN)(query, key, value, bias, scale=0.3)
        assert torch.equal(output, attend(query, key, value, bias, scale=0.3))
        with pytest.raises(RuntimeError, match="takes no dropout"):
            getattr(torch.ops.aten, ONEDNN)(query, key, value, None, 0.5)
    promised = getattr(torch.ops.aten, ONEDNN)(*(t.to("meta") for t in (query, key, value)))[0]
    assert output.stride() == promised.stride()
    torch.testing.assert_close(log_sum, (query @ key.mT * 0.3 + bias).logsumexp(3))


class Attends(nn.Module):
    def forward(self, query, key, value):
        output = attend(query, key, value, is_causal=True).transpose(1, 2)
        join = output.reshape if query.is_xpu else output.view  # a fused kernel's layout allows it
        return join(*output.shape[:2], -1)


def _exported(module, arguments, **options):
    program = torch.export.export(module, arguments, **options)
    decomposed = copy.deepcopy(program).run_decompositions()
    return f"{program.graph}{decomposed.graph}", program.module()


def _made_by_fx(module, arguments):
    graph = torch.fx.experimental.proxy_tensor.make_fx(module)(*arguments)
    return str(graph.graph), graph


def _traced(module, arguments):
    if not hasattr(torch.jit, "trace"):
        pytest.skip("torch has no TorchScript")
    traced = torch.jit.trace(module, arguments)
    return str(traced.inlined_graph), traced


@attention
@pytest.mark.parametrize(
    "record",
    [partial(_exported, strict=False), partial(_exported, strict=True), _made_by_fx, _traced],
    ids=["export", "strict export", "make_fx", "jit.trace"],
)
def test_a_recorded_model_names_only_stock_operators(plain, record):
    arguments = tuple(tensor.detach() for tensor in placed(plain))
    with plain.running():
        graph, module = record(Attends(), arguments)
        torch.testing.assert_close(module(*arguments), Attends()(*arguments))
    assert "aten" in graph and "xpu_compile_enable" not in graph


@attention
def test_our_operators_pass_torchs_own_checks(plain):
    tensors = *placed(plain), leaf(noise(1, 2, 19, 23, dtype=torch.float32).to(plain.device))
    with plain.running(), Operators() as seen:
        attend(*tensors, dropout_p=0.2).sum().backward()
    for name, arguments, _ in seen.calls:
        if name.startswith(FUSED):
            operator = getattr(torch.ops._xpu_compile_enable, name.partition("::")[2]).default
            arguments = [a.detach() if torch.is_tensor(a) else a for a in arguments]
            torch.library.opcheck(
                operator, arguments, test_utils=("test_schema", "test_faketensor")
            )


@pytest.mark.parametrize(
    ("sub_groups", "has_units", "dtype", "width", "reason"),
    [
        ([8, 16, 32], True, torch.bfloat16, 16, "Triton does not use this GPU's matrix units"),
        ([16, 32], False, torch.float16, 16, "Triton does not use this GPU's matrix units"),
        ([16, 32], True, torch.float32, 16, "Intel's matrix units take no float32"),
        (
            [16, 32],
            True,
            torch.bfloat16,
            80,
            "heads this wide do not fit in the kernels' registers",
        ),
    ],
    ids=["Arc A-series", "integrated", "float32", "wide"],
)
def test_the_device_and_the_call_choose_the_route_torch_with_no_warning(
    xpu, monkeypatch, caplog, sub_groups, has_units, dtype, width, reason
):
    properties = types.SimpleNamespace(sub_group_sizes=sub_groups)
    monkeypatch.setattr(torch.xpu, "get_device_properties", lambda device: properties)
    monkeypatch.setattr(matrix_units, "_driver_finds_them", lambda device: has_units)
    monkeypatch.setattr(choices, "taken", set())
    monkeypatch.setenv("TRITON_INTERPRET", "0")
    xce.enable()
    with determinism():
        attend(*(tensor.to(xpu) for tensor in inputs(width=width, dtype=dtype)))
    assert choices.taken == {("torch", reason)}
    assert not caplog.records


@pytest.mark.parametrize("has_units", [False, True])
def test_tritons_driver_says_whether_there_are_matrix_units(xpu, monkeypatch, has_units):
    """torch's own property says no wherever ocloc is missing."""
    pytest.importorskip("triton")
    name = "has_subgroup_matrix_multiply_accumulate"
    properties = types.SimpleNamespace(sub_group_sizes=[16, 32], **{name: False})
    target = types.SimpleNamespace(arch={name: has_units})
    intel = types.SimpleNamespace(get_current_target=lambda: target)
    monkeypatch.setattr(torch.xpu, "get_device_properties", lambda device: properties)
    monkeypatch.setattr("triton.runtime.driver", types.SimpleNamespace(active=intel))
    uncached = getattr(matrix_units._driver_finds_them, "__wrapped__", None)
    if not uncached:
        pytest.skip("--intel answers in the driver's place")
    monkeypatch.setattr(matrix_units, "_driver_finds_them", uncached)
    assert matrix_units.used_by_triton(torch.device("xpu:0")) == has_units
