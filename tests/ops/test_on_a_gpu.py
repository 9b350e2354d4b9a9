"""What only a real GPU can show. Run with `pytest tests/ops --device cuda`, or `xpu`."""

import pytest
import torch
import torch.nn.functional as F
from support.boxes import scattered_boxes
from support.comparing import assert_close, leaf, noise
from torchvision import ops


@pytest.fixture(autouse=True)
def _needs_a_gpu(device):
    if device == "cpu":
        pytest.skip("needs --device cuda or xpu")


def crowded_cases():
    maps, boxes = (
        leaf(noise(2, 196, 40, 50).float()),
        scattered_boxes(700, 2, 40, 50, torch.float32),
    )
    grid = leaf(0.3 * noise(2, 90, 90, 2).float())
    return {
        "roi_align": (lambda x, b: ops.roi_align(x, b, 7, aligned=True), maps, boxes),
        "ps_roi_align": (lambda x, b: ops.ps_roi_align(x, b, 7, sampling_ratio=2), maps, boxes),
        "ps_roi_pool": (lambda x, b: ops.ps_roi_pool(x, b, 4), maps[:, :192], boxes),
        "roi_pool": (lambda x, b: ops.roi_pool(x, b, 4), maps, boxes),
        "grid_sample": (lambda x, g: F.grid_sample(x, g, align_corners=False), maps, grid),
        "bicubic": (lambda x: F.interpolate(x, (130, 140), mode="bicubic"), maps),
        "adaptive_max": (lambda x: F.adaptive_max_pool2d(x, (31, 77)), maps),
    }


@pytest.mark.parametrize(
    "name",
    [
        "roi_align",
        "ps_roi_align",
        "ps_roi_pool",
        "roi_pool",
        "grid_sample",
        "bicubic",
        "adaptive_max",
    ],
)
def test_crowded_sums_are_right_and_repeat_to_the_bit(ours, name):
    case = crowded_cases()[name]
    first = ours.assert_matches_stock(*case)
    for _ in range(3):
        assert all(map(torch.equal, first, ours.both_passes(*case)))


def test_triton_never_waits_for_the_device(ours):
    if (ours.device, ours.route) != ("cuda", "triton"):
        pytest.skip("only CUDA can report a wait")
    maps, boxes = (
        leaf(noise(2, 16, 9, 9).float().cuda()),
        scattered_boxes(5, 2, 9, 9).float().cuda(),
    )
    with ours.running():
        ops.ps_roi_pool(maps, boxes, 2)  # its first call uploads a table
        torch.cuda.set_sync_debug_mode("error")
        try:
            for operator in (ops.roi_align, ops.ps_roi_align, ops.roi_pool, ops.ps_roi_pool):
                operator(maps, boxes, 2).sum().backward()
        finally:
            torch.cuda.set_sync_debug_mode("default")


@pytest.mark.parametrize("shape", [(3, 720, 1000, 1000), (1, 1, 47000, 47000)])
def test_a_map_of_more_than_two_billion_elements(ours, shape):
    if getattr(torch, ours.device).get_device_properties().total_memory < 40 * 2**30:
        pytest.skip("needs 40 GiB")
    corner = leaf(noise(1, 1, 16, 16).float())
    expected = ops.roi_align(corner, torch.tensor([[0, 2, 2, 12, 14.0]]), 2, sampling_ratio=2)
    expected.sum().backward()

    maps = torch.zeros(shape, device=ours.device)
    maps[-1, -1, -16:, -16:] = corner.detach()[0, 0]
    side = shape[-1] - 16
    box = maps.new_tensor([[shape[0] - 1, side + 2, side + 2, side + 12, side + 14]])
    with ours.running():
        output = ops.roi_align(maps.requires_grad_(), box, 2, sampling_ratio=2)
        output.sum().backward()
    assert_close(output[0, -1].detach(), expected[0, 0].detach())
    assert_close(maps.grad[-1, -1, -16:, -16:], corner.grad[0, 0])
    assert maps.grad.sum().item() == pytest.approx(4 * shape[1])
