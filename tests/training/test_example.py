"""examples/train_mask_rcnn.py, on scikit-image's photograph of coins, with thresholded masks."""

import json
import runpy
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

skimage = pytest.importorskip("skimage")
rle = pytest.importorskip("pycocotools.mask")

EXAMPLE = Path(__file__).parents[2] / "examples" / "train_mask_rcnn.py"
ON_THE_SIMULATED_XPU = f"""
    import runpy
    from xpu_compile_enable.testing import simulate_xpu

    simulate_xpu()
    runpy.run_path({str(EXAMPLE)!r}, run_name="__main__")
"""


def coin_masks(photograph):
    from scipy import ndimage

    bright = ndimage.binary_fill_holes(photograph > skimage.filters.threshold_otsu(photograph))
    regions, count = ndimage.label(ndimage.binary_opening(bright, iterations=3))
    return [regions == index for index in range(1, count + 1)]


@pytest.fixture
def coco(tmp_path):
    """Two crops, of two coins each. Their files are in tmp_path."""
    images, annotations = [], []
    for id, photograph in enumerate(np.hsplit(skimage.data.coins()[160:230, 10:250], 2)):
        Image.fromarray(photograph).save(tmp_path / f"{id}.png")
        images.append({"id": id, "file_name": f"{id}.png", "height": 70, "width": 120})
        for mask in coin_masks(photograph):
            outline = max(skimage.measure.find_contours(np.pad(mask, 1)), key=len)[::4, ::-1] - 0.5
            polygon = outline.ravel().tolist()
            annotations.append({"image_id": id, "category_id": 0, "segmentation": [polygon]})
    return {"images": images, "annotations": annotations, "categories": [{"id": 0, "name": "coin"}]}


@pytest.fixture
def targets_of(tmp_path):
    example = runpy.run_path(str(EXAMPLE))

    def targets_of(coco, encoding="utf-8"):
        path = tmp_path / "annotations.json"
        path.write_text(coco if isinstance(coco, str) else json.dumps(coco), encoding)
        examples, _ = example["read_coco"](tmp_path, path)
        return [example["load"](*pair, "cpu")[1] for pair in examples]

    return targets_of


@pytest.mark.slow
def test_it_fails_on_stock_torch_and_repeats_with_the_plugin(coco, launch, tmp_path):
    (tmp_path / "annotations.json").write_text(json.dumps(coco))
    command = ON_THE_SIMULATED_XPU, str(tmp_path), "--steps=2", "--size=64"
    assert "roi_align_backward_kernel_xpu" in launch(*command, plugin=False, check=False).stderr
    first, second = (launch(*command).stdout for _ in range(2))
    assert first.startswith("training on xpu: 2 images, 4 objects")
    assert "weights: " in first and "nan" not in first
    assert first == second


def test_the_targets_are_the_coins(coco, targets_of, tmp_path):
    target = targets_of(coco, encoding="utf-8-sig")[0]
    coins = torch.tensor(np.stack(coin_masks(np.array(Image.open(tmp_path / "0.png")))))
    assert target["labels"].tolist() == [1, 1]  # though their category's id is 0
    assert (target["masks"].bool() ^ coins).sum() < 0.05 * coins.sum()


@pytest.mark.parametrize("counts", [[71, 3, 70 * 120 - 74], "W23VT8"])
def test_run_length_masks_are_read_and_crowds_left_out(counts, coco, targets_of):
    coco["annotations"][0]["segmentation"] = {"size": [70, 120], "counts": counts}
    coco["annotations"][1]["iscrowd"] = 1
    assert targets_of(coco)[0]["boxes"].tolist() == [[1, 1, 2, 4]]


@pytest.mark.parametrize(
    ("section", "change", "message"),
    [
        ("images", {"file_name": "gone.png"}, r"images\[1\].*gone.png"),
        ("images", {"width": 70, "height": 120}, r"are \(70, 120\), not \(120, 70\)"),
        ("images", {"id": 0}, "earlier image has the id 0"),
        ("annotations", {"image_id": "1"}, r"annotations\[1\].*image_id, '1', is not listed"),
        ("annotations", {"category_id": 7}, "category_id, 7, is not listed"),
        ("annotations", {"segmentation": []}, "no segmentation"),
        ("annotations", {"segmentation": [[1, 2, 3, 4]]}, "three or more"),
        ("annotations", {"segmentation": [[1, 2, 3, 4, 5, float("nan")]]}, "has nan"),
        ("annotations", {"segmentation": [[1, 2, 3, 4, 5, "6"]]}, "has '6'"),
        ("annotations", {"segmentation": {"size": [9, 9], "counts": [81]}}, r"mask is \[9, 9\]"),
        ("annotations", {"segmentation": {"size": [70, 120], "counts": [1, 9000]}}, "add up"),
    ],
)
def test_a_bad_entry_is_named(section, change, message, coco, targets_of):
    coco[section][1].update(change)
    with pytest.raises(SystemExit, match=message):
        targets_of(coco)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"images": [', "line 1 column 13"),
        ('{"images": [], "annotations": []}', "'categories' is missing"),
        ('{"images": [], "annotations": [], "categories": []}', "no image has an object"),
        ("[]", "cannot read the top level as COCO"),
    ],
)
def test_a_bad_file_is_refused(text, message, targets_of):
    with pytest.raises(SystemExit, match=message):
        targets_of(text)
