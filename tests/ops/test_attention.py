"""The values of attention on both routes, against torch's math in float64."""

import math
from functools import partial

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support.attention import FUSED, Operators, assert_right, attend, attention, by_math, inputs
from support.comparing import both_passes, determinism, leaf, noise
from torch.utils.checkpoint import checkpoint

import xpu_compile_enable as xce
from xpu_compile_enable.primitives import attention as primitive
from xpu_compile_enable.primitives.attention import plain as plain_form

pytestmark = attention
HAS_GROUPS = torch.__version__ >= "2.5"
half, brain = torch.float16, torch.bfloat16


def bias(*shape, dtype=torch.float32):
    return leaf(noise(*shape, seed=7, dtype=dtype))


def flags(*shape):
    """A boolean mask that leaves each row its first key."""
    return (noise(*shape, seed=7) > -0.5).index_fill(-1, torch.tensor([0]), True)


def hiding_a_row(mask, value):
    return mask.detach().index_fill(-2, torch.tensor([1]), value).requires_grad_(mask.requires_grad)


# Each takes another way through the kernels. Their tiles have 16 to 128 rows.
CASES = {
    "several tiles": (inputs(1, 2, 150, 300), {}),
    "causal, more queries": (inputs(1, 1, 200, 90, dtype=half), dict(is_causal=True)),
    "causal, more keys": (inputs(1, 1, 70, 150, dtype=half), dict(is_causal=True, scale=0.4)),
    "odd widths": (inputs(width=5, value_width=19, dtype=half), {}),
    "groups": (inputs(2, 4, key_heads=2, dtype=brain), dict(enable_gqa=True)),
    "few keys, so the queries are split": (inputs(1, 1, 530, 7), {}),
    "padding": ([*inputs(dtype=brain), flags(2, 1, 1, 23)], {}),
    "a learned bias for each score": ([*inputs(keys=32), bias(2, 2, 19, 32)], {}),
    "a bias that images share": ([*inputs(3, queries=70, dtype=half), bias(2, 70, 23)], {}),
    "a bias for each key": ([*inputs(queries=70), bias(2, 1, 1, 23)], {}),
}


@pytest.mark.parametrize(("arguments", "options"), CASES.values(), ids=CASES)
def test_both_passes_are_right_and_repeat(ours, arguments, options):
    if "enable_gqa" in options and not HAS_GROUPS:
        pytest.skip("torch 2.4 has no grouped heads")
    function = partial(attend, **options)
    with Operators() as seen:
        results = ours.both_passes(function, *arguments)
    assert {FUSED, f"{FUSED}_backward"} <= seen.names
    assert all(map(torch.equal, results, ours.both_passes(function, *arguments)))
    assert_right(results, by_math(function, *arguments))


@pytest.mark.parametrize("width", [40, 128, 256])
@pytest.mark.parametrize("dtype", [torch.float32, brain])
def test_wide_heads(ours, width, dtype, launched):
    if launched is not None and ours.route == "triton" and (width, dtype) != (40, brain):
        pytest.skip("on XPU, the route torch serves these")
    arguments = [*inputs(1, 2, 40, 80, width, dtype=dtype), bias(40, 80, dtype=dtype)]
    assert_right(ours.both_passes(attend, *arguments), by_math(attend, *arguments))


@pytest.mark.parametrize(
    "mask", [hiding_a_row(flags(19, 23), False), hiding_a_row(bias(19, 23), -math.inf)]
)
def test_a_row_with_no_key_gives_zeros(ours, mask):
    output, grad_query, *others = ours.both_passes(attend, *inputs(), mask)
    assert not output[:, :, 1].any() and not grad_query[:, :, 1].any()
    assert all(grad.isfinite().all() for grad in others)
    if torch.__version__ >= "2.5":  # before that, math gives NaN
        assert_right([output, grad_query, *others], by_math(attend, *inputs(), mask))


