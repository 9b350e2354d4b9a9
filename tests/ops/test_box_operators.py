"""roi_pool and the position-sensitive operators, and what they share with roi_align."""

import functools

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support.boxes import bin_counts, maps_and_boxes, scales, scattered_boxes
from support.comparing import Ours, assert_close, cases, leaf, noise, serves, stock_in_float64
from torchvision import ops

NAN, INF = float("nan"), float("inf")
ALIGN, POOL = "roi_align _roi_align_backward", "roi_pool _roi_pool_backward"
PS_ALIGN, PS_POOL = "ps_roi_align _ps_roi_align_backward", "ps_roi_pool _ps_roi_pool_backward"
OPERATORS = {
    "roi_align": (ALIGN, functools.partial(ops.roi_align, output_size=2, sampling_ratio=2)),
    "roi_align adaptive": (ALIGN, functools.partial(ops.roi_align, output_size=2, aligned=True)),
    "ps_roi_align": (PS_ALIGN, functools.partial(ops.ps_roi_align, output_size=2)),
    "ps_roi_pool": (PS_POOL, functools.partial(ops.ps_roi_pool, output_size=2)),
    "roi_pool": (POOL, functools.partial(ops.roi_pool, output_size=2)),
}
every_operator = pytest.mark.parametrize("operator", cases(OPERATORS))


@serves(*PS_ALIGN.split())
@given(st.data(), bin_counts, scales, st.integers(-1, 2))
def test_ps_roi_align_matches_the_stock_kernel(ours, data, size, scale, ratio):
    size = min(size[0], 2), min(size[1], 2)
    case = data.draw(maps_and_boxes(planes=size[0] * size[1]))
    ours.assert_matches_stock(
        lambda x, boxes: ops.ps_roi_align(x, boxes, size, scale, ratio), *case
    )


@serves(*PS_POOL.split())
@given(st.data(), bin_counts, st.sampled_from([1.0, 0.5]))
def test_ps_roi_pool_matches_the_stock_kernel(ours, data, size, scale):
    size = min(size[0], 2), min(size[1], 3)
    case = data.draw(maps_and_boxes(planes=size[0] * size[1]))
    ours.assert_matches_stock(lambda x, boxes: ops.ps_roi_pool(x, boxes, size, scale), *case)


@serves(*POOL.split())
@given(maps_and_boxes(), bin_counts, scales)
def test_roi_pool_matches_the_stock_kernel(ours, case, size, scale):
    ours.assert_matches_stock(lambda x, boxes: ops.roi_pool(x, boxes, size, scale), *case)


@pytest.mark.parametrize(
    "operator", cases({"max": (POOL, ops.roi_pool), "mean": (PS_POOL, ops.ps_roi_pool)})
)
def test_bin_edges_round_as_in_the_stock_float32_kernel(ours, operator):
    """In float32, 7 * (57 / 7) is more than 57, so the last bin takes one more pixel."""
    maps = leaf(torch.arange(64.0).expand(1, 7, 3, 64))
    box = torch.tensor([[0, 0, 0, 56 if operator is ops.roi_pool else 57, 1.0]])
    output, grad = ours.both_passes(lambda x, boxes: operator(x, boxes, (1, 7)), maps, box)
    expected = operator(maps, box, (1, 7))
    expected.backward(noise(*expected.shape, seed=1).float())
    assert grad[..., 57].any()
    assert_close(output, expected.detach())
    assert_close(grad, maps.grad)


@every_operator
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_lower_precisions_only_round_the_result(ours, operator, dtype):
    ours.assert_matches_stock(
        operator, leaf(noise(2, 8, 6, 9, dtype=dtype)), scattered_boxes(6, 2, 6, 9, dtype)
    )


@every_operator
def test_gradcheck(ours, operator):
    # Away from the far edge, where ps_roi_pool's stock backward is not its derivative.
    ours.gradcheck(operator, leaf(noise(2, 4, 6, 7)), scattered_boxes(3, 2, 4, 5))


@every_operator
def test_channel_first_gradients_and_outputs_as_compiled_graphs_expect(ours, operator):
    maps = leaf(noise(2, 8, 6, 9).contiguous(memory_format=torch.channels_last))
    assert all(
        t.is_contiguous() for t in ours.both_passes(operator, maps, scattered_boxes(3, 2, 6, 9))
    )


def _assert_only_the_bad_rows_suffer(ours, operator, bad_rows):
    maps, good = (
        leaf(noise(2, 4, 6, 9, dtype=torch.float32)),
        scattered_boxes(2, 2, 6, 9, torch.float32),
    )
    boxes = torch.cat([good, torch.tensor(bad_rows)])
    output, grad = ours.both_passes(operator, maps, boxes)

    def good_rows_padded(x, boxes):
        return torch.cat([operator(x, boxes), x.new_full((len(bad_rows), *output.shape[1:]), NAN)])

    expected_output, expected_grad = stock_in_float64(good_rows_padded, maps, good)
    assert_close(output, expected_output)
    assert_close(grad, expected_grad)


@every_operator
def test_a_box_that_is_not_finite_gives_nan_and_no_gradient(ours, operator):
    rows = [[0, NAN, 0, 3, 3], [1, 0, 0, 3, INF], [0, -INF, 0, INF, 3], [0, -3e38, 0, 3e38, 3]]
    _assert_only_the_bad_rows_suffer(ours, operator, rows)


@every_operator
def test_a_bad_batch_index_on_a_gpu_gives_nan_and_no_gradient(ours_on_a_gpu, operator):
    _assert_only_the_bad_rows_suffer(
        ours_on_a_gpu, operator, [[index, 0, 0, 3, 3] for index in (-1, 2, 1e20, NAN)]
    )


