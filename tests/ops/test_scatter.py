"""scatter and its kin, put_, and EmbeddingBag's maximum."""

import math

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from support.comparing import assert_close, cases, determinism, leaf, noise, recording, serves

import xpu_compile_enable as xce
from xpu_compile_enable.primitives.scatter.rules import Method, method_of_adding

NAN, INF = float("nan"), float("inf")


def indices(end, *shape, seed=0):
    return torch.randint(end, shape, generator=torch.Generator().manual_seed(seed))


@pytest.fixture
def fast(ours_on_a_gpu):
    """The patch `scatter`, which is for speed alone."""
    if ours_on_a_gpu.route != "triton" or torch.__version__ < "2.9":
        pytest.skip("torch's own fallback serves")
    return ours_on_a_gpu


@st.composite
def scatters(draw, smaller=True):
    """The input, the dimension, the index and the source."""
    shape = draw(st.lists(st.integers(1, 4), min_size=1, max_size=3))
    dim, seed = draw(st.integers(-len(shape), len(shape) - 1)), draw(st.integers(0, 9))
    index_shape = [draw(st.integers(1, n)) if smaller else n for n in shape]
    index_shape[dim] = draw(st.sampled_from([1, 2, 9]))
    source = noise(*[n + draw(st.integers(0, 1)) * smaller for n in index_shape], seed=seed)
    return noise(*shape, seed=10), dim, indices(shape[dim], *index_shape, seed=seed), source


@serves("scatter_reduce.two")
@given(scatters(), st.booleans())
def test_scatter_reduce_prod_matches_the_stock_kernel(plain, case, include_self):
    input, dim, index, source = case
    plain.assert_matches_stock(
        lambda x, i, s: x.scatter_reduce(dim, i, s, "prod", include_self=include_self),
        input,
        index,
        source,
    )


@serves("scatter.reduce")
@pytest.mark.filterwarnings("ignore:The reduce argument")
@given(scatters())
def test_scatter_multiply_matches_the_stock_kernel(plain, case):
    input, dim, index, source = case
    plain.assert_matches_stock(
        lambda x, i, s: x.clone().scatter_(dim, i, s, reduce="multiply"), input, index, source
    )


@serves("index_reduce")
@pytest.mark.parametrize("reduce", ["prod", "mean", "amax", "amin"])
@given(case=scatters(smaller=False), include_self=st.booleans())
def test_index_reduce_matches_the_stock_kernel(ours, reduce, case, include_self):
    input, dim, index, source = case
    index = index.movedim(dim, 0).reshape(index.shape[dim], -1)[:, 0]

    def reduced(x, i, s):
        return x.index_reduce(dim, i, s, reduce, include_self=include_self)

    ours.assert_matches_stock(reduced, leaf(input), index, leaf(source))
    whole = [(t * 3).long() for t in (input, source)]
    with ours.running():
        actual = reduced(*(t.to(ours.device) for t in (whole[0], index.int(), whole[1])))
    assert torch.equal(actual.cpu(), reduced(whole[0], index, whole[1]))


@serves("put_")
@given(
    st.lists(st.integers(-6, 5), max_size=20),
    st.booleans(),
    st.sampled_from([torch.float32, torch.int16]),
)
def test_put_matches_one_cpu_thread(ours, places, accumulate, dtype):
    arguments = (
        (noise(3, 2) * 9).to(dtype).T,
        torch.tensor(places).long(),
        (noise(len(places)) * 9).to(dtype),
    )
    with ours.running():
        actual = torch.put(*(a.to(ours.device) for a in arguments), accumulate)
    assert_close(actual, torch.put(*arguments, accumulate))


@serves("_embedding_bag_dense_backward")
@given(
    st.lists(st.lists(st.integers(0, 5), max_size=4), min_size=1, max_size=5),
    st.sampled_from([None, 0]),
    st.booleans(),
)
def test_embedding_bag_max_matches_the_stock_kernel(ours, bags, padding, last_offset):
    rows = torch.tensor(sum(bags, [2]))
    offsets = torch.tensor([0, 1, *map(len, bags)]).cumsum(0)[: None if last_offset else -1]

    def pooled(table, rows, offsets):
        options = {"padding_idx": padding, "include_last_offset": last_offset}
        return F.embedding_bag(rows, table, offsets, mode="max", **options)

    ours.assert_matches_stock(pooled, leaf(noise(6, 3).float()), rows, offsets)


@pytest.mark.parametrize(
    "name", cases({"add": ("scatter_add", "scatter_add"), "assign": ("scatter.src", "scatter")})
)
@given(case=scatters(smaller=False), in_place=st.booleans())
def test_the_fast_scatters_match_one_cpu_thread(fast, name, case, in_place):
    input, dim, index, source = case

    def scattered(x, i, s):
        return getattr(x.clone(), name + "_" * in_place)(dim, i, s)

    fast.assert_matches_stock(scattered, input.float(), index, source.float())


@serves("index_add")
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize(
    ("terms", "width"),
    [(400, 3), (600, 35), (150, 35)],
    ids=["fixed point", "sorted", "short lists"],
)
def test_index_add_sums_in_float32(fast, dtype, terms, width):
    index = indices(3, terms).sort().values
    source, start = noise(terms, width, dtype=dtype).abs(), noise(4, width, dtype=dtype)
    fast.assert_matches_stock(
        lambda x, i, s: x.index_add(0, i, s, alpha=-2), start, index.int(), source
    )