@pytest.mark.parametrize(
    ("case", "hidden"), [("padding", False), ("a bias for each key", -math.inf)]
)
def test_an_image_that_is_all_padding_gives_zeros(ours, case, hidden):
    (*tensors, mask), _ = CASES[case]
    mask = mask.detach().index_fill(0, torch.tensor([1]), hidden).requires_grad_(mask.requires_grad)
    results, expected = ours.both_passes(attend, *tensors, mask), by_math(attend, *tensors, mask)
    assert not any(result[1].any() for result in results)
    assert_right([result[0] for result in results], [result[0] for result in expected])


def test_a_row_masked_with_the_lowest_float_takes_the_mean(ours):
    """That is how transformers masks. The row's log-sum-exp alone would round its sum away."""
    arguments = *inputs(), hiding_a_row(bias(19, 23), torch.finfo(torch.float32).min)
    assert_right(ours.both_passes(attend, *arguments), by_math(attend, *arguments))


def test_nan_reaches_only_its_own_row(ours):
    query, key, value = inputs()
    query = leaf(
        query.detach().index_put(tuple(torch.tensor([[1], [0], [3], [2]])), torch.tensor(math.nan))
    )
    output, grad_query, grad_key, _ = ours.both_passes(attend, query, key, value, bias(19, 23))[:4]
    for result in (output, grad_query):
        assert result.isnan().any(3).nonzero().tolist() == [[1, 0, 3]]
    assert grad_key.isnan().all(3).all(2).nonzero().tolist() == [[1, 0]]


def test_the_forward_has_the_same_bits_in_every_mode(ours):
    arguments = [tensor.to(ours.device) for tensor in inputs()]
    with ours.running():
        expected = attend(*arguments)
    assert expected.requires_grad
    for mode in (torch.no_grad, torch.inference_mode):
        with ours.running(), mode():
            assert torch.equal(attend(*arguments), expected)


def test_an_image_does_not_depend_on_its_batch(ours):
    if ours.route != "triton":
        pytest.skip("matrix products may split their work by the batch's size")
    batch = [tensor.detach().to(ours.device) for tensor in inputs(5, 2, 70, 90)]
    with ours.running():
        assert torch.equal(attend(*batch)[3:4], attend(*(tensor[3:4] for tensor in batch)))


def test_transposed_inputs_are_not_copied_and_give_their_layout(ours):
    """On XPU, a call that learns keeps copies, and the layout is that of stock's choice there."""
    is_xpu = ours.device == "xpu"
    packed = noise(2, 19, 3, 2, 16, dtype=torch.float32).to(ours.device).requires_grad_(not is_xpu)
    with ours.running(), Operators() as seen:
        output = attend(*packed.permute(2, 0, 3, 1, 4))
    (arguments,) = [args for name, args, _ in seen.calls if name == FUSED]
    assert {t.untyped_storage().data_ptr() for t in arguments[:3]} == {packed.data_ptr()}
    is_math_on_stock = is_xpu and not "2.7" <= torch.__version__ < "2.15"
    assert (output if is_math_on_stock else output.transpose(1, 2)).is_contiguous()


def dropping(query, key, value, **options):
    torch.manual_seed(0)
    return attend(query, key, value, dropout_p=0.3, **options)


def test_dropout_has_the_gradients_of_the_mask_that_it_drew(ours):
    """With the identity for values, the output is the weights, and so shows the mask."""
    query, key, value = inputs(queries=70, keys=16)
    with ours.running():
        identity = torch.eye(16).expand(2, 2, 16, 16)
        kept = dropping(*(t.detach().to(ours.device) for t in (query, key, identity))).cpu() != 0

    def with_that_mask(query, key, value):
        return ((query @ key.mT / 4).softmax(3) * kept / 0.7) @ value

    assert 0.67 < kept.float().mean() < 0.73
    results = ours.both_passes(dropping, query, key, value)
    assert_right(results, by_math(with_that_mask, query, key, value))


