"""grid_sample and deform_conv2d."""

import functools

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from support.boxes import layouts, relaid
from support.comparing import assert_close, cases, leaf, noise, serves, stock_in_float64
from torchvision.ops import deform_conv2d

PLANE, VOLUME = "grid_sampler_2d_backward", "grid_sampler_3d_backward"
deformable = serves("deform_conv2d", "_deform_conv2d_backward")
MODES = [(2, "bilinear"), (2, "nearest"), (2, "bicubic"), (3, "bilinear"), (3, "nearest")]
every_mode = pytest.mark.parametrize(
    ("rank", "mode"), cases({f"{r}-D {m}": (PLANE if r == 2 else VOLUME, r, m) for r, m in MODES})
)
every_padding = pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])


def sampler(mode="bilinear", padding="zeros", align=False):
    return functools.partial(F.grid_sample, mode=mode, padding_mode=padding, align_corners=align)


@every_mode
@every_padding
@settings(max_examples=10)
@given(data=st.data(), align=st.booleans(), layout=layouts, seed=st.integers(0, 99))
def test_grid_sample_matches_the_stock_kernel(ours, rank, mode, padding, data, align, layout, seed):
    shape = data.draw(st.tuples(st.integers(1, 2), st.integers(1, 3), *[st.integers(1, 6)] * rank))
    grid = 1.5 * noise(shape[0], *[2] * (rank - 1), 5, rank, seed=seed)
    if mode != "nearest" and data.draw(st.booleans()):
        grid = (grid * 4).round() / 4  # exactly on pixels, edges and mirrors
    wanted = data.draw(st.sampled_from([(True, True), (True, False), (False, True)]))
    maps = relaid(noise(*shape), layout).requires_grad_(wanted[0])
    if (ours.device, rank, mode, padding, align) == ("cuda", 2, "bilinear", "zeros", True):
        ours = ours.serving("cudnn_grid_sampler_backward")
    ours.assert_matches_stock(sampler(mode, padding, align), maps, grid.requires_grad_(wanted[1]))


@serves(PLANE)
def test_nearest_rounds_halves_to_the_even_pixel(ours):
    grid = torch.tensor([[x, 0] for x in (-0.75, -0.25, 0.25, 0.75)], dtype=torch.float64)
    ours.assert_matches_stock(
        sampler("nearest", align=True), leaf(noise(1, 1, 1, 5)), grid[None, None]
    )


@every_mode
def test_grid_sample_gradcheck(ours, rank, mode):
    maps, grid = leaf(noise(2, 2, *[3] * rank)), leaf(noise(2, *[2] * rank, rank))
    ours.gradcheck(sampler(mode, "reflection"), maps, grid)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@serves(PLANE)
@pytest.mark.parametrize("channels", [3, 35], ids=["fixed point", "sorted"])
def test_samples_on_a_few_pixels_are_summed_in_float32(ours, dtype, channels):
    grid = (0.01 * noise(2, 1, 700, 2) + 0.3).to(dtype)
    grid[:, :, ::9] = noise(2, 1, 78, 2).to(dtype)
    maps = leaf(noise(2, channels, 4, 5, dtype=dtype))
    # By name, because some versions' CPU forward lacks the half types.
    incoming = noise(2, channels, 1, 700, seed=1, dtype=dtype)
    with ours.running():
        arguments = (tensor.detach().to(ours.device) for tensor in (incoming, maps, grid))
        actual = torch.ops.aten.grid_sampler_2d_backward(*arguments, 0, 0, False, [True, True])
    for grad, expected in zip(actual, stock_in_float64(sampler(), maps, leaf(grid))[1:]):
        assert grad.dtype == dtype
        assert_close(grad, expected)


@every_mode
@every_padding
def test_coordinates_that_are_not_finite_harm_no_other_sample(ours, rank, mode, padding):
    grid = noise(2, *[1] * (rank - 1), 5, rank, dtype=torch.float32)
    grid[1, ..., 0] = torch.tensor([torch.nan, torch.inf, -torch.inf, 3e38, -1e20])
    maps = noise(2, 2, *[3] * rank, dtype=torch.float32)
    function = sampler(mode, padding)
    _, *grads = ours.both_passes(function, leaf(maps), leaf(grid))
    _, *expected = stock_in_float64(
        function, leaf(maps), leaf(grid.nan_to_num(0, 0, 0).clamp(-9, 9))
    )
    for grad, reference in zip(grads, expected):
        assert grad.isfinite().all()
        assert_close(grad[0], reference[0])


@serves(PLANE)
@pytest.mark.parametrize("most", [16, 64])
@pytest.mark.parametrize("dtype", [torch.float64, torch.float32])
def test_working_in_pieces_gives_the_same_result(ours, monkeypatch, dtype, most):
    limits = ["sampling.plain._TAPS_AT_ONCE"]
    if ours.route == "triton":
        limits = ["sampling.triton._TAPS_AT_ONCE", "scatter.triton_fixed_point._AT_ONCE"]
    for limit in limits:
        monkeypatch.setattr(f"xpu_compile_enable.primitives.{limit}", most)
    maps, grid = noise(3, 3, 2, 5, dtype=dtype), noise(3, 1, 7, 2, dtype=dtype)
    ours.assert_matches_stock(sampler(), leaf(maps), leaf(grid))


