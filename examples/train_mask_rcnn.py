"""Fine-tune Mask R-CNN on a COCO-format folder, repeatably, and print the weights' hash.

Nothing here mentions xpu-compile-enable: installing it is enough. Needs pycocotools.
"""

import argparse
import hashlib
import itertools
import json
import os
import sys
from pathlib import Path

import torch
from PIL import Image
from pycocotools import mask as rle
from torchvision.models.detection import faster_rcnn, mask_rcnn, maskrcnn_resnet50_fpn
from torchvision.ops import masks_to_boxes
from torchvision.transforms.functional import to_tensor


def read_mask(shape, height, width):
    """COCO has polygons, run lengths and compressed run lengths. Return the last."""
    if not shape:
        raise ValueError("it has no segmentation, and Mask R-CNN needs masks")
    if isinstance(shape, list):
        if any(len(polygon) < 6 or len(polygon) % 2 for polygon in shape):
            raise ValueError("a polygon needs three or more x, y pairs")
        for value in itertools.chain(*shape):
            if not (isinstance(value, (int, float)) and abs(value) < 10 * (height + width)):
                raise ValueError(f"a polygon has {value!r}, which is no coordinate of its image")
        return rle.merge(rle.frPyObjects(shape, height, width))
    if shape["size"] != [height, width]:
        raise ValueError(f"its mask is {shape['size']}, but its image is {[height, width]}")
    if isinstance(shape["counts"], str):
        return shape
    if sum(map(abs, shape["counts"])) != height * width:
        raise ValueError("its run lengths do not add up to the image's area")
    return rle.frPyObjects(shape, height, width)


def read_coco(folder, annotations):
    """Each image's path with its objects, as (label, mask); and the number of classes."""
    place = "the top level"
    try:
        coco = json.loads(annotations.read_bytes())
        ids = sorted({category["id"] for category in coco["categories"]})
        labels = {id: label for label, id in enumerate(ids, start=1)}  # 0 is the background
        entries, notes, images = coco["images"], coco["annotations"], {}
        for index, entry in enumerate(entries):
            place = f"images[{index}]"
            path, stated = folder / entry["file_name"], (entry["width"], entry["height"])
            with Image.open(path) as image:
                if image.size != stated:
                    raise ValueError(f"its width and height are {stated}, not {image.size}")
            if entry["id"] in images:
                raise ValueError(f"an earlier image has the id {entry['id']!r} too")
            images[entry["id"]] = path, (image.height, image.width), []
        for index, note in enumerate(notes):
            place = f"annotations[{index}]"
            for key, known in ("image_id", images), ("category_id", labels):
                if note[key] not in known:
                    raise ValueError(f"its {key}, {note[key]!r}, is not listed")
            _, size, objects = images[note["image_id"]]
            mask = read_mask(note.get("segmentation"), *size)
            if note.get("iscrowd") not in (1, "1") and rle.area(mask):
                objects.append((labels[note["category_id"]], mask))
    except (OSError, ValueError, TypeError, KeyError, OverflowError) as error:
        problem = f"{error} is missing" if isinstance(error, KeyError) else error
        sys.exit(f"{annotations}: cannot read {place} as COCO: {problem}")
    examples = [(path, objects) for path, _, objects in images.values() if objects]
    if not examples:
        sys.exit(f"{annotations}: no image has an object to learn from")
    return examples, len(labels) + 1


def load(path, objects, device):
    labels, encoded = zip(*objects)
    masks = torch.from_numpy(rle.decode(list(encoded))).permute(2, 0, 1)
    boxes = masks_to_boxes(masks) + torch.tensor([0, 0, 1, 1])  # to the last pixel's far edge
    target = {"labels": torch.tensor(labels), "masks": masks, "boxes": boxes}
    image = to_tensor(Image.open(path).convert("RGB"))
    return image.to(device), {key: value.to(device) for key, value in target.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where the images are")
    parser.add_argument("--annotations", type=Path, help="default: FOLDER/annotations.json")
    parser.add_argument("--pretrained", action="store_true", help="download weights to start from")
    parser.add_argument("--steps", type=int, default=100, help="each takes one image")
    parser.add_argument("--size", type=int, default=800, help="scale the short side to this")
    args = parser.parse_args()
    if args.steps < 1 or args.size < 64:
        parser.error("--steps must be at least 1, and --size at least 64")
    examples, classes = read_coco(args.folder, args.annotations or args.folder / "annotations.json")

    device = next(name for name in ("xpu", "cuda", "cpu") if getattr(torch, name).is_available())
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")  # older torch needs it on CUDA
    torch.use_deterministic_algorithms(True)
    torch.manual_seed(0)
    model = maskrcnn_resnet50_fpn(
        weights="DEFAULT" if args.pretrained else None, weights_backbone=None, min_size=args.size
    )
    model.roi_heads.box_predictor = faster_rcnn.FastRCNNPredictor(1024, classes)
    model.roi_heads.mask_predictor = mask_rcnn.MaskRCNNPredictor(256, 256, classes)
    model.to(device).train()
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3, momentum=0.9)

    count = sum(len(objects) for _, objects in examples)
    print(f"training on {device}: {len(examples)} images, {count} objects")
    order = torch.utils.data.RandomSampler(examples, num_samples=args.steps)
    for step, index in enumerate(order, start=1):
        image, target = load(*examples[index], device)
        loss = sum(model([image], [target]).values())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        print(f"step {step}: loss {loss.item():.4f}", flush=True)

    digest = hashlib.sha256()
    for tensor in model.state_dict().values():
        digest.update(tensor.cpu().numpy().tobytes())
    print(f"weights: {digest.hexdigest()}")


if __name__ == "__main__":
    main()