def test_dropout_treats_rows_columns_heads_and_calls_independently(plain):
    size = 256
    zeros, identity = torch.zeros(2, 2, size, 4), torch.eye(size).expand(2, 2, size, size)
    arguments = [tensor.to(plain.device) for tensor in (zeros, zeros, identity)]
    torch.manual_seed(0)
    with plain.running():
        kept = torch.cat([attend(*arguments, dropout_p=0.5) for _ in range(2)]).cpu() != 0
    signs = kept.flatten(0, 1).float() * 2 - 1

    def largest_correlation(lines):
        """In standard deviations, which independent lines keep under about 5.5."""
        return ((lines @ lines.mT).triu(1) / lines.shape[-1] ** 0.5).abs().max()

    assert all(largest_correlation(lines) < 6 for lines in (signs, signs.mT, signs.flatten(1)))
    corners = signs[:, 1:, 1:] * signs[:, :-1, 1:] * signs[:, 1:, :-1] * signs[:, :-1, :-1]
    assert all(abs(values.sum()) < 4 * values.numel() ** 0.5 for values in (signs, corners))


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing_draws_the_same_dropout_again(plain, reentrant):
    def gradients(function):
        leaves = [leaf(tensor.to(plain.device)) for tensor in inputs()]
        torch.manual_seed(0)
        with plain.running():
            function(*leaves).square().sum().backward()
        return [tensor.grad for tensor in leaves]

    direct = partial(attend, dropout_p=0.3)
    again = partial(checkpoint, direct, use_reentrant=reentrant)
    assert all(map(torch.equal, gradients(direct), gradients(again)))


def test_nothing_the_size_of_the_scores_is_kept(plain):
    saved = []
    arguments = [tensor.to(plain.device) for tensor in inputs(1, 1, 300, 300)]
    with plain.running(), torch.autograd.graph.saved_tensors_hooks(saved.append, lambda _: None):
        attend(*arguments, dropout_p=0.1)
    assert max(tensor.numel() for tensor in saved) == 300 * 16


@st.composite
def calls(draw):
    """Any leading dimensions, with any of them broadcast in any tensor."""
    leading = draw(st.lists(st.integers(1, 3), max_size=3))
    queries, keys, width, value_width = (draw(st.integers(1, 9)) for _ in range(4))

    def broadcast(shape):
        return [size if draw(st.booleans()) else 1 for size in shape][
            draw(st.integers(0, len(shape))) :
        ]

    def tensor(*shape, seed):
        order = draw(st.permutations(range(len(shape))))
        values = noise(*[shape[dim] for dim in order], seed=seed) if shape else noise(1)[0]
        return leaf(values.permute([order.index(dim) for dim in range(len(shape))]))

    arguments = [
        tensor(*leading, queries, width, seed=2),
        tensor(*broadcast(leading), keys, width, seed=3),
        tensor(*broadcast(leading), keys, value_width, seed=4),
    ]
    options = {"scale": draw(st.sampled_from([None, 0.7, 0.0, -1.5]))}
    kind = draw(st.sampled_from(["causal", "boolean", "additive", "none"]))
    if kind in ("boolean", "additive"):
        mask = tensor(*broadcast([*leading, queries, keys]), seed=5)
        hidden_rows_are_defined = torch.__version__ >= "2.5"
        arguments.append(
            mask if kind == "additive" else mask > (-0.5 if hidden_rows_are_defined else -9)
        )
    return arguments, {**options, "is_causal": kind == "causal"}


@pytest.mark.parametrize("scratch_bytes", [1, 4000, plain_form.SCRATCH_BYTES])
@given(call=calls())
def test_any_broadcast_in_blocks_of_any_size(plain, monkeypatch, scratch_bytes, call):
    monkeypatch.setattr(plain_form, "SCRATCH_BYTES", scratch_bytes)
    arguments, options = call
    function = partial(attend, **options)
    with Operators() as seen:
        results = plain.both_passes(function, *arguments)
    assert FUSED in seen.names
    for actual, expected in zip(results, by_math(function, *arguments)):
        torch.testing.assert_close(actual.cpu(), expected)


