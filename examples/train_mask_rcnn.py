"""Fine-tune Mask R-CNN on a COCO-format folder, repeatably, and save it. Needs pycocotools.

The same command always gives the same weights, and so does the same run split by --resume.
The script never mentions the plugin: it only sets its seeds and turns determinism on.
"""

import argparse
import hashlib
import os
import sys
from pathlib import Path

import numpy as np
import torch
from torchvision.models.detection import maskrcnn_resnet50_fpn
from torchvision.models.detection.faster_rcnn import FastRCNNPredictor
from torchvision.models.detection.mask_rcnn import MaskRCNNPredictor

sys.path.insert(0, str(Path(__file__).parent))  # `python -m` and `python -I` would not look there
from coco_folder import CocoFolder


def main():
    args = parse_arguments()
    dataset = open_dataset(args.folder, args.annotations or args.folder / "annotations.json")

    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")  # older torch needs it on CUDA
    torch.use_deterministic_algorithms(True)

    # A resumed run takes its settings from the checkpoint, whatever the command line says.
    checkpoint = {"step": 0, "seed": args.seed, "size": args.size, "pretrained": args.pretrained}
    if args.resume:
        checkpoint.update(torch.load(args.resume, map_location="cpu", weights_only=True))
    seed = checkpoint["seed"]

    torch.manual_seed(seed)
    model = build_model(dataset.class_count, checkpoint["size"], checkpoint["pretrained"])
    model.to(args.device)
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3, momentum=0.9)
    if args.resume:
        model.load_state_dict(checkpoint["model"])
        optimizer.load_state_dict(checkpoint["optimizer"])

    print(f"training on {args.device}: {len(dataset)} images, {dataset.object_count} objects")
    for step in range(checkpoint["step"], args.steps):
        # All that is random follows from the seed and the step, so no random state needs saving.
        image, target = dataset[image_for_step(seed, step, len(dataset))]
        torch.manual_seed(seed_for_step(seed, step))
        loss = train_on(image, target, model, optimizer, args.device)
        checkpoint["step"] = step + 1
        print(f"step {step + 1}: loss {loss:.4f}", flush=True)

    checkpoint.update(model=model.cpu().state_dict(), optimizer=optimizer.state_dict())
    torch.save(checkpoint, args.output)
    print("weights:", hash_of(checkpoint["model"]))


def parse_arguments():
    device = next(name for name in ("xpu", "cuda", "cpu") if getattr(torch, name).is_available())
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where the images are")
    parser.add_argument("--annotations", type=Path, help="default: FOLDER/annotations.json")
    parser.add_argument(
        "--pretrained",
        action="store_const",
        const="DEFAULT",  # torchvision's name for its best weights
        help="start from torchvision's weights for COCO",
    )
    parser.add_argument(
        "--steps",
        type=int,
        default=100,
        help="the step to stop at; each takes one image (default: %(default)s)",
    )
    parser.add_argument(
        "--size",
        type=int,
        default=800,
        help="scale each image's short side to this (default: %(default)s)",
    )
    parser.add_argument("--seed", type=int, default=0, help="default: %(default)s")
    parser.add_argument("--device", default=device, help="default: %(default)s")
    parser.add_argument("--output", type=Path, default="mask_rcnn.pt", help="default: %(default)s")
    parser.add_argument(
        "--resume", type=Path, help="go on from an earlier --output, with that run's settings"
    )

    args = parser.parse_args()
    if args.steps < 1 or args.size < 64 or args.seed < 0:
        parser.error("needs --steps >= 1, --size >= 64 and --seed >= 0")
    if args.output.is_dir() or not args.output.parent.is_dir():
        parser.error("--output must name a file in a folder that exists")
    return args


def open_dataset(folder, annotation_file):
    try:
        return CocoFolder(folder, annotation_file)
    except Exception as error:
        sys.exit(f"cannot read {annotation_file} as COCO: {type(error).__name__}: {error}")


def build_model(class_count, short_side, weights):
    """torchvision's Mask R-CNN, with new last layers for the data set's classes."""
    model = maskrcnn_resnet50_fpn(weights=weights, weights_backbone=None, min_size=short_side)
    model.roi_heads.box_predictor = FastRCNNPredictor(in_channels=1024, num_classes=class_count)
    model.roi_heads.mask_predictor = MaskRCNNPredictor(
        in_channels=256, dim_reduced=256, num_classes=class_count
    )
    return model


def image_for_step(seed, step, image_count):
    """Each epoch goes through all the images once, in an order of its own."""
    epoch, position = divmod(step, image_count)
    return np.random.default_rng([seed, epoch]).permutation(image_count)[position]


def seed_for_step(seed, step):
    """The model draws random numbers in every step, to choose which boxes it learns from."""
    return np.random.default_rng([seed, step]).integers(2**63)


def train_on(image, target, model, optimizer, device):
    """Take one step of the optimizer, and return the loss."""
    target = {name: tensor.to(device) for name, tensor in target.items()}
    losses = model([image.to(device)], [target])
    loss = sum(losses.values())
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    return loss.item()


def hash_of(weights):
    """Two runs print the same hash only if their weights agree in every bit."""
    digest = hashlib.sha256()
    for tensor in weights.values():
        digest.update(tensor.numpy().tobytes())
    return digest.hexdigest()


if __name__ == "__main__":
    main()
