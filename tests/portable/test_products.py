"""Products, convolutions and attention: how right they are, and what they do not depend on."""

import math
from functools import partial
from unittest import mock

import hypothesis
import hypothesis.strategies as st
import pytest
import torch
import torch.nn.functional as F
from support.portable import assert_same_bits, both_passes, relative_error, rows_that_serve, stock
from torch.nn.attention import SDPBackend, sdpa_kernel

from xpu_compile_enable.portable.formulas import attention
from xpu_compile_enable.primitives.products import cpu_bytes, plain

pytestmark = pytest.mark.usefixtures("portable")
attend = F.scaled_dot_product_attention


def learned(*shape, dtype=torch.float32):
    with stock():
        generator = torch.Generator().manual_seed(math.prod(shape))
        return torch.randn(shape, generator=generator).to(dtype).requires_grad_()


def exactly(function, *inputs, **options):
    with stock():
        wide = lambda x: x.double() if x.is_floating_point() else x  # noqa: E731
        return both_passes(function, *inputs, place=wide, **options)


def test_the_order_of_the_terms_changes_stocks_bits_and_not_ours():
    a, b, order = learned(30, 3000).detach(), learned(3000, 20).detach(), torch.randperm(3000)
    with stock():
        assert not torch.equal(a @ b, a[:, order] @ b[order])
    with rows_that_serve() as served:
        assert_same_bits(a @ b, a[:, order] @ b[order])
    assert "mm" in served and relative_error(a @ b, *exactly(torch.mm, a, b)) < 2e-6


@pytest.mark.parametrize("terms", [17, 341, 342, 1024, 1025, 5000])
def test_neither_the_tiles_nor_a_flag_for_less_precision_changes_a_bit(monkeypatch, terms, gpu):
    a, b = learned(3, 150, terms), learned(3, terms, 5)
    expected = both_passes(torch.bmm, a, b)
    monkeypatch.setattr(plain, "_TILE_ON_CPU", 1)
    torch.set_float32_matmul_precision("medium")
    try:
        for device in ("cpu", gpu):
            assert_same_bits(both_passes(torch.bmm, a.to(device), b.to(device)), expected)
    finally:
        torch.set_float32_matmul_precision("highest")


def test_a_cpus_own_product_of_bytes_changes_no_bit(monkeypatch):
    """Without VNNI, oneDNN is turned off, so that torch's exact loop stands in."""
    inputs, found = (learned(2, 20, 9, 9), learned(24, 20, 3, 3)), []
    for in_bytes in (False, True):
        monkeypatch.setattr(cpu_bytes, "can_multiply", lambda *_, answer=in_bytes: answer)
        flags = torch.backends.mkldnn.flags(cpu_bytes._is_fast_and_exact(), allow_tf32=None)
        with flags, mock.patch.object(cpu_bytes, "multiply", wraps=cpu_bytes.multiply) as multiply:
            found.append(both_passes(F.conv2d, *inputs, padding=1))
        assert multiply.called == in_bytes
    assert_same_bits(*found)


def test_a_short_sum_keeps_a_small_term_beside_a_large_one():
    assert (torch.tensor([[1e6, 1e-3]]) @ torch.tensor([[0.0], [1]])).item() == pytest.approx(1e-3)
    image = torch.full((1, 2, 7, 7), 1e-3).index_fill(3, torch.tensor([0]), 1e6)
    blurred = F.conv2d(image, torch.ones(2, 1, 5, 5), groups=2)
    assert blurred[0, 0, 0, 1].item() == pytest.approx(0.025)


@hypothesis.given(
    st.integers(17, 400), st.floats(0, 8), st.sampled_from([torch.float32, torch.bfloat16])
)
def test_a_long_sum_keeps_to_its_bound_even_with_heavy_tails(terms, tail, dtype):
    a, b = (learned(rows, terms).detach() for rows in (7, 5))
    a, b = ((x.sign() * (x.abs() * tail).exp()).to(dtype) for x in (a, b))
    (exact,) = exactly(F.linear, a, b)
    tops = a.abs().amax(1).double()[:, None] * b.abs().amax(1).double()
    bound = terms * tops * (2**-21 if dtype == torch.float32 else 2**-13)
    assert ((F.linear(a, b) - exact).abs() <= bound + exact.abs() * torch.finfo(dtype).eps).all()


@pytest.mark.parametrize(("dtype", "allowed"), [(torch.float32, 1e-5), (torch.bfloat16, 3e-3)])
def test_the_many_small_terms_of_a_language_models_gradient_count(dtype, allowed):
    grad = (learned(4, 50_000).detach() * 3).softmax(1) - F.one_hot(torch.arange(4), 50_000)
    grad, embeddings = grad.to(dtype), (learned(50_000, 6).detach() / 9 + 1).to(dtype)
    embeddings[:4] = 0
    assert relative_error(grad @ embeddings, *exactly(torch.mm, grad, embeddings)) < allowed


def test_whole_numbers_and_one_hot_rows_are_exact():
    counts = torch.randint(-1000, 1000, (9, 40)).float()
    assert_same_bits(torch.eye(40)[[3, 7]] @ counts.T, counts.T[[3, 7]])
    assert_same_bits(
        counts % 16 @ (counts.T % 16), ((counts % 16).long() @ (counts.T % 16).long()).float()
    )


