"""What only a real GPU can show. Run with `pytest tests/ops --device cuda`, or `xpu`."""

import functools

import pytest
import torch
import torch.nn.functional as F
from support.boxes import scattered_boxes
from support.comparing import assert_close, cases, leaf, noise, serves
from torchvision import ops


@pytest.fixture(autouse=True)
def _needs_a_gpu(request, device):
    if device == "cpu" or request.config.getoption("--intel"):
        pytest.skip("needs --device cuda or xpu")


def maps(channels=196):
    return leaf(noise(2, channels, 40, 50).float())


def boxes():
    return scattered_boxes(700, 2, 40, 50, torch.float32)


def warp(channels):
    grid = leaf(0.3 * noise(2, 90, 90, 2).float())
    return functools.partial(F.grid_sample, align_corners=False), maps(channels), grid


CROWDED = {
    "roi_align": (
        "_roi_align_backward",
        lambda: (lambda x, b: ops.roi_align(x, b, 7, aligned=True), maps(), boxes()),
    ),
    "ps_roi_align": (
        "_ps_roi_align_backward",
        lambda: (lambda x, b: ops.ps_roi_align(x, b, 7, sampling_ratio=2), maps(), boxes()),
    ),
    "ps_roi_pool": (
        "_ps_roi_pool_backward",
        lambda: (lambda x, b: ops.ps_roi_pool(x, b, 4), maps(192), boxes()),
    ),
    "roi_pool": (
        "_roi_pool_backward",
        lambda: (lambda x, b: ops.roi_pool(x, b, 4), maps(), boxes()),
    ),
    "grid_sample, wide": ("grid_sampler_2d_backward", lambda: warp(196)),
    "grid_sample, narrow": ("grid_sampler_2d_backward", lambda: warp(3)),
    "bicubic": (
        "upsample_bicubic2d_backward",
        lambda: (lambda x: F.interpolate(x, (130, 140), mode="bicubic"), maps()),
    ),
    "adaptive_max": (
        "adaptive_max_pool2d_backward",
        lambda: (lambda x: F.adaptive_max_pool2d(x, (31, 77)), maps()),
    ),
    "max_pool3d": (
        "max_pool3d_with_indices_backward",
        lambda: (lambda x: F.max_pool3d(x, 3, 2, 1), maps()),
    ),
    "take": ("put_", lambda: (torch.take, maps(), (noise(10**6).abs() * 99).long())),
}


@pytest.mark.parametrize("build", cases(CROWDED))
def test_crowded_sums_are_right_and_repeat_to_the_bit(ours, build):
    case = build()
    first = ours.assert_matches_stock(*case)
    for _ in range(3):
        assert all(map(torch.equal, first, ours.both_passes(*case)))


@serves("roi_align", "ps_roi_align", "roi_pool", "ps_roi_pool")
def test_triton_never_waits_for_the_device(ours):
    if (ours.device, ours.route) != ("cuda", "triton"):
        pytest.skip("only CUDA can report a wait")
    maps, boxes = (
        leaf(noise(2, 16, 9, 9).float().cuda()),
        scattered_boxes(5, 2, 9, 9).float().cuda(),
    )
    with ours.running():
        torch.cuda.set_sync_debug_mode("error")
        try:
            for operator in (ops.roi_align, ops.ps_roi_align, ops.roi_pool, ops.ps_roi_pool):
                operator(maps, boxes, 2).sum().backward()
        finally:
            torch.cuda.set_sync_debug_mode("default")


@pytest.mark.parametrize("shape", [(3, 720, 1000, 1000), (1, 1, 47000, 47000)])
@serves("roi_align", "_roi_align_backward")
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
