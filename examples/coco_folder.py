"""A data set of images and their objects' masks, from a folder labelled in COCO's format.

Labelling tools bend that format in small ways, such as writing numbers as text, and those are
accepted. An image or an annotation that cannot be used is skipped, and the reason is printed.
"""

import json
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

import torch
from PIL import Image, ImageOps
from pycocotools import mask as rle
from torchvision.ops import masks_to_boxes
from torchvision.transforms.functional import to_tensor


@dataclass
class LabelledImage:
    path: Path
    size: tuple  # width, height
    labels: list = field(default_factory=list)
    masks: list = field(default_factory=list)  # one for each label, as compressed run lengths


class CocoFolder(torch.utils.data.Dataset):
    """Each item is an image and its target, as torchvision's Mask R-CNN takes them."""

    def __init__(self, folder, annotation_file):
        coco = json.loads(Path(annotation_file).read_bytes())

        # COCO's category ids may start anywhere and have gaps. The model's label 0 is background.
        # Ids that are written as text sort as text, so "10" gets a lower label than "2".
        category_ids = sorted({category["id"] for category in coco["categories"]})
        labels = {str(id): label for label, id in enumerate(category_ids, start=1)}
        self.class_count = len(labels) + 1

        images = find_images(Path(folder), coco["images"])
        add_objects(images, labels, coco["annotations"])
        self.images = [image for image in images.values() if image.labels]
        if not self.images:
            raise ValueError("no image has an object to learn from")
        self.object_count = sum(len(image.labels) for image in self.images)

    def __len__(self):
        return len(self.images)

    def __getitem__(self, index):
        image = self.images[index]
        masks = torch.from_numpy(rle.decode(image.masks)).permute(2, 0, 1)
        # masks_to_boxes gives the last pixel's near edge, so a thin object would have no area.
        boxes = masks_to_boxes(masks) + torch.tensor([0, 0, 1, 1])
        target = {"labels": torch.tensor(image.labels), "masks": masks, "boxes": boxes}
        return to_tensor(read_image(image.path, image.size)), target


def find_images(folder, entries):
    """The images that can be read, by their id as text."""
    if len({str(entry["id"]) for entry in entries}) < len(entries):
        raise ValueError("two images have the same id")

    images, skipped = {}, defaultdict(list)
    for entry in entries:
        try:
            path = folder / entry["file_name"].replace("\\", "/")  # it may come from Windows
            size = int(float(entry["width"])), int(float(entry["height"]))
            read_image(path, size)  # a broken file should show now, and not hours into training
        except Exception as error:
            skipped[repr(error)].append(entry.get("file_name"))
        else:
            images[str(entry["id"])] = LabelledImage(path, size)
    report_skipped(skipped, len(entries), "images")
    return images


def add_objects(images, labels, annotations):
    """Give each image the label and the mask of each of its usable annotations."""
    skipped = defaultdict(list)
    for index, annotation in enumerate(annotations):
        try:
            add_object(images, labels, annotation)
        except Exception as error:
            skipped[repr(error)].append(f"annotations[{index}]")
    report_skipped(skipped, len(annotations), "annotations")


def add_object(images, labels, annotation):
    image = images.get(str(annotation["image_id"]))
    if image is None:
        raise ValueError("it has no usable image")
    label = labels.get(str(annotation["category_id"]))
    if label is None:
        raise ValueError("its category is not among the categories")
    mask = read_mask(annotation.get("segmentation") or [], *image.size)
    if annotation.get("iscrowd") in (1, "1"):
        raise ValueError("it is a crowd")
    if rle.area(mask) == 0:
        raise ValueError("its mask is empty")
    image.labels.append(label)
    image.masks.append(mask)


def report_skipped(skipped, total, kind):
    """Print one line for each reason, with the first entry that was skipped for it."""
    for reason, names in skipped.items():
        print(f"skipped {len(names)} of {total} {kind}, first {names[0]}: {reason}")


def read_image(path, size):
    """The image in 8-bit RGB, turned the way it was when it was labelled."""
    with Image.open(path) as stored:
        # Most labelling tools turn a photograph upright by its EXIF tag. The stated size gives
        # away a tool that did not.
        upright = ImageOps.exif_transpose(stored)
        image = upright if upright.size == size else stored
        if image.size != size:
            raise ValueError(f"its width and height are {stored.size}, not {size}")
        if "I" in image.mode:  # 16-bit grey, which convert("RGB") would clip instead of scaling
            image = image.convert("I").point(lambda value: value / 257)
        return image.convert("RGB")


def read_mask(segmentation, width, height):
    """Compressed run lengths, from any of COCO's three forms of a mask.

    pycocotools trusts its input, and can crash on a bad mask. So the forms are checked here.
    """
    if isinstance(segmentation, list):
        return mask_from_polygons(segmentation, width, height)
    return mask_from_run_lengths(segmentation, width, height)


def mask_from_polygons(polygons, width, height):
    """Each polygon is a flat list: x, y, x, y, and so on."""
    polygons = [
        [float(coordinate) for coordinate in polygon]
        for polygon in polygons
        if len(polygon) >= 6 and len(polygon) % 2 == 0
    ]
    farthest = 10 * (width + height)
    near = all(abs(coordinate) < farthest for polygon in polygons for coordinate in polygon)
    if not (polygons and near):
        raise ValueError("it has no polygon of three or more x, y pairs near its image")
    return rle.merge(rle.frPyObjects(polygons, height, width))


def mask_from_run_lengths(segmentation, width, height):
    """The counts are a list of run lengths, or a string if they are compressed already."""
    size, counts = [int(side) for side in segmentation["size"]], segmentation["counts"]
    if size != [height, width]:
        raise ValueError("its run lengths do not fit its image")
    if isinstance(counts, str):
        return {"size": size, "counts": counts}

    counts = [abs(int(count)) for count in counts]
    if sum(counts) != height * width:
        raise ValueError("its run lengths do not fit its image")
    return rle.frPyObjects({"size": size, "counts": counts}, height, width)