@every_operator
@pytest.mark.parametrize("index", [-1, 2])
def test_a_bad_batch_index_on_the_cpu_is_named(operator, index):
    boxes = torch.tensor([[0, 0, 0, 3, 3.0], [index, 0, 0, 3, 3]])
    with pytest.raises(IndexError, match=f"box 1 has the batch index {index}, but the input has 2"):
        Ours("cpu", "torch", ("any",)).both_passes(operator, torch.ones(2, 4, 6, 9), boxes)


@every_operator
def test_huge_finite_boxes_give_finite_results(ours, operator):
    boxes = torch.tensor(
        [[0, -1e30, -1e30, 1e30, 1e30], [0, 1e12, 0, 3e12, 5], [0, -7e8, -5e8, 7e8, 5e8]]
    )
    results = ours.both_passes(operator, leaf(noise(1, 4, 3, 4, dtype=torch.float32)), boxes)
    assert all(result.isfinite().all() for result in results)


@pytest.mark.parametrize(
    ("maps", "boxes", "size", "message"),
    [
        (torch.ones(4, 6, 9), torch.zeros(1, 5), 2, r"shape \[N, C, H, W\]"),
        (torch.ones(1, 4, 6, 9), torch.zeros(1, 4), 2, r"shape \[K, 5\]"),
        (torch.ones(1, 4, 6, 9), torch.zeros(1, 5), 0, "output_size must be from 1 to 32767"),
        (torch.ones(1, 4, 6, 9), torch.zeros(1, 5), 40000, "output_size must be from 1 to 32767"),
        (torch.ones(1, 4, 6, 9).long(), torch.zeros(1, 5), 2, "not torch.int64"),
        (torch.ones(1, 1, 1, 2**24 + 1, dtype=torch.half), torch.zeros(1, 5), 2, "16777216 pixels"),
    ],
)
@serves("roi_align")
def test_bad_arguments_name_their_fault(plain, maps, boxes, size, message):
    def call(maps, boxes):
        return torch.ops.torchvision.roi_align(maps, boxes, 1.0, size, size, 2, False)

    with pytest.raises(RuntimeError, match=message):
        plain.both_passes(call, maps, boxes)


@every_operator
@pytest.mark.parametrize("dtype", [torch.float64, torch.float16])
def test_working_in_small_pieces_gives_the_same_result(ours, operator, dtype, monkeypatch):
    limits = {
        "plain._BINS_AT_ONCE": 8,
        "plain._PIXELS_AT_ONCE": 20,
        "plain._BYTES_AT_ONCE": 200,
        "plain_samples._SAMPLES_AT_ONCE": 22,
    }
    if ours.route == "triton":
        limits = {"triton._TABLE_BYTES": 1}
    for name, value in limits.items():
        monkeypatch.setattr(f"xpu_compile_enable.primitives.boxes.{name}", value)
    maps = leaf(noise(2, 8, 7, 8, dtype=dtype))
    ours.assert_matches_stock(operator, maps, scattered_boxes(5, 2, 7, 8, dtype))


@every_operator
def test_boxes_crowded_on_one_spot(ours, operator, monkeypatch):
    if ours.route == "triton":
        monkeypatch.setattr("xpu_compile_enable.primitives.boxes.triton._LEAST_TURNS", 2)
    ours.assert_matches_stock(operator, leaf(noise(1, 4, 9, 10)), scattered_boxes(20, 1, 2, 3) * 2)


@serves(*ALIGN.split())
def test_a_crowd_in_half_precision_may_pass_through_sums_that_it_cannot_hold(ours, monkeypatch):
    if ours.route == "triton":
        monkeypatch.setattr("xpu_compile_enable.primitives.boxes.triton._LEAST_TURNS", 2)
    maps = leaf(torch.ones(1, 1, 4, 4, dtype=torch.float16, device=ours.device))
    incoming = maps.new_tensor([40000] * 4 + [-40000] * 4 + [1])
    with ours.running():
        output = ops.roi_align(maps, maps.new_zeros(9, 5), 1, sampling_ratio=1, aligned=True)
        output.backward(incoming.view(output.shape))
    assert maps.grad.flatten().tolist() == [1] + [0] * 15


@serves(*POOL.split())
def test_roi_pool_of_a_huge_box_passes_on_the_gradient_of_each_maximum(ours):
    maps = leaf(noise(1, 1, 5, 6).float().to(ours.device))
    with ours.running():
        output = ops.roi_pool(maps, maps.new_tensor([[0, -2e9, 0, 5e8, 4]]), 3)
        output.sum().backward()
    assert maps.grad.sum() == output.count_nonzero() == 3


@serves(*POOL.split())
def test_roi_pool_takes_the_first_maximum_and_never_nan_or_minus_infinity(ours):
    maps = torch.tensor([[[[NAN, 5, 5, 1, -INF, NAN]]]])
    boxes = torch.tensor([[0, 0, 0, 3, 0], [0, 4, 0, 5, 0], [0, 9, 0, 9, 0.0]])
    with ours.serving("roi_pool").running():
        actual = torch.ops.torchvision.roi_pool(
            maps.to(ours.device), boxes.to(ours.device), 1, 1, 1
        )
    expected = torch.ops.torchvision.roi_pool(maps, boxes, 1, 1, 1)
    assert expected[1].flatten().tolist() == [1, -1, -1]
    torch.testing.assert_close([part.cpu() for part in actual], list(expected), rtol=0, atol=0)
