"""torchvision's operators, and the catalog's samples."""

import pytest
import torch
from support.catalog import SAMPLES
from support.comparing import assert_close, determinism
from support.portable import assert_same_bits, both_passes, rows_that_serve, stock
from torchvision import ops
from torchvision.transforms import v2

from xpu_compile_enable.primitives import box_totals
from xpu_compile_enable.primitives.boxes import plain_samples

pytestmark = pytest.mark.usefixtures("portable")
SERVED = [sample for _, sample in SAMPLES if sample.name != "histogram"]


@pytest.mark.parametrize("sample", SERVED, ids=lambda sample: sample.name)
def test_a_sample_is_right_and_the_same_on_a_gpu_with_determinism_on(sample, gpu):
    def run(device, dtype=torch.float32):
        def place(x):
            return x.to(device, dtype if x.dtype == torch.float32 else None, copy=True)

        return both_passes(sample.function, *inputs, place=place)

    with stock():
        inputs = sample.inputs()
        exact = run("cpu", torch.float64)
    with rows_that_serve() as served:
        actual = run("cpu")
    with determinism():
        assert_same_bits(run(gpu), actual)
    assert (served or sample.name == "max(dim)") and len(actual) == len(exact)
    with stock():
        for pair in zip(actual, exact):
            assert_close(*pair)


def test_max_pooling_keeps_its_layout_and_of_equal_pixels_names_the_first(gpu):
    maps = torch.full((1, 4, 4, 3), -torch.inf, device=gpu).movedim(3, 1)
    with rows_that_serve() as served:
        maxima, pixels = torch.nn.functional.max_pool2d(maps, 2, return_indices=True)
    assert "max_pool2d_with_indices" in served and pixels[0, 0].tolist() == [[0, 2], [8, 10]]
    assert maxima.is_contiguous(memory_format=torch.channels_last)


def random_boxes(count, side):
    torch.manual_seed(count)
    corners = torch.rand(count, 2) * side
    return torch.cat([corners, corners + torch.rand(count, 2) * side / 2], 1)


@pytest.mark.parametrize("count", [0, 1, 256, 1500])
def test_nms_keeps_what_stock_keeps_and_of_equal_scores_the_first(count, gpu):
    boxes, scores = random_boxes(count, 100), (torch.rand(count) * 50).floor()
    with stock():
        expected = ops.nms(boxes, scores, 0.3)
    with rows_that_serve() as served:
        assert_same_bits(ops.nms(boxes.to(gpu), scores.to(gpu), 0.3), expected)
    assert "torchvision::nms" in served


def test_batched_nms_takes_the_same_way_on_every_device(gpu):
    boxes, scores, classes = random_boxes(1100, 100), torch.rand(1100), torch.arange(1100) % 3
    boxes[0, 2] = 1e9  # shifting the classes apart by this rounds the other boxes
    on_the_gpu = [each.to(gpu) for each in (boxes, scores, classes)]
    with stock():
        by_shifting = ops.boxes._batched_nms_coordinate_trick.__wrapped__(
            boxes, scores, classes, 0.5
        )
    kept = ops.batched_nms(boxes, scores, classes, 0.5)
    assert_same_bits(ops.batched_nms(*on_the_gpu, 0.5), kept)
    assert len(by_shifting) != len(kept)


def test_a_box_does_not_see_the_other_boxes(monkeypatch):
    monkeypatch.setattr(plain_samples, "_SAMPLES_AT_ONCE", 1000)
    boxes, maps = random_boxes(12, 60), torch.randn(1, 3, 90, 90)
    together = ops.roi_align(maps, [boxes], 2)
    alone = [ops.roi_align(maps, [box[None]], 2) for box in boxes]
    assert_same_bits(torch.cat(alone), together)


def test_the_gradient_of_boxes_is_the_same_in_pieces_of_any_size(monkeypatch):
    maps, boxes = torch.randn(2, 3, 9, 8, requires_grad=True), torch.rand(20, 4).cumsum(1) * 3
    whole = both_passes(ops.roi_align, maps, [boxes[:0], boxes], 2)
    monkeypatch.setattr(box_totals.plain, "_TAPS_AT_ONCE", 100)
    assert_same_bits(both_passes(ops.roi_align, maps, [boxes[:0], boxes], 2), whole)


def test_transforms_of_bytes(gpu):
    transform = v2.Compose(
        [
            v2.RandomResizedCrop(20),
            v2.ColorJitter(0.4, 0.4, 0.4, 0.1),
            v2.RandomAffine(20, interpolation=v2.InterpolationMode.BILINEAR),
            v2.GaussianBlur(5),
            v2.ToDtype(torch.float32, scale=True),
            v2.Normalize([0.5] * 3, [0.2] * 3),
        ]
    )
    image, results = torch.randint(256, (3, 50, 60), dtype=torch.uint8), []
    for device in ("cpu", gpu):
        torch.manual_seed(0)
        results.append(transform(image.to(device)))
    assert_same_bits(*results)
    ours = v2.Resize((21, 17))(image)
    with stock():
        assert (ours.float() - v2.Resize((21, 17))(image)).abs().max() <= 1
