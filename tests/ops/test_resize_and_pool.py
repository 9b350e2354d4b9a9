import functools

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from support.boxes import layouts, relaid
from support.comparing import assert_close, leaf, noise

MODES = {
    "linear": (1, {"mode": "linear"}),
    "bilinear": (2, {"mode": "bilinear"}),
    "trilinear": (3, {"mode": "trilinear"}),
    "bicubic": (2, {"mode": "bicubic"}),
    "antialiased bilinear": (2, {"mode": "bilinear", "antialias": True}),
    "antialiased bicubic": (2, {"mode": "bicubic", "antialias": True}),
}
POOLS = {
    "average 1-D": (1, F.adaptive_avg_pool1d),
    "average 2-D": (2, F.adaptive_avg_pool2d),
    "max 1-D": (1, F.adaptive_max_pool1d),
    "max 2-D": (2, F.adaptive_max_pool2d),
}
RESIZERS = {
    **{
        name: (rank, functools.partial(F.interpolate, **mode))
        for name, (rank, mode) in MODES.items()
    },
    **POOLS,
}
every_mode = pytest.mark.parametrize(("rank", "mode"), MODES.values(), ids=MODES)
every_resizer = pytest.mark.parametrize(("rank", "resize"), RESIZERS.values(), ids=RESIZERS)


def sides(rank, least=1):
    return st.tuples(*[st.integers(least, 7 if rank == 3 else 13)] * rank)


@every_mode
@given(data=st.data(), align=st.booleans(), layout=layouts)
def test_resizing_to_a_size_matches_the_stock_kernel(ours, rank, mode, data, align, layout):
    maps, size = relaid(noise(2, 2, *data.draw(sides(rank))), layout), data.draw(sides(rank))
    resize = functools.partial(F.interpolate, size=size, align_corners=align, **mode)
    ours.assert_matches_stock(resize, leaf(maps), forward=False)


@every_mode
@given(data=st.data(), align=st.booleans())
def test_resizing_by_a_factor_matches_the_stock_kernel(plain, rank, mode, data, align):
    # 1.05 leaves a side as it is. There, GPU kernels and the CPU's differ, and we follow each.
    factors = [0.35, 0.5, 1.0, 1.7, 2.0, 3.3] + [1.05] * (plain.device == "cpu")
    factor = data.draw(st.tuples(*[st.sampled_from(factors)] * rank))
    resize = functools.partial(F.interpolate, scale_factor=factor, align_corners=align, **mode)
    plain.assert_matches_stock(resize, leaf(noise(1, 2, *data.draw(sides(rank, 3)))), forward=False)


@pytest.mark.parametrize(("rank", "pool"), POOLS.values(), ids=POOLS)
@given(data=st.data(), layout=layouts, batched=st.booleans())
def test_adaptive_pooling_matches_the_stock_kernel(ours, rank, pool, data, layout, batched):
    maps = relaid(noise(2, 3, *data.draw(sides(rank))), layout)
    size = data.draw(sides(rank, 2))  # torch makes a mean of the average to one pixel
    ours.assert_matches_stock(
        lambda x: pool(x if batched else x[0], size), leaf(maps), forward=False
    )


@every_resizer
def test_first_and_second_derivatives(ours, rank, resize):
    maps, size = leaf(noise(1, 2, *[5, 4, 3][:rank])), [3, 7, 2][:rank]
    for check in (torch.autograd.gradcheck, torch.autograd.gradgradcheck):
        ours.gradcheck(lambda x: resize(x, size), maps, check=check)


@every_resizer
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_lower_precisions_only_round_the_result(ours, rank, resize, dtype):
    maps, size = leaf(noise(1, 2, *[3, 2, 2][:rank], dtype=dtype)), [300, 5, 2][:rank]

    def forward_in_any_type(x):
        try:
            return resize(x, size)
        except (RuntimeError, NotImplementedError) as error:
            if "not implemented for" not in str(error):
                raise
            pytest.skip(f"the stock forward lacks {dtype}")

    ours.assert_matches_stock(forward_in_any_type, maps, forward=False)


@pytest.mark.parametrize("name", ["bilinear", "bicubic", "average 2-D", "max 2-D"])
def test_the_gradient_has_the_stock_layout(ours, name):
    maps = leaf(relaid(noise(2, 3, 5, 4), "channels_last").to(ours.device))
    incoming = relaid(noise(2, 3, 3, 7), "channels_last").to(ours.device)
    with ours.running():
        (grad,) = torch.autograd.grad(RESIZERS[name][1](maps, (3, 7)), maps, incoming)
    assert grad.is_contiguous(memory_format=torch.channels_last)


@every_resizer
def test_an_empty_batch(plain, rank, resize):
    if plain.device == "cuda" and getattr(resize, "keywords", {}).get("antialias"):
        pytest.skip("the stock forward fails to launch")
    plain.assert_matches_stock(lambda x: resize(x, [3] * rank), leaf(noise(0, 2, *[4] * rank)))


def test_an_infinite_gradient_stays_where_it_belongs(ours):
    maps = leaf(noise(1, 1, 8, 8).to(ours.device))
    incoming = torch.ones(1, 1, 16, 16).to(maps)
    incoming[0, 0, 0, 0] = torch.inf
    with ours.running():
        F.interpolate(maps, scale_factor=2, mode="bilinear").backward(incoming)
    assert maps.grad.isfinite().logical_not().nonzero().tolist() == [[0, 0, 0, 0]]


def test_per_sample_gradients_with_torch_func(ours):
    def loss(image):
        return F.interpolate(image[None], (7, 5), mode="bicubic").square().sum()

    per_sample, images = torch.func.vmap(torch.func.grad(loss)), noise(3, 2, 4, 4)
    with ours.running():
        actual = per_sample(images.to(ours.device))
    assert_close(actual, per_sample(images))