def test_the_plain_route_keeps_to_its_memory(run_python):
    run_python("""
        import resource, torch, xpu_compile_enable as xce

        xce.enable(devices="cpu", route="torch")
        torch.use_deterministic_algorithms(True)
        maps, grid = torch.randn(2, 3, 1024, 1024, requires_grad=True), torch.rand(2, 1024, 1024, 2)
        loss = torch.grid_sampler_2d(maps, grid.mul_(2).sub_(1).requires_grad_(), 0, 0, False).sum()
        before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        loss.backward()
        assert resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before < 350 * 1024
    """)


def test_an_empty_batch(plain):
    plain.serving(PLANE).assert_matches_stock(
        sampler(), leaf(noise(0, 2, 4, 5)), leaf(noise(0, 1, 7, 2))
    )
    plain.serving("deform_conv2d").assert_matches_stock(*convolution(images=0))


def convolution(
    images=2, groups=1, offset_groups=1, kernel=(2, 3), stride=(1, 1), padding=(0, 0),
    dilation=(1, 1), masked=True, whole=False, dtype=torch.float64,
):  # fmt: skip
    """A deformable convolution, and then its arguments."""
    channels, size = 2 * groups * offset_groups, (6, 7)
    outputs = [
        (n + 2 * p - d * (k - 1) - 1) // s + 1
        for n, p, d, k, s in zip(size, padding, dilation, kernel, stride)
    ]
    cells = offset_groups * kernel[0] * kernel[1]
    offset = 2 * noise(images, 2 * cells, *outputs, seed=2)
    tensors = [
        noise(images, channels, *size),
        offset.round() if whole else offset,
        noise(2 * groups, channels // groups, *kernel, seed=3),
        noise(2 * groups, seed=4),
        *([noise(images, cells, *outputs, seed=5)] if masked else []),
    ]

    def function(input, offset, weight, bias, mask=None):
        return deform_conv2d(input, offset, weight, bias, stride, padding, dilation, mask)

    return function, *(leaf(tensor.to(dtype)) for tensor in tensors)


def pairs(least, most):
    return st.tuples(st.integers(least, most), st.integers(least, most))


@deformable
@settings(max_examples=15)
@given(
    st.builds(
        convolution, st.integers(1, 2), st.integers(1, 2), st.integers(1, 2), pairs(1, 3),
        pairs(1, 3), pairs(0, 1), pairs(1, 2), st.booleans(), st.booleans(),
    )
)  # fmt: skip
def test_deform_conv2d_matches_the_stock_kernel(ours, case):
    ours.assert_matches_stock(*case)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@deformable
def test_deform_conv2d_in_lower_precisions_only_rounds_the_result(ours, dtype):
    ours.assert_matches_stock(*convolution(groups=2, dtype=dtype))


@deformable
def test_deform_conv2d_with_more_images_than_it_takes_at_once(plain):
    plain.assert_matches_stock(*convolution(images=19))


@deformable
def test_deform_conv2d_gradcheck(ours):
    ours.gradcheck(*convolution(images=1, stride=(2, 2)))


@deformable
def test_deform_conv2d_marks_a_nan_offset_and_takes_an_infinite_one_as_outside(ours):
    function, input, offset, *rest = convolution()
    broken, far = offset.detach().clone(), offset.detach().clone()
    broken[0, 0, 0, :3], far[0, 0, 0, :3] = torch.tensor([torch.nan, torch.inf, -torch.inf]), 99
    results = ours.both_passes(function, input, leaf(broken), *rest)
    expected = stock_in_float64(function, input, leaf(far), *rest)
    expected[0][0, :, 0, 0] = torch.nan
    for actual, reference in zip(results, expected):
        assert_close(actual, reference)


@deformable
@pytest.mark.parametrize("fault", ["offset", "mask", "rank"])
def test_deform_conv2d_raises_as_stock_does(gpu, fault):
    maps, offset, weight, _, mask = (tensor.detach() for tensor in convolution()[1:])
    arguments = (
        dict(input=maps, offset=offset, weight=weight, mask=mask)
        | {
            "offset": {"offset": offset[:, :, 1:]},
            "mask": {"mask": mask[:1]},
            "rank": {"mask": mask[0]},
        }[fault]
    )
    with pytest.raises(RuntimeError) as stock:
        deform_conv2d(**arguments)
    moved = {k: v.to(gpu.device) if torch.is_tensor(v) else v for k, v in arguments.items()}
    with pytest.raises(RuntimeError) as raised, gpu.running():
        deform_conv2d(**moved)
    assert str(raised.value).splitlines()[0] == str(stock.value).splitlines()[0]


@deformable
def test_deform_conv2d_refuses_a_stride_that_crashes_the_stock_kernel(plain):
    maps, offset, weight = (tensor.to(plain.device) for tensor in convolution()[1:4])
    with pytest.raises(RuntimeError, match="too small.*stride_y=0"), plain.running():
        deform_conv2d(maps, offset, weight, stride=0)
