import functools

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from support.boxes import layouts, relaid
from support.comparing import cases, determinism, leaf, noise, serves

import xpu_compile_enable as xce

MAX, MEAN = "max_pool3d_with_indices_backward", "avg_pool3d_backward"
PADS = {
    f"{mode} {rank}-D": (f"{name}_pad{rank}d_backward", mode, rank)
    for mode, name in [("reflect", "reflection"), ("replicate", "replication")]
    for rank in (1, 2, 3)
}


def triples(least, most):
    return st.tuples(*[st.integers(least, most)] * 3)


@st.composite
def windows(draw, dilated):
    size, dilation = draw(triples(1, 3)), draw(triples(1, 2 if dilated else 1))
    options = {
        "kernel_size": size,
        "stride": draw(triples(1, 3)),
        "padding": [
            draw(st.integers(0, cells // 2)) * (gap == 1) for cells, gap in zip(size, dilation)
        ],
        "ceil_mode": draw(st.booleans()),
    }
    sides = [(cells - 1) * gap + 1 + draw(st.integers(0, 4)) for cells, gap in zip(size, dilation)]
    # Whole numbers, so that windows have several maxima, and share them.
    maps = relaid((2 * noise(2, 2, *sides)).round(), draw(layouts))
    maps = maps if draw(st.booleans()) else maps[0].contiguous()
    return leaf(maps), options | ({"dilation": dilation} if dilated else {})


@serves(MAX)
@given(windows(dilated=True), st.booleans())
def test_max_pool3d_matches_the_stock_kernel(ours, case, with_indices):
    maps, options = case

    def pool(x):
        return (
            F.max_pool3d(x, **options, return_indices=True)[0]
            if with_indices
            else F.max_pool3d(x, **options)
        )

    ours.assert_matches_stock(pool, maps)


@serves(MEAN)
@given(windows(dilated=False), st.booleans(), st.sampled_from([None, None, 5, -2]))
def test_avg_pool3d_matches_the_stock_kernel(ours, case, counts_padding, divisor):
    maps, options = case
    options |= {"count_include_pad": counts_padding, "divisor_override": divisor}
    ours.assert_matches_stock(functools.partial(F.avg_pool3d, **options), maps, forward=False)


@pytest.mark.parametrize(("mode", "rank"), cases(PADS))
@given(data=st.data(), layout=layouts, batched=st.booleans())
def test_padding_matches_the_stock_kernel(ours, mode, rank, data, layout, batched):
    if (ours.device, mode, rank) == ("xpu", "reflect", 2) and torch.__version__ >= "2.12":
        pytest.skip("Intel's own kernel serves")
    sides = data.draw(st.tuples(*[st.integers(1, 6)] * rank))
    pads = []
    for side in sides[::-1]:
        pad = st.integers(1 - side, side - 1 if mode == "reflect" else 9)
        before, after = data.draw(
            st.tuples(pad, pad).filter(lambda p, n=side: n + min(p[0], 0) + min(p[1], 0) > 0)
        )
        pads += [before, after]
    maps = relaid(noise(2, 3, *sides), layout)
    ours.assert_matches_stock(lambda x: F.pad(x if batched else x[0], pads, mode), leaf(maps))


@serves("reflection_pad1d_backward")
def test_padding_complex_numbers(plain):
    def pad(x):
        return torch.view_as_real(F.pad(torch.view_as_complex(x), (2, 1), "reflect"))

    plain.assert_matches_stock(pad, leaf(noise(2, 5, 2)))


def test_what_only_torchs_decomposition_of_replicate_takes_is_still_taken(xpu):
    if torch.__version__ < "2.5":
        pytest.skip("it takes XPU from torch 2.5")
    mask = torch.tensor([[True, False]], device=xpu)
    with determinism(), xce.enabled():
        assert F.pad(mask, (1, 1), "replicate").tolist() == [[True, True, False, False]]


@pytest.mark.parametrize(
    "rank", cases({f"{r}-D": (f"fractional_max_pool{r}d_backward", r) for r in (2, 3)})
)
@given(data=st.data(), batched=st.booleans())
def test_fractional_max_pooling_matches_the_stock_kernel(ours, rank, data, batched):
    sides = data.draw(st.tuples(*[st.integers(5, 8)] * rank))
    size, outputs = data.draw(st.integers(1, 3)), data.draw(st.integers(1, 2))
    pool = getattr(F, f"fractional_max_pool{rank}d")
    maps, chance = noise(1, 2, *sides), noise(1, 2, rank).sigmoid()
    ours.assert_matches_stock(
        lambda x, c: pool(x if batched else x[0], size, outputs, _random_samples=c),
        leaf(maps),
        chance,
    )


@pytest.mark.parametrize(
    "rank", cases({f"{r}-D": (f"max_unpool{max(r, 2)}d", r) for r in (1, 2, 3)})
)
@given(data=st.data(), layout=layouts, seed=st.integers(0, 9))
def test_unpooling_keeps_the_last_value_for_a_pixel(ours, rank, data, layout, seed):
    sides = data.draw(st.tuples(*[st.integers(1, 4)] * rank))
    values, pixels = relaid(noise(2, 2, *sides), layout), 2**rank * torch.Size(sides).numel()
    indices = (noise(2, 2, *sides, seed=seed).abs() * 2).long() % pixels
    unpool = getattr(F, f"max_unpool{rank}d")
    ours.assert_matches_stock(lambda x, i: unpool(x, i, 2), leaf(values), indices)


REPORTED = {
    "max_pool3d": (
        MAX,
        lambda x: F.max_pool3d(x[None, None, None], (1, 1, 3), 1),
        [1, 5, 5, 2],
        [5, 5],
        [0, 2, 0, 0],
    ),
    "avg_pool3d": (
        MEAN,
        lambda x: F.avg_pool3d(x[None, None, None], (1, 1, 2), 1),
        [2, 4, 6],
        [3, 5],
        [0.5, 1, 0.5],
    ),
    "adaptive_max_pool3d": (
        "adaptive_max_pool3d_backward",
        lambda x: F.adaptive_max_pool3d(x[None, None, None], (1, 1, 3)),
        [1, 2],
        [1, 2, 2],
        [1, 2],
    ),
    "reflect": (
        "reflection_pad1d_backward",
        lambda x: F.pad(x[None], (2, 1), "reflect"),
        [1, 2, 3],
        [3, 2, 1, 2, 3, 2],
        [1, 3, 2],
    ),
    "max_unpool1d": (
        "max_unpool2d",
        lambda x: F.max_unpool1d(x[None], torch.ones_like(x).long()[None], 2),
        [7, 9],
        [0, 9, 0, 0],
        [1, 1],
    ),
}


@pytest.mark.parametrize(("function", "input", "output", "gradient"), cases(REPORTED))
def test_the_inputs_of_public_reports(ours_on_a_gpu, function, input, output, gradient):
    values = torch.tensor(
        input, dtype=torch.float32, device=ours_on_a_gpu.device, requires_grad=True
    )
    with ours_on_a_gpu.running():
        result = function(values)
        result.sum().backward()
    assert (result.flatten().tolist(), values.grad.tolist()) == (output, gradient)
