"""Elementary functions and sums, against exact values."""

import math
from fractions import Fraction

import hypothesis
import hypothesis.strategies as st
import mpmath
import pytest
import torch
from support.portable import assert_same_bits, stock

from xpu_compile_enable.portable.numerics import roots
from xpu_compile_enable.portable.refusing import NoPortableForm
from xpu_compile_enable.primitives import totals

pytestmark = pytest.mark.usefixtures("portable")
EDGES = [0, 1, math.inf, math.nan, 1e-45, 1e-38, 3.4e38, 88.72, 88.73, 89.4, 103.9, 0.5, 2, 3, 1024]
EDGES += [1 - 2**-24, 1 + 2**-23]
IN_FLOAT64 = [
    "exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "sinh", "cosh", "atanh", "sin", "cos",
    "tan", "asin", "acos", "atan", "sqrt", "rsqrt", "sigmoid",
]  # fmt: skip


def spread_of_floats(count, seed=0):
    """The edges, floats of every size, and more of the sizes that models have."""
    with stock():
        generator = torch.Generator().manual_seed(seed)
        bits = torch.randint(-(2**31), 2**31, [count], generator=generator)
        normal = torch.randn(count, generator=generator)
        uniform, edges = torch.rand(count, generator=generator), torch.tensor(EDGES)
        usual = normal * 3, normal * 40, uniform * 2 - 1, 1 - uniform**8
        return torch.cat([edges, -edges, bits.int().view(torch.float32), *usual])


def last_places(actual, exact):
    """The largest error. Infinity, NaN and the sign of a zero have to be right."""
    with stock():
        rounded = exact.float()
        is_special = ~rounded.isfinite() | (exact == 0)
        assert_same_bits(actual[is_special], rounded[is_special])
        unit = (exact.abs().clamp(min=2.0**-126).log2().floor() - 23).exp2()
        return float(((actual - exact).abs() / unit)[~is_special].max())


@pytest.mark.parametrize("name", [*IN_FLOAT64, "tanh", "erf", "erfinv", "reciprocal"])
def test_a_function_is_within_two_last_places_and_the_same_on_a_gpu(name, gpu):
    function, x = getattr(torch, name), spread_of_floats(20_000)
    actual = function(x)
    with stock():
        exact, of_stock = function(x.double()), function(x)
    assert last_places(actual, exact) <= 2
    assert_same_bits(function(x.to(gpu)), actual)
    assert name in ("sqrt", "rsqrt", "reciprocal") or not actual.isclose(of_stock, 0, 0, True).all()


@pytest.mark.parametrize("name", ["pow", "atan2", "hypot"])
def test_so_is_a_function_of_two_arguments(name, gpu):
    function, x, y = getattr(torch, name), spread_of_floats(20_000), spread_of_floats(20_000, 1)
    edges = torch.cartesian_prod(*[x[: 2 * len(EDGES)]] * 2).T
    x, y = torch.cat([x, x, edges[0]]), torch.cat([y, y.roll(20_000), edges[1]])
    actual = function(x, y)
    with stock():
        exact = function(x.double(), y.double())
    assert last_places(actual, exact) <= 2
    assert_same_bits(function(x.to(gpu), y.to(gpu)), actual)


EXACT = {
    "exp2": lambda x: 2**x,
    "log2": lambda x: mpmath.log(x, 2),
    "rsqrt": lambda x: 1 / mpmath.sqrt(x),
    "sigmoid": lambda x: 1 / (1 + mpmath.exp(-x)),
    "pow": lambda x: 10000**x,
}


@pytest.mark.parametrize("name", [*IN_FLOAT64, "pow"])
def test_float64_is_within_two_last_places_too(name):
    x = spread_of_floats(120).double() * (1 + 1e-9)
    x = x[(x.abs() < 1e9) & (x != 0)]
    actual = 10000**x if name == "pow" else getattr(torch, name)(x)
    pairs = [pair for pair in zip(x.tolist(), actual.tolist()) if math.isfinite(pair[1])]
    with mpmath.workprec(120):
        function = EXACT.get(name) or getattr(mpmath, name)
        errors = [abs(function(mpmath.mpf(given)) - y) / math.ulp(y) for given, y in pairs]
    assert len(errors) > 200 and max(errors) <= 2


