"""The example and its data set, on scikit-image's photograph of coins, with thresholded masks."""

import json
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import xpu_compile_enable as xce

skimage = pytest.importorskip("skimage")
rle = pytest.importorskip("pycocotools.mask")

EXAMPLE = Path(__file__).parents[2] / "examples" / "train_mask_rcnn.py"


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
def batches_of(tmp_path):
    dataset_class = runpy.run_path(str(EXAMPLE.with_name("coco_folder.py")))["CocoFolder"]

    def batches_of(coco):
        (tmp_path / "annotations.json").write_text(json.dumps(coco))
        dataset = dataset_class(tmp_path, tmp_path / "annotations.json")
        return [{"image": image, **target} for image, target in dataset]

    return batches_of


@pytest.fixture
def run_example(tmp_path, monkeypatch, capsys):
    def run_example(*options):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr("sys.path", sys.path.copy())  # the example adds its own folder
        monkeypatch.setattr("sys.argv", [str(EXAMPLE), ".", "--size=64", *options])
        monkeypatch.setenv("CUBLAS_WORKSPACE_CONFIG", ":4096:8")  # so that it is put back
        capsys.readouterr()
        runpy.run_path(str(EXAMPLE), run_name="__main__")
        return capsys.readouterr().out.splitlines()

    return run_example


@pytest.mark.slow
def test_it_fails_on_stock_torch_and_resumes_to_the_same_bits(coco, run_example, tmp_path, xpu):
    (tmp_path / "annotations.json").write_text(json.dumps(coco), "utf-8-sig")
    with pytest.raises(RuntimeError, match="roi_align_backward_kernel_xpu"):
        run_example()
    xce.enable()
    whole = run_example("--steps=2", "--seed=3")
    start = run_example("--steps=1", "--seed=3", "--output=a.pt")
    rest = run_example("--steps=2", "--resume=a.pt", "--device=xpu", "--size=99")
    assert whole[0] == "training on xpu: 2 images, 4 objects" and "nan" not in whole[2]
    assert start[:2] + rest[1:] == whole and start[-1] != whole[-1]
    saved = torch.load(tmp_path / "mask_rcnn.pt", weights_only=True)
    assert saved["model"]["roi_heads.box_predictor.cls_score.bias"].shape == (2,)


@pytest.mark.parametrize("output", [".", "no/folder.pt"])
def test_an_output_that_cannot_be_written_is_refused_before_training(output, run_example, capsys):
    with pytest.raises(SystemExit):
        run_example(f"--output={output}")
    assert "--output must name a file" in capsys.readouterr().err


def test_the_targets_are_the_coins(coco, batches_of, tmp_path):
    batch = batches_of(coco)[0]
    coins = torch.tensor(np.stack(coin_masks(np.array(Image.open(tmp_path / "0.png")))))
    assert batch["labels"].tolist() == [1, 1]  # though their category's id is 0
    assert (batch["masks"].bool() ^ coins).sum() < 0.05 * coins.sum()


@pytest.mark.parametrize("counts", [[71, 3, 70 * 120 - 74], ["71", "3", "8326"], "W23VT8"])
def test_run_length_masks_are_read_and_crowds_left_out(counts, coco, batches_of):
    coco["annotations"][0]["segmentation"] = {"size": [70, 120], "counts": counts}
    coco["annotations"][1]["iscrowd"] = 1
    assert batches_of(coco)[0]["boxes"].tolist() == [[1, 1, 2, 4]]


def with_orientation(image, path, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    image.save(path, exif=exif)


@pytest.mark.parametrize(
    "save",
    [
        lambda image, path: with_orientation(image.rotate(180), path, 3),
        lambda image, path: with_orientation(image.rotate(90, expand=True), path, 6),
        lambda image, path: with_orientation(image, path, 6),  # labelled as it is stored
        lambda image, path: Image.fromarray(np.array(image, np.uint16) * 257).save(path),
        lambda image, path: Image.fromarray((np.array(image, "u2") * 257).astype(">u2")).save(
            path, "TIFF"
        ),
        lambda image, path: image.convert("RGBA").save(path),
    ],
    ids=["upside down", "on its side", "labelled on its side", "16 bits", "big-endian", "alpha"],
)
def test_an_image_is_read_as_it_was_labelled(save, coco, batches_of, tmp_path):
    expected = batches_of(coco)
    save(Image.open(tmp_path / "0.png").copy(), tmp_path / "0.png")
    torch.testing.assert_close(batches_of(coco), expected, rtol=0, atol=1.01 / 255)


def test_numbers_as_text_and_a_stray_polygon_change_nothing(coco, batches_of, capsys):
    expected = batches_of(coco)
    coco["images"][0].update(width="120", height="70.0", id="0", file_name=".\\0.png")
    [polygon] = coco["annotations"][0]["segmentation"]
    coco["annotations"][0].update(
        category_id="0", segmentation=[[1, 2, 3, 4], [*map(str, polygon)]]
    )
    torch.testing.assert_close(batches_of(coco), expected)
    assert capsys.readouterr().out == ""


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"file_name": "gone.png"}, "gone.png: FileNotFoundError"),
        ({"file_name": "cut.jpg"}, "cut.jpg: OSError('image file is truncated"),
        ({"width": 70, "height": 120}, "are (120, 70), not (70, 120)"),
    ],
)
def test_a_bad_image_is_skipped_by_name(change, reason, coco, batches_of, tmp_path, capsys):
    Image.open(tmp_path / "1.png").save(tmp_path / "cut.jpg")
    (tmp_path / "cut.jpg").write_bytes((tmp_path / "cut.jpg").read_bytes()[:-500])
    coco["images"][1].update(change)
    assert len(batches_of(coco)) == 1
    images, annotations = capsys.readouterr().out.splitlines()
    assert images.startswith("skipped 1 of 2 images") and reason in images
    assert annotations.startswith("skipped 2 of 4 annotations")


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"image_id": 7}, "no usable image"),
        ({"category_id": 7}, "category"),
        ({"segmentation": [], "bbox": [1, 1, 5, 5]}, "no polygon"),
        ({"segmentation": None}, "no polygon"),
        ({"iscrowd": 1}, "a crowd"),
        ({"segmentation": [[1, 2, 3, 4]]}, "three or more"),
        ({"segmentation": [[1, 2, 3, 4, 5, float("nan")]]}, "near its image"),
        ({"segmentation": [[1, 1, 1, 1, 1, 1]]}, "is empty"),
        ({"segmentation": {"size": [70, 120], "counts": []}}, "do not fit"),
        ({"segmentation": {"size": [9, 9], "counts": "W23VT8"}}, "do not fit"),
        ({"segmentation": {"size": [70, 120], "counts": [1, 9000]}}, "do not fit"),
    ],
)
def test_a_bad_annotation_is_skipped_and_counted(change, reason, coco, batches_of, capsys):
    coco["annotations"][1].update(change)
    assert [len(batch["labels"]) for batch in batches_of(coco)] == [1, 2]
    said = capsys.readouterr().out
    assert said.startswith("skipped 1 of 4 annotations, first annotations[1]") and reason in said


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"images": [', "line 1 column 13"),
        ('{"images": [], "annotations": []}', "'categories'"),
        ('{"images": [], "annotations": [], "categories": []}', "no image has an object"),
        ('{"images": [{"id": 1}, {"id": "1"}], "categories": []}', "two images have the same id"),
        ("[]", "annotations.json as COCO"),
    ],
)
def test_a_bad_file_is_refused(text, message, tmp_path, run_example):
    (tmp_path / "annotations.json").write_text(text)
    with pytest.raises(SystemExit, match=message):
        run_example()
