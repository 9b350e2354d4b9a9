import functools
import itertools

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support.boxes import bin_counts, maps_and_boxes, scales, scattered_boxes
from support.comparing import assert_close, leaf, noise, serves
from torchvision.ops import roi_align

pytestmark = serves("roi_align", "_roi_align_backward")


def aligning(size=1, scale=1.0, ratio=2, aligned=False):
    return functools.partial(
        roi_align, output_size=size, spatial_scale=scale, sampling_ratio=ratio, aligned=aligned
    )


def summed(ours, function, maps, boxes):
    """The output, and the gradient of its sum."""
    maps = leaf(maps.to(ours.device))
    with ours.running():
        output = function(maps, torch.as_tensor(boxes).to(maps))
        output.sum().backward()
    return output.detach().cpu(), maps.grad.cpu()


@pytest.mark.parametrize(
    ("box", "ratio", "aligned", "output", "gradient"),
    [
        ([10, 10, 12, 12], 2, False, 0, [0, 0, 0, 0]),
        ([-12, -12, -10, -10], 2, False, 0, [0, 0, 0, 0]),
        ([0, 0, 4, 4], 2, False, 1, [0, 0, 0, 0.25]),
        ([1.5, 1.5, 2, 2], 2, False, 1, [0, 0, 0, 0.25]),
        ([-1, -1, 2, 2], -1, False, 2.5, [0.25] * 4),
        ([1, 1, 1, 1], 0, True, 0, [0, 0, 0, 0]),
    ],
)
def test_edges_that_torchvisions_python_path_gets_wrong(
    ours, box, ratio, aligned, output, gradient
):
    maps = torch.tensor([[[[1.0, 2], [3, 4]]]])
    result, grad = summed(ours, aligning(ratio=ratio, aligned=aligned), maps, [[0, *box]])
    assert result.item() == pytest.approx(output)
    assert grad.flatten().tolist() == pytest.approx(gradient)


def test_a_thin_box_on_the_far_edge_fades_out(ours):
    result, _ = summed(
        ours, aligning(7, 0.25), torch.ones(1, 1, 200, 304)[:, :, :40], [[0, 1214, 100, 1216, 140]]
    )
    assert_close(result[0, 0], torch.tensor([1, 1, 1, 0.5, 0, 0, 0]).expand(7, 7))


def test_bfloat16_gradients_are_summed_in_float32(ours):
    if (ours.device, ours.route) == ("cpu", "triton"):
        pytest.skip("takes the interpreter many minutes")
    _, grad = summed(
        ours, aligning(), torch.ones(1, 1, 2, 2, dtype=torch.bfloat16), [[0, 0, 0, 1, 1]] * 4096
    )
    assert grad.flatten().tolist() == [1024] * 4


@given(maps_and_boxes(), bin_counts, scales, st.integers(-1, 3), st.booleans())
def test_matches_the_stock_kernel(ours, case, size, scale, ratio, aligned):
    maps, boxes = case
    if aligned and ratio <= 0:  # the stock kernel crashes on a box with one side reversed
        boxes = boxes[(boxes[:, 3] < boxes[:, 1]) == (boxes[:, 4] < boxes[:, 2])]
    ours.assert_matches_stock(aligning(size, scale, ratio, aligned), maps, boxes)


def test_a_box_with_one_side_reversed_has_no_samples(ours):
    function = aligning(ratio=0, aligned=True)
    output, grad = summed(ours, function, torch.ones(1, 1, 4, 4), [[0, 3, 0, 0, 3]])
    assert not output.any()
    assert not grad.any()


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("ratio", [0, 2])
def test_lower_precisions_only_round_the_result(ours, dtype, ratio):
    boxes = torch.tensor([[0, 1104, 8, 1200, 27.5], [0, 1152, 1.25, 1168, 9]], dtype=dtype)
    maps = leaf(noise(1, 2, 8, 304, dtype=dtype))
    results = ours.both_passes(aligning(3, 0.25, ratio, True), maps, boxes)
    # In float32, a coordinate near 300 is itself rounded, so compare with the float32 kernel.
    widened = leaf(maps.float())
    output = aligning(3, 0.25, ratio, True)(widened, boxes.float())
    output.backward(noise(*output.shape, seed=1, dtype=dtype).float())
    for actual, expected in zip(results, (output.detach(), widened.grad)):
        assert actual.dtype == dtype
        assert_close(actual, expected)


@pytest.mark.parametrize(("size", "channels"), [((19, 1), 2), ((2, 35), 1), ((1, 1), 130)])
def test_any_number_of_bins_and_channels(ours, size, channels):
    maps, boxes = leaf(noise(2, channels, 6, 9)), scattered_boxes(3, 2, 6, 9)
    ours.assert_matches_stock(aligning(size, ratio=0, aligned=True), maps, boxes)


def test_mask_targets_from_whole_images(plain):
    masks, boxes = (noise(7, 1, 800, 1216) > 0).double(), scattered_boxes(7, 7, 800, 1216)
    plain.serving("roi_align").assert_matches_stock(aligning(28, ratio=-1), masks, boxes)