def summed(ours, index, terms, slots):
    with ours.serving("put_").running():
        start = torch.zeros(slots, device=ours.device)
        return start.put_(index.to(ours.device), terms.to(ours.device), accumulate=True).cpu()


def test_each_destination_keeps_its_own_digits(ours):
    """However far apart the destinations are, each is within one rounding of its terms' sizes."""
    scales = 10.0 ** torch.tensor([-42, -37, -20, -3, 0, 11, 30, 35], dtype=torch.float64)
    index = indices(len(scales), 300)
    terms = (noise(300) * noise(300, seed=1).exp() * scales[index]).float()
    exact, size = (scales.mul(0).index_add(0, index, t.double()) for t in (terms, terms.abs()))
    error = (summed(ours, index, terms, len(scales)) - exact).abs()
    roundings = 1 if ours.route == "triton" else 4
    assert (error <= roundings * (size * 2**-24 + 2**-149)).all()


def test_inf_and_nan_land_only_where_they_belong(ours):
    by_slot = [
        [INF, 1],
        [-INF, -INF, 3e38],
        [INF, -INF],
        [NAN, 2],
        [3e38, 3e38],
        [1, -1],
        [0.5],
        [],
    ]
    index = torch.tensor([slot for slot, terms in enumerate(by_slot) for _ in terms])
    actual = summed(ours, index, torch.tensor(sum(by_slot, [])), len(by_slot))
    torch.testing.assert_close(
        actual, torch.tensor([INF, -INF, NAN, NAN, INF, 0, 0.5, 0]), equal_nan=True
    )


@pytest.mark.parametrize(
    "name", cases({"add": ("scatter_add", "scatter_add"), "assign": ("scatter.src", "scatter")})
)
@pytest.mark.parametrize("most", [2, 5, 12, 40])
def test_bounded_scratch_changes_no_bit(fast, monkeypatch, name, most):
    case = noise(3, 5, 3).float(), indices(5, 3, 9, 3), noise(3, 9, 3).float()

    def scattered():
        return fast.both_passes(lambda x, i, s: getattr(x, name)(1, i, s), *case)[0]

    expected = scattered()
    for limit in (
        "triton_fixed_point._AT_ONCE",
        "triton_fixed_point.MAX_WINDOW",
        "triton._WINNERS_AT_ONCE",
    ):
        monkeypatch.setattr(f"xpu_compile_enable.primitives.scatter.{limit}", most)
    assert torch.equal(scattered(), expected)


BAD_INDEX = {
    "put_": ("put_", lambda x, i: x.put(i * 99, x[0, :2] + 1)),
    "max_unpool": ("max_unpool2d", lambda x, i: F.max_unpool1d(x[:1, :2], i[None] * 99, 2)),
    "index_reduce": ("index_reduce", lambda x, i: x.index_reduce(0, i, x[:2], "mean")),
    "prod": ("scatter_reduce.two", lambda x, i: x[:, 0].scatter_reduce(0, i, x[:2, 0], "prod")),
    "scatter": ("", lambda x, i: x[:, 0].scatter(0, i, x[:2, 0])),
    "scatter_add": ("", lambda x, i: x[:, 0].scatter_add(0, i, x[:2, 0])),
    "one term": ("", lambda x, i: x[:, 0].scatter_add(0, i[1:], x[:1, 0])),
    "sorted": ("", lambda x, i: x.index_add(0, i.repeat(300), x[:2].repeat(300, 1))),
    "index_add": ("", lambda x, i: x.index_add(0, i, x[:2])),
}


@pytest.mark.parametrize("bad", [-1, 3])
@pytest.mark.parametrize("function", cases(BAD_INDEX))
def test_an_index_out_of_range_is_an_error(xpu, ours_on_a_gpu, function, bad):
    """Only on the simulated XPU: on a GPU, the assertion would end the process's use of it."""
    if not ours_on_a_gpu.operators and (
        ours_on_a_gpu.route != "triton" or torch.__version__ < "2.9"
    ):
        pytest.skip("torch's own fallback serves")
    with (
        pytest.raises(
            RuntimeError, match="^(scatter|put_..): an index is out of|^Found an invalid"
        ),
        ours_on_a_gpu.serving("any").running(),
    ):
        function(torch.ones(3, 16, device=xpu), torch.tensor([0, bad], device=xpu))


def test_without_triton_and_on_the_cpu_torchs_fallbacks_stay(xpu):
    xce.enable(devices="xpu,cpu", route="torch")
    with determinism(), recording() as found:
        for device in (xpu, "cpu"):
            values = torch.ones(4, device=device)
            assert math.isclose(values.scatter_add(0, values.long(), values).sum(), 8)
    assert not found


@serves("index_reduce")
@pytest.mark.parametrize("reduce", ["mean", "prod"])
@pytest.mark.parametrize("most", [5, 20, 60])
def test_the_plain_route_works_in_pieces(plain, monkeypatch, reduce, most):
    monkeypatch.setattr("xpu_compile_enable.primitives.scatter.plain._TERMS_AT_ONCE", most)
    case = noise(3, 4, 3), indices(4, 9), noise(3, 9, 3)
    plain.assert_matches_stock(lambda x, i, s: x.index_reduce(1, i, s, reduce), *case)


def test_a_row_too_wide_for_one_launch_sums_in_fixed_point():
    def way(width):
        result = torch.empty(1, 2, width, device="meta")
        return method_of_adding(result, torch.zeros(1, 2, 1, dtype=torch.int64).expand(1, 2, width))

    assert (way(2**20), way(2**24)) == (Method.SHORT_LISTS, Method.FIXED_POINT)
