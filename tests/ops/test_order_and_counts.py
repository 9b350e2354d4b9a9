"""median, kthvalue, topk, histograms and cumsum."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support.comparing import assert_close, cases, leaf, noise, serves

NAN, INF = float("nan"), float("inf")
awkward = st.sampled_from([NAN, INF, -INF, 0.0, -0.0, 1.0, 1.0, -2.0, 3.0])
dtypes = st.sampled_from([torch.float32, torch.float32, torch.bfloat16, torch.float64, torch.int32])


@st.composite
def lines(draw):
    """A tensor full of ties, and one of its dimensions."""
    length = draw(st.sampled_from([1, 2, 5, 12, 40]))
    values = torch.tensor(draw(st.lists(awkward, min_size=length, max_size=length)))
    values, dtype = torch.stack([values, -values.flip(0), values.nan_to_num(2)]), draw(dtypes)
    values = values if dtype.is_floating_point else values.nan_to_num(0, 9, -9)
    return (values.to(dtype), -1) if draw(st.booleans()) else (values.to(dtype).T, 0)


def assert_same(actual, expected):
    torch.testing.assert_close(
        [t.cpu() for t in actual], list(expected), rtol=0, atol=0, equal_nan=True
    )


@pytest.mark.parametrize(
    "name", cases({name: (f"{name}.dim", name) for name in ("median", "nanmedian")})
)
@given(case=lines(), keepdim=st.booleans())
def test_medians_have_the_cpus_value_and_index(ours, name, case, keepdim):
    values, dim = case
    with ours.running():
        value, index = getattr(values.to(ours.device), name)(dim, keepdim)
    expected = getattr(values, name)(dim, keepdim)
    only_nan = expected.values.isnan() & (name == "nanmedian")  # the CPU then names any
    assert_same((value, index.cpu().where(~only_nan, expected.indices)), expected)


@serves("median.dim")
@pytest.mark.parametrize("length", [4, 700, 2500])
def test_the_median_of_equal_values_is_the_one_that_a_stable_sort_puts_there(ours_on_a_gpu, length):
    values = torch.tensor([3.0, 1, 3, 3]).repeat(length // 4)
    with ours_on_a_gpu.running():
        assert_same(values.to(ours_on_a_gpu.device).median(0), (values.max(), values.median(0)[1]))
    assert values[:4].median(0).indices == 0


@serves("kthvalue")
@given(case=lines(), data=st.data())
def test_kthvalue_gives_the_index_of_a_stable_sort(ours, case, data):
    if ours.device == "cuda" and torch.__version__ >= "2.11":
        pytest.skip("the stock kernel serves")
    values, dim = case
    k = data.draw(st.integers(1, values.shape[dim]))
    with ours.running():
        actual = values.to(ours.device).kthvalue(k, dim)
    assert_same(actual, [part.select(dim, k - 1) for part in values.sort(dim=dim, stable=True)])


@serves("median.dim")
@pytest.mark.parametrize(("shape", "dim"), [((), 0), ((0, 3), 1)])
def test_scalars_and_empty_tensors(gpu, shape, dim):
    with gpu.running():
        actual = torch.ones(shape, device=gpu.device).median(dim)
    assert_same(actual, torch.ones(shape).median(dim))


@serves("median.dim")
def test_a_bad_dimension_on_a_gpu_is_the_stock_error(gpu):
    with pytest.raises(IndexError, match="Dimension out of range"), gpu.running():
        torch.ones(2, 3, device=gpu.device).median(2)


@pytest.mark.parametrize("largest", [True, False])
def test_topk(plain, largest):
    values = noise(3, 4096)
    values[0, 7] = NAN
    with plain._replace(device="cpu").serving("topk").running():
        actual = values.topk(9, largest=largest)
    assert_same(actual, values.topk(9, largest=largest))


@serves("histc")
@given(
    values=st.lists(st.integers(-9, 30).map(lambda n: n / 4), max_size=30),
    bins=st.integers(1, 7),
    edges=st.sampled_from([(0, 0), (0, 4), (-1.5, 2.25), (3, 3)]),
    dtype=st.sampled_from([torch.float32, torch.float64]),
)
def test_histc_matches_the_stock_kernel(plain, values, bins, edges, dtype):
    values = torch.tensor(values + [NAN] * (edges[0] != edges[1]), dtype=dtype)
    with plain.running():
        actual = values.to(plain.device).histc(bins, *edges)
    assert_same([actual], [values.histc(bins, *edges)])


@serves("histc")
@pytest.mark.parametrize("dtype", [torch.float32, torch.int64])
def test_histc_counts_the_upper_edge(gpu, dtype):
    with gpu.running():
        counts = torch.tensor([0, 1, 1, 4, 5], dtype=dtype, device=gpu.device).histc(2, 0, 4)
    assert (counts.tolist(), counts.dtype) == ([3, 1], dtype)


@serves("bincount")
@given(
    bins=st.lists(st.integers(0, 9), max_size=30),
    minlength=st.sampled_from([0, 12]),
    dtype=st.sampled_from([torch.float32, torch.float64, torch.int64]),
)
def test_weighted_bincount_matches_the_stock_kernel(ours_on_a_gpu, bins, minlength, dtype):
    bins, weights = torch.tensor(bins, dtype=torch.int32), (noise(len(bins)) * 9).to(dtype)
    with ours_on_a_gpu.running():
        actual = bins.to(ours_on_a_gpu.device).bincount(weights.to(ours_on_a_gpu.device), minlength)
    expected = bins.bincount(weights, minlength)
    assert actual.dtype == expected.dtype
    assert_close(actual, expected)


@given(
    length=st.integers(1, 70),
    dim=st.sampled_from([0, -1]),
    narrow=st.sampled_from([torch.float16, torch.int32]),
)
def test_cumsum_matches_the_stock_kernel(plain, length, dim, narrow):
    ours = plain._replace(device="cpu").serving("cumsum")  # CUDA needs it only before torch 2.6
    ours.assert_matches_stock(lambda x: x.cumsum(dim), leaf(noise(length, 3).T))
    values = (noise(length) * 9).to(narrow)
    with ours.running():
        actual = values.cumsum(0, dtype=torch.float32)
    assert_close(actual, values.double().cumsum(0))


def test_cumsum_of_integers_keeps_its_keyword(plain):
    with plain._replace(device="cpu").serving("cumsum").running():
        assert torch.ones(2).cumsum(0).tolist() == [1, 2]
        assert torch.ones(2).cumsum(0, dtype=torch.int16).dtype == torch.int16


def test_cumsum_sums_in_the_type_of_its_out_tensor(plain):
    values, out = torch.tensor([2.0**30, 1]), torch.empty(2, dtype=torch.float64)
    with plain._replace(device="cpu").serving("cumsum").running():
        assert torch.cumsum(values, 0, out=out).tolist() == [2**30, 2**30 + 1]


@serves("histc")
@pytest.mark.parametrize("values", [[1e8] * 3, [-1e38, 0, 1]])
def test_histc_where_float32_has_no_room_for_the_range(gpu, values):
    values = torch.tensor(values)
    if torch.__version__ < "2.14":
        pytest.skip("earlier CPU kernels mishandle these themselves")
    with gpu.running():
        assert_same([values.to(gpu.device).histc(4)], [values.histc(4)])
