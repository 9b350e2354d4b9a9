"""Fine-tune Mask R-CNN on a COCO-format folder, repeatably, and save it. Needs pycocotools."""

import argparse
import json
import os
from hashlib import sha256
from pathlib import Path

import torch
from numpy.random import default_rng
from PIL import Image, ImageOps
from pycocotools import mask as rle
from torchvision import ops, transforms
from torchvision.models.detection import faster_rcnn, mask_rcnn, maskrcnn_resnet50_fpn


def read_image(path, size):
    """Upright, as labelling tools show it, unless only the stored pixels have the stated size."""
    with Image.open(path) as stored:
        image = upright if (upright := ImageOps.exif_transpose(stored)).size == size else stored
        if image.size != size:
            raise ValueError(f"its width and height are {stored.size}, not {size}")
        narrow = image.convert("I").point(lambda v: v / 257) if "I" in image.mode else image
        return narrow.convert("RGB")


def read_mask(shape, width, height):
    """COCO has polygons, run lengths and compressed run lengths. Return the last."""
    if isinstance(shape, list):
        polygons = [[*map(float, p)] for p in shape if len(p) >= 6 and len(p) % 2 == 0]
        if not polygons or not all(abs(v) < 10 * (height + width) for p in polygons for v in p):
            raise ValueError("it has no polygon of three or more x, y pairs near its image")
        return rle.merge(rle.frPyObjects(polygons, height, width))
    runs = None if isinstance(shape["counts"], str) else [abs(int(n)) for n in shape["counts"]]
    mask = {"size": [height, width], "counts": runs or shape["counts"]}
    if [*map(int, shape["size"])] != mask["size"] or (runs and sum(runs) != height * width):
        raise ValueError("its run lengths do not fit its image")
    return rle.frPyObjects(mask, height, width) if runs else mask


def read_coco(folder, coco):
    """Each usable image's path and size with its objects, as (label, mask); and the class count."""
    labels = {str(id): n for n, id in enumerate(sorted({c["id"] for c in coco["categories"]}), 1)}
    if len({str(entry["id"]) for entry in coco["images"]}) < len(coco["images"]):
        raise ValueError("two images have the same id")
    images, skipped = {}, {}
    for entry in coco["images"]:
        try:
            path = folder / entry["file_name"].replace("\\", "/")
            size = int(float(entry["width"])), int(float(entry["height"]))
            images[str(entry["id"])] = path, read_image(path, size).size, []
        except Exception as error:
            skipped.setdefault(("images", repr(error)), []).append(entry.get("file_name"))
    for index, note in enumerate(coco["annotations"]):
        try:
            image, label = images.get(str(note["image_id"])), labels.get(str(note["category_id"]))
            mask = image and read_mask(note.get("segmentation") or [], *image[1])
            if note.get("iscrowd") in (1, "1") or not (image and label and rle.area(mask)):
                raise ValueError("it is a crowd, is empty, or has no usable image or category")
            image[2].append((label, mask))
        except Exception as error:
            skipped.setdefault(("annotations", repr(error)), []).append(f"annotations[{index}]")
    for (kind, why), at in skipped.items():
        print(f"skipped {len(at)} of {len(coco[kind])} {kind}, first {at[0]}: {why}")
    if not (examples := [image for image in images.values() if image[2]]):
        raise ValueError("no image has an object to learn from")
    return examples, len(labels) + 1  # label 0 is the background


def load(path, size, objects, device):
    labels, encoded = zip(*objects)
    masks = torch.from_numpy(rle.decode(list(encoded))).permute(2, 0, 1).to(device)
    boxes = ops.masks_to_boxes(masks) + masks.new_tensor([0, 0, 1, 1])  # to the pixels' far edges
    target = {"labels": torch.tensor(labels, device=device), "masks": masks, "boxes": boxes}
    return [transforms.ToTensor()(read_image(path, size)).to(device)], [target]


def main():
    found = next(name for name in ("xpu", "cuda", "cpu") if getattr(torch, name).is_available())
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where the images are")
    parser.add_argument("--annotations", type=Path, help="default: FOLDER/annotations.json")
    parser.add_argument("--pretrained", action="store_const", const="DEFAULT", help="from COCO")
    parser.add_argument("--steps", type=int, default=100, help="in all; each takes one image")
    parser.add_argument("--size", type=int, default=800, help="scale the short side to this")
    parser.add_argument("--seed", type=int, default=0, help="of all that is random")
    parser.add_argument("--device", default=found, help=f"default: {found}")
    parser.add_argument("--output", type=Path, default="mask_rcnn.pt", help="default: %(default)s")
    parser.add_argument("--resume", type=Path, help="an output to go on from, with its settings")
    args = parser.parse_args()
    if args.steps < 1 or args.size < 64 or args.seed < 0:
        parser.error("needs --steps >= 1, --size >= 64 and --seed >= 0")
    if args.output.is_dir() or not args.output.parent.is_dir():
        parser.error("--output must name a file in a folder that exists")
    file = args.annotations or args.folder / "annotations.json"
    try:
        examples, classes = read_coco(args.folder, json.loads(file.read_bytes()))
    except Exception as error:
        raise SystemExit(f"cannot read {file} as COCO: {type(error).__name__}: {error}") from None

    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")  # older torch needs it on CUDA
    torch.use_deterministic_algorithms(True)
    state = {"step": 0, "seed": args.seed, "size": args.size, "pretrained": args.pretrained}
    if args.resume:
        state.update(torch.load(args.resume, "cpu", weights_only=True))
    torch.manual_seed(state["seed"])
    weights, size = state["pretrained"], state["size"]
    net = maskrcnn_resnet50_fpn(weights=weights, weights_backbone=None, min_size=size)
    net.roi_heads.box_predictor = faster_rcnn.FastRCNNPredictor(1024, classes)
    net.roi_heads.mask_predictor = mask_rcnn.MaskRCNNPredictor(256, 256, classes)
    optimizer = torch.optim.SGD(net.to(args.device).parameters(), lr=1e-3, momentum=0.9)
    if args.resume:
        net.load_state_dict(state["model"])
        optimizer.load_state_dict(state["optimizer"])
    count = sum(len(objects) for *_, objects in examples)
    print(f"training on {args.device}: {len(examples)} images, {count} objects")
    for step in range(state["step"], args.steps):
        # All that is random follows from the seed and the step, so no random state needs saving.
        order = default_rng([state["seed"], step // len(examples)]).permutation(len(examples))
        torch.manual_seed(default_rng([state["seed"], step]).integers(2**63))
        loss = sum(net(*load(*examples[order[step % len(order)]], args.device)).values())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        print(f"step {step + 1}: loss {loss.item():.4f}", flush=True)

    state.update(model=net.cpu().state_dict(), optimizer=optimizer.state_dict())
    torch.save({**state, "step": max(state["step"], args.steps)}, args.output)
    print("weights:", sha256(b"".join(t.numpy() for t in state["model"].values())).hexdigest())


if __name__ == "__main__":
    main()