def test_blocks_change_neither_dropout_nor_groups(plain, monkeypatch):
    if not HAS_GROUPS:
        pytest.skip("torch 2.4 has no grouped heads")
    arguments = inputs(2, 4, 600, 9, 4, key_heads=2, dtype=torch.float64)
    function = partial(dropping, enable_gqa=True, is_causal=True)
    expected = plain.both_passes(function, *arguments)
    monkeypatch.setattr(plain_form, "SCRATCH_BYTES", 50_000)
    torch.testing.assert_close(plain.both_passes(function, *arguments), expected)


def test_a_mask_and_is_causal_both_apply(plain):
    mask = flags(19, 23)
    results = plain.both_passes(partial(attend, is_causal=True), *inputs(), mask)
    assert_right(results, by_math(attend, *inputs(), mask.tril()))


def test_heads_wider_than_the_kernels_take_are_served_too(ours):
    arguments = inputs(1, 1, 5, 7, 300)
    assert_right(ours.both_passes(attend, *arguments), by_math(attend, *arguments))


def test_the_routes_leave_the_same_statistics(ours):
    """So that one route's backward can follow the other's forward."""
    tensors = [t.detach() for t in (*inputs(), hiding_a_row(bias(1, 1, 19, 23), -math.inf))]
    options = primitive.Options(scale=0.25, causal=False, dropout=0.0, heads_inner=True)
    for mask in (tensors[3], tensors[3] > -1):
        expected = primitive.forward(*tensors[:3], mask, None, options, "torch")
        placed = [tensor.to(ours.device) for tensor in (*tensors[:3], mask)]
        actual = primitive.forward(*placed, None, options, ours.route)
        torch.testing.assert_close([part.cpu() for part in actual], list(expected))


def test_autocast_rounds_the_inputs_and_nothing_more(plain):
    def under_autocast(*tensors):
        with torch.autocast(plain.device, brain):
            return attend(*tensors)

    rounded = [leaf(tensor.to(brain)) for tensor in inputs()]
    expected = plain.both_passes(attend, *rounded)
    with torch.autocast(plain.device, brain):  # around the backward too
        assert all(map(torch.equal, plain.both_passes(under_autocast, *rounded), expected))


@pytest.mark.parametrize(
    "change",
    [
        lambda q, k, v: (q, k.half(), v),
        lambda q, k, v: (q, k[..., :5], v),
        lambda q, k, v: (q, k, v[:, :, :5]),
        lambda q, k, v: (q, k, v, torch.zeros(4, 4)),
        lambda q, k, v: (q, k, v, torch.zeros(19, 23, dtype=torch.int64)),
        lambda q, k, v: (q[0, 0, 0], k, v),
        lambda q, k, v: (q, torch.cat([k, k[:1]]), torch.cat([v, v[:1]])),
        lambda q, k, v: (q, k, v, None, 1.5),
    ],
)
def test_bad_inputs_raise_what_math_raises(change):
    arguments = change(*inputs())
    with (
        pytest.raises(RuntimeError) as stock,
        torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH),
    ):
        attend(*arguments)
    xce.enable(devices="cpu")
    with determinism(), pytest.raises(RuntimeError) as ours:
        attend(*arguments)
    assert str(ours.value) == str(stock.value)


@pytest.mark.parametrize("sizes", [dict(batch=0), dict(queries=0), dict(keys=0)])
def test_empty_inputs(plain, sizes):
    arguments = inputs(**sizes)
    expected = both_passes(
        lambda q, k, v: (q @ k.mT).softmax(3) @ v, arguments, torch.clone, torch.float32
    )
    torch.testing.assert_close(
        [part.cpu() for part in plain.both_passes(attend, *arguments)], expected
    )
