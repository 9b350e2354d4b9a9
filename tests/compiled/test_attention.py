"""Attention under torch.compile."""

import pytest
import torch
from support.attention import assert_right, attend, by_math, inputs
from support.comparing import both_passes, determinism, leaf, noise, recording
from support.compiling import Traced
from torch.nn.attention import SDPBackend, sdpa_kernel

import xpu_compile_enable as xce

OURS = {"_xpu_compile_enable.attention.default", "_xpu_compile_enable.attention_backward.default"}


@pytest.fixture
def where(device):
    """The real GPU, or else the simulated XPU."""
    return "xpu" if device == "cpu" else device


def run(function, arguments, device):
    xce.enable(devices=device)
    with determinism():
        return both_passes(function, arguments, lambda t: t.to(device), arguments[0].dtype)


def biased(query, key, value, bias):
    return attend(query, key, value, bias).transpose(1, 2).flatten(2)


def with_a_bias(**sizes):
    query, key, value = inputs(**sizes)
    return query, key, value, leaf(noise(query.shape[2], key.shape[2], dtype=torch.float32))


@pytest.mark.parametrize("dynamic", [False, True])
def test_it_stays_fused_in_one_graph_with_the_eager_bits(where, dynamic):
    backend = Traced()
    compiled = torch.compile(biased, backend=backend, fullgraph=True, dynamic=dynamic)
    for sizes in [dict(batch=3), dict(batch=5, queries=11, keys=7)][: 1 + dynamic]:
        arguments = with_a_bias(**sizes)
        assert all(map(torch.equal, run(compiled, arguments, where), run(biased, arguments, where)))
    assert backend.named("attention") == OURS and not backend.named("bmm")
    assert backend.compilations == 1 and not backend.wrong_strides


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_with_no_gradient_it_has_the_eager_bits(where, mode):
    if mode is torch.inference_mode and torch.__version__ < "2.7":
        pytest.skip("the compiler takes torch's own form of the operator there")
    arguments, backend = [tensor.detach().to(where) for tensor in inputs()], Traced()
    xce.enable(devices=where)
    with determinism(), mode():
        compiled = torch.compile(lambda *tensors: attend(*tensors), backend=backend, fullgraph=True)
        assert torch.equal(compiled(*arguments), attend(*arguments))
    assert not backend.wrong_strides


def test_only_math_allowed_gets_math(where):
    backend = Traced()
    with sdpa_kernel(SDPBackend.MATH):
        run(torch.compile(biased, backend=backend, fullgraph=True), with_a_bias(), where)
    assert backend.named("bmm") and not backend.named("attention")


@pytest.mark.slow
def test_inductor(device):
    arguments = with_a_bias()
    results = run(torch.compile(biased, fullgraph=True), arguments, device)
    assert all(map(torch.equal, results[:4], run(biased, arguments, device)))
    assert_right(results, by_math(biased, *arguments))


@pytest.mark.slow
def test_inductors_backward_has_the_dropout_of_its_forward(device):
    """With the identity for values, the output is the kept weights, and so gives their gradient."""
    query, key, _ = inputs(keys=16)
    identity = leaf(torch.eye(16).repeat(2, 2, 1, 1))
    compiled = torch.compile(lambda *tensors: attend(*tensors, dropout_p=0.5), fullgraph=True)
    (weights, *_, grad), (other_weights, *_) = (
        run(compiled, (query, key, identity), device) for _ in range(2)
    )
    incoming = noise(*weights.shape, seed=1, dtype=torch.float32).to(device)
    torch.testing.assert_close(grad, weights.mT @ incoming)
    assert not torch.equal(weights, other_weights)


@pytest.mark.slow
def test_attention_written_by_hand_is_right_where_inductor_fuses_it(device):
    def by_hand(query, key, value):
        return (query @ key.transpose(-2, -1)).div(4.0).softmax(dim=-1) @ value

    dtype = torch.float32 if device == "cpu" else torch.float16  # on a GPU, float32 needs TF32
    arguments = [leaf(tensor.contiguous()) for tensor in inputs(dtype=dtype)]
    with recording() as served, torch._inductor.config.patch(force_disable_caches=True):
        results = run(torch.compile(by_hand, fullgraph=True), arguments, device)
    assert "aten::scaled_dot_product_attention" in served
    assert_right(results, by_math(by_hand, *arguments))