@pytest.mark.parametrize("ratio", [0, 2])
def test_changing_box_counts_in_training_and_evaluation(plain, ratio):
    maps = noise(2, 2, 6, 9)
    for count, training in itertools.product([0, 1, 2, 37], [True, False]):
        boxes = scattered_boxes(count, 2, 6, 9)
        ours = plain if training else plain.serving("roi_align")
        ours.assert_matches_stock(aligning(2, ratio=ratio), maps.requires_grad_(training), boxes)


def test_bins_with_many_samples(ours):
    boxes = torch.tensor([[0, -3, -2, 29, 27.5]], dtype=torch.float64)
    ours.assert_matches_stock(aligning((1, 2), ratio=0), leaf(noise(1, 2, 22, 25)), boxes)


def test_a_box_whose_bins_are_whole_pixels_gets_no_extra_sample(ours):
    boxes = torch.tensor([[0, 0, 0, 7 * n, 7] for n in (1, 2, 3, 5, 6, 7)], dtype=torch.float32)
    ours.assert_matches_stock(
        aligning((1, 7), ratio=0), leaf(noise(1, 1, 7, 50, dtype=torch.float32)), boxes
    )


def test_half_features_may_come_with_float32_boxes(ours):
    maps, boxes = (
        noise(1, 2, 6, 9, dtype=torch.float16),
        scattered_boxes(3, 1, 6, 9, torch.float32) * 1.001,
    )
    ours.assert_matches_stock(aligning(2), leaf(maps), boxes)


@pytest.mark.parametrize("check", [torch.autograd.gradcheck, torch.autograd.gradgradcheck])
def test_first_and_second_derivatives(ours, check):
    function = aligning(2, ratio=0, aligned=True)
    ours.gradcheck(function, leaf(noise(2, 2, 4, 5)), scattered_boxes(2, 2, 4, 5), check=check)


def test_opcheck(ours):
    from xpu_compile_enable.ops import roi_align as operators

    boxes = scattered_boxes(2, 2, 4, 5, torch.float32).to(ours.device)
    maps, grad = (leaf(noise(*shape).to(boxes)) for shape in [(2, 3, 4, 5), (2, 3, 2, 2)])
    for operator, arguments in [
        (operators.POOL, (maps, boxes, 1.0, 2, 2, 2, False, ours.route)),
        (operators.POOL_BACKWARD, (grad, boxes, 1.0, [2, 3, 4, 5], 2, False, ours.route)),
    ]:
        assert set(torch.library.opcheck(operator, arguments).values()) == {"SUCCESS"}


def test_a_box_a_million_times_the_map_takes_only_the_samples_on_it(ours):
    """Its bin has 10^13 samples, so this would not end otherwise."""
    side = 4e6
    box = [[0, -side / 2, -side / 2, side / 2, side / 2]]
    output, grad = summed(ours, aligning(ratio=0), torch.ones(1, 1, 4, 4, dtype=torch.float64), box)
    assert output.item() * side**2 == pytest.approx(25)  # samples from -0.5 to 3.5, each way
    assert grad.sum().item() * side**2 == pytest.approx(25)


def test_an_infinite_gradient_reaches_the_input(ours):
    maps = leaf(noise(1, 2, 6, 9, dtype=torch.float16).to(ours.device))
    with ours.running():
        output = aligning(2)(maps, scattered_boxes(2, 1, 6, 9).to(maps))
        incoming = torch.ones_like(output)
        incoming[1, 0, 1, 1] = torch.inf
        output.backward(incoming)
    assert not maps.grad[0, 0].isfinite().all()
    assert maps.grad[0, 1].isfinite().all()


def test_neither_tf32_nor_autocast_changes_a_bit(ours):
    case = leaf(noise(2, 3, 6, 9, dtype=torch.float32)), scattered_boxes(3, 2, 6, 9, torch.float32)
    expected = ours.both_passes(aligning(2), *case)
    torch.set_float32_matmul_precision("medium")
    try:
        with torch.autocast(ours.device, dtype=torch.bfloat16):
            actual = ours.both_passes(aligning(2), *case)
    finally:
        torch.set_float32_matmul_precision("highest")
    assert all(map(torch.equal, actual, expected))


def test_a_sample_exactly_on_the_edge_counts_as_in_the_stock_kernel(ours):
    """Here a fused multiply-add would move the last bin's one sample across the map's edge."""
    side, bins = 13, 7
    x0 = torch.linspace(-3, 9, 4000)
    x1 = x0 + (side - x0) / (bins - 0.5) * bins
    extent = (x1 - x0) / bins
    rounded = x0 + (bins - 1) * extent + extent / 2
    fused = (x0.double() + (bins - 1) * extent.double()).float() + extent / 2
    x0, x1 = (x[(rounded > side) != (fused > side)][:12] for x in (x0, x1))
    assert len(x0) == 12
    boxes = torch.stack([x0 * 0, x0, x0 * 0, x1, x0 * 0 + 1], dim=1)
    maps, function = leaf(torch.ones(1, 1, 2, side)), aligning((1, bins), ratio=1)
    expected = function(maps, boxes)
    expected.sum().backward()
    output, grad = summed(ours, function, maps, boxes)
    assert_close(output, expected.detach())
    assert_close(grad, maps.grad)