@pytest.mark.parametrize("sizes", [(1e30, 1e-30), (1e-25, 1e-5), (1e37, 1e-3), (3e38, 1e-30)])
def test_very_large_and_very_small_factors(sizes):
    a, b = (learned(8, 40).detach().tanh() * size for size in sizes)
    assert relative_error(F.linear(a, b), *exactly(F.linear, a, b)) < 2e-6


@pytest.mark.parametrize(
    ("function", "shapes"),
    [(F.linear, [(6, 40), (5, 40)]), (F.conv2d, [(2, 4, 9, 9), (5, 4, 3, 3)])],
    ids=["linear", "conv2d"],
)
def test_infinities_and_nan_are_where_stock_has_them_and_spoil_nothing_else(function, shapes):
    x, weight = (learned(*shape).detach() for shape in shapes)
    x.view(-1)[[0, 50, 51, 130]] = torch.tensor([math.inf, -math.inf, math.inf, math.nan])
    weight.view(-1)[[0, 40]] = torch.tensor([0, 1e-20])
    (exact,), actual = exactly(function, x, weight), function(x, weight)
    assert exact.isnan().any() and exact.isposinf().any() and exact.isfinite().any()
    torch.testing.assert_close(actual.double(), exact, rtol=0, atol=5e-5, equal_nan=True)


@hypothesis.settings(max_examples=60)
@hypothesis.given(st.data(), st.integers(1, 3), st.booleans(), st.sampled_from([1, 2, 6]))
def test_any_convolution_is_right_and_an_image_does_not_see_its_batch(data, rank, back, groups):
    def per_axis(low, high):
        return data.draw(st.lists(st.integers(low, high), min_size=rank, max_size=rank))

    size, stride, padding, dilation = per_axis(1, 3), per_axis(1, 3), per_axis(0, 2), per_axis(1, 2)
    extra = [data.draw(st.integers(0, max(pair) - 1)) * back for pair in zip(stride, dilation)]
    outputs = data.draw(st.sampled_from([6, 18]))
    weight = learned(*((6, outputs // groups) if back else (outputs, 6 // groups)), *size)
    maps = (
        learned(2, 6, *per_axis(5, 6)).detach() * torch.tensor([1, 1e3]).view(2, *[1] * (rank + 1))
    ).requires_grad_()
    inputs = maps, weight, learned(outputs), stride, padding, dilation, back, extra, groups
    actual = both_passes(torch.convolution, *inputs)
    # Some of the CPU's own kernels refuse an output padding that reaches the stride.
    hypothesis.assume(all(n < step for n, step in zip(extra, stride)))
    assert max(map(relative_error, actual, exactly(torch.convolution, *inputs))) < 1e-5
    assert_same_bits(torch.convolution(maps[:1], *inputs[1:]), actual[0][:1])


def test_a_gradient_that_does_not_fit_its_convolution_is_refused():
    with pytest.raises(RuntimeError):
        torch.nn.grad.conv2d_weight(learned(2, 3, 8, 8), (4, 3, 3, 3), learned(2, 4, 5, 6))


ATTENTION = {
    "plain": {},
    "causal": dict(is_causal=True, scale=0.3),
    "padding": dict(attn_mask=(torch.arange(50) < torch.tensor([0, 30]).view(2, 1, 1, 1))),
    "bias": dict(attn_mask=torch.linspace(-2, 2, 3 * 40 * 50).view(3, 40, 50).requires_grad_()),
    "dropout": dict(dropout_p=0.3),
}


@pytest.mark.parametrize("name", ATTENTION)
def test_attention_is_right_in_tiles_of_any_size(monkeypatch, name):
    inputs, options = (
        (learned(2, 3, 40, 24), learned(2, 3, 50, 24), learned(2, 3, 50, 20)),
        ATTENTION[name],
    )

    def seeded(*args, **kwargs):
        torch.default_generator.manual_seed(0)
        return attend(*args, **kwargs)

    actual = both_passes(seeded, *inputs, **options)
    if name == "dropout":  # torch's math draws the same mask in this mode
        with sdpa_kernel(SDPBackend.MATH):
            expected = [each.double() for each in both_passes(seeded, *inputs, **options)]
    else:
        expected = exactly(attend, *inputs, **options)
    assert len(actual) == len(expected) and max(map(relative_error, actual, expected)) < 1e-5
    monkeypatch.setattr(attention, "_SCORES_ON_CPU", 2000)
    assert_same_bits(both_passes(seeded, *inputs, **options), actual)


def test_attention_needs_only_linear_memory(monkeypatch, gpu):
    monkeypatch.setattr(attention, "_SCORES_ON_GPU", 2**15)
    backend, tokens = getattr(torch, gpu), 1024
    x = learned(1, 1, tokens, 8).detach().to(gpu).requires_grad_()
    backend.reset_peak_memory_stats()
    before = backend.memory_allocated()
    attend(x, x, x, is_causal=True).sum().backward()
    assert backend.max_memory_allocated() - before < 4 * tokens**2


def test_attention_takes_groups_changes_in_place_and_torch_func():
    query, key = learned(2, 4, 9, 8), learned(2, 2, 7, 8)
    grouped = lambda q, k: attend(q, k, k, enable_gqa=True).mul_(2).view(-1)  # noqa: E731
    expected = exactly(lambda q, k: attend(q, k, k, enable_gqa=True).flatten() * 2, query, key)
    assert max(map(relative_error, both_passes(grouped, query, key), expected)) < 1e-5
    loss = partial(lambda q: attend(q, q, q).square().sum())
    torch.testing.assert_close(torch.func.grad(loss)(query), both_passes(loss, query)[1] * -2)