@pytest.mark.parametrize("call", [torch.erf, lambda x: (x * 1e13).sin()])
def test_what_float64_lacks_is_refused(call):
    with pytest.raises(NoPortableForm, match="in float64"):
        call(torch.ones(2, dtype=torch.float64))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("towards", [0, math.inf])
def test_a_root_that_is_a_last_place_off_is_corrected(monkeypatch, dtype, towards):
    x = spread_of_floats(5000).to(dtype)
    x = torch.cat([x, *(torch.tensor([4, 1, 0.25]).to(x).nextafter(x[[n]]) for n in (0, 2))])
    x = x[(x > 0) & x.isfinite()]
    nearest = roots.sqrt(x)

    def imprecise(values):
        """On one side of the true root, as a kernel with an error below one last place gives."""
        near = roots.sqrt(values)
        sides = [Fraction(r) ** 2 - Fraction(v) for r, v in zip(near.tolist(), values.tolist())]
        moves = torch.tensor([side < 0 if towards else side > 0 for side in sides])
        return near.nextafter(torch.tensor(towards).to(near)).where(moves, near)

    monkeypatch.setattr(torch.Tensor, "sqrt", imprecise)
    assert not torch.equal(x.sqrt(), nearest)
    assert_same_bits(roots.corrected_root(x), nearest)


@hypothesis.given(
    st.lists(st.floats(-(2.0**100), 2.0**100, width=32), min_size=1, max_size=40),
    st.sampled_from([torch.float32, torch.float64]),
    st.randoms(use_true_random=False),
)
def test_a_sum_is_near_the_exact_one_in_any_order_and_by_any_operator(terms, dtype, random):
    x = torch.tensor(terms, dtype=dtype)
    shuffled = torch.tensor(random.sample(terms, len(terms)), dtype=dtype)
    padded = torch.cat([shuffled, x.new_zeros(9)])
    scattered = x.new_zeros(2).index_add(0, torch.ones(len(x), dtype=torch.int64), shuffled)[1]
    assert_same_bits([shuffled.sum(), padded.sum(), scattered], [x.sum()] * 3)
    exact, limits = math.fsum(terms), torch.finfo(dtype)
    lost = max(map(abs, terms)) * (2**-37 if dtype == torch.float32 else 2**-75) + limits.tiny
    assert abs(float(x.sum()) - exact) <= abs(exact) * limits.eps + len(terms) * lost


def test_infinities_and_nan_stay_in_their_own_sums():
    inf, nan = math.inf, math.nan
    x = torch.tensor([[1, inf, 2], [-inf, 1, 2], [inf, -inf, 2], [nan, 1, 2], [1e-9, 1e-9, 0]])
    expected = torch.tensor([inf, -inf, nan, nan, 2e-9])
    assert_same_bits(x.sum(1), expected)
    slots = torch.arange(5).repeat_interleave(3)
    assert_same_bits(torch.zeros(5).index_add(0, slots, x.flatten()), expected)


def test_a_sum_of_very_many_terms_gives_up_bits_and_does_not_overflow():
    count, term = 4 * totals.rules.ROOM, torch.tensor(2 - 2.0**-23)
    assert float(term.expand(count).sum()) == float(term) * count


def test_so_does_a_crowded_slot_and_it_alone(monkeypatch):
    monkeypatch.setattr(totals.plain, "BITS", 60)
    monkeypatch.setattr(totals.plain, "ROOM", 4)
    terms, slots = torch.tensor([1.5] * 64 + [1, -1, 2**-58]), torch.tensor([0] * 64 + [1] * 3)
    assert torch.zeros(2).index_add(0, slots, terms).tolist() == [96, 2**-58]


def test_a_sum_whose_last_tile_would_pass_int32_gets_no_kernel():
    lengths = 2**31 - 2**17, 2**31 - 1
    grids = [totals.Grid.of(torch.empty(length, device="meta"), [0]) for length in lengths]
    assert [grid is None for grid in grids] == [False, True]
