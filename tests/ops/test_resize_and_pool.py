import functools
import gc

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from support.boxes import layouts, relaid
from support.comparing import assert_close, cases, determinism, leaf, noise, serves

MODES = {
    "linear": ("upsample_linear1d_backward", 1, {"mode": "linear"}),
    "bilinear": ("upsample_bilinear2d_backward", 2, {"mode": "bilinear"}),
    "trilinear": ("upsample_trilinear3d_backward", 3, {"mode": "trilinear"}),
    "bicubic": ("upsample_bicubic2d_backward", 2, {"mode": "bicubic"}),
    "antialiased bilinear": (
        "_upsample_bilinear2d_aa_backward", 2, {"mode": "bilinear", "antialias": True}
    ),
    "antialiased bicubic": (
        "_upsample_bicubic2d_aa_backward", 2, {"mode": "bicubic", "antialias": True}
    ),
}  # fmt: skip
POOLS = {
    "average 1-D": ("_adaptive_avg_pool2d_backward", 1, F.adaptive_avg_pool1d),
    "average 2-D": ("_adaptive_avg_pool2d_backward", 2, F.adaptive_avg_pool2d),
    "average 3-D": ("_adaptive_avg_pool3d_backward", 3, F.adaptive_avg_pool3d),
    "max 1-D": ("adaptive_max_pool2d_backward", 1, F.adaptive_max_pool1d),
    "max 2-D": ("adaptive_max_pool2d_backward", 2, F.adaptive_max_pool2d),
    "max 3-D": ("adaptive_max_pool3d_backward", 3, F.adaptive_max_pool3d),
}
RESIZERS = POOLS | {
    name: (operator, rank, functools.partial(F.interpolate, **mode))
    for name, (operator, rank, mode) in MODES.items()
}
every_mode = pytest.mark.parametrize(("rank", "mode"), cases(MODES))
every_resizer = pytest.mark.parametrize(("rank", "resize"), cases(RESIZERS))
bilinear = serves("upsample_bilinear2d_backward")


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


@pytest.mark.parametrize(("rank", "pool"), cases(POOLS))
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


@every_resizer
def test_an_empty_batch(plain, rank, resize):
    if plain.device == "cuda" and getattr(resize, "keywords", {}).get("antialias"):
        pytest.skip("the stock forward fails to launch")
    plain.assert_matches_stock(lambda x: resize(x, [3] * rank), leaf(noise(0, 2, *[4] * rank)))


@bilinear
def test_an_infinite_gradient_stays_where_it_belongs(ours):
    maps = leaf(noise(1, 1, 8, 8).to(ours.device))
    incoming = torch.ones(1, 1, 16, 16).to(maps)
    incoming[0, 0, 0, 0] = torch.inf
    with ours.running():
        F.interpolate(maps, scale_factor=2, mode="bilinear").backward(incoming)
    assert maps.grad.isfinite().logical_not().nonzero().tolist() == [[0, 0, 0, 0]]


@serves("upsample_bicubic2d_backward")
def test_per_sample_gradients_with_torch_func(ours):
    def loss(image):
        return F.interpolate(image[None], (7, 5), mode="bicubic").square().sum()

    per_sample, images = torch.func.vmap(torch.func.grad(loss)), noise(3, 2, 4, 4)
    with ours.running():
        actual = per_sample(images.to(ours.device))
    assert_close(actual, per_sample(images))


@every_mode
@pytest.mark.parametrize(("inputs", "outputs"), [(3, 150), (150, 4)])
def test_large_factors(ours, rank, mode, inputs, outputs):
    """These take a pass for each axis, or wide filters."""
    maps, size = leaf(noise(1, 2, *[inputs, 3, 2][:rank])), [outputs, 20, 3][:rank]
    ours.assert_matches_stock(
        functools.partial(F.interpolate, size=size, **mode), maps, forward=False
    )


@serves("upsample_linear1d_backward")
def test_weights_keep_their_digits_far_along_an_axis(ours):
    """In float32, a coordinate near 6,000 has only three decimals."""
    resize = functools.partial(F.interpolate, size=14000, mode="linear")
    ours.assert_matches_stock(resize, leaf(noise(1, 1, 6000).float()), forward=False)


@bilinear
def test_new_sizes_leave_no_tensor_behind(plain):
    def alive():
        gc.collect()
        return sum(type(thing) is torch.Tensor for thing in gc.get_objects())

    maps, counts = leaf(noise(1, 1, 4, 4).to(plain.device)), []
    with plain.running():
        for sizes in (range(5, 7), range(7, 20)):
            for size in sizes:
                F.interpolate(maps, size, mode="bilinear").sum().backward()
            counts.append(alive())
    assert counts[0] == counts[1]


@bilinear
def test_a_kernel_that_varies_and_says_nothing_is_not_trusted(xpu, gpu):
    """Intel's bilinear backward on torch 2.6. The plugin leads F.interpolate straight to it."""
    if not "2.6" <= torch.__version__ < "2.7":
        pytest.skip("only torch 2.6 has that kernel")
    maps, incoming = leaf(noise(1, 2, 5, 5).float().to(xpu)), noise(1, 2, 9, 9).float().to(xpu)

    def gradients(resize):
        return {
            torch.autograd.grad(resize(), maps, incoming)[0].cpu().numpy().tobytes()
            for _ in range(4)
        }

    with determinism():
        assert len(gradients(lambda: torch.ops.aten.upsample_bilinear2d(maps, [9, 9], False))) > 1
    with gpu.running():
        assert len(gradients(lambda: F.interpolate(maps, 9, mode="bilinear"))) == 1


@serves("_upsample_lanczos2d_aa", "_upsample_lanczos2d_aa_backward")
def test_lanczos_resizing_runs_on_the_cpu(xpu, gpu):
    if not hasattr(torch.ops.aten, "_upsample_lanczos2d_aa"):
        pytest.skip("this torch has none")
    resize = functools.partial(F.interpolate, size=4, mode="lanczos", antialias=True)
    maps = leaf(noise(1, 2, 9, 7).float())
    with pytest.raises(NotImplementedError):
        resize(maps.to(xpu))
    gpu.assert_matches_stock(resize, maps)
