"""Does `audit` raise a false alarm on the models at their full width, depth and image size?

Each trains one step on the first two members of its batch, with the settings of `--seed`. The
medical volumes are cropped.
"""

from __future__ import annotations

import functools
import gc
import itertools
import time
import traceback
from typing import Any

import audit
import measuring
import models
import torch

MEMBERS = 2
# A whole volume is judged in one piece, which takes a single core many minutes.
CROPPED, VOLUME_SIDE = ("basic_unet", "voxelmorph"), 64
SLOWEST = ("keypoint_rcnn", "mask_rcnn", "deformable_detr", "deeplabv3", "s3d")


def shortened(name: str, device: str) -> models.Task:
    task = models.build(name, small=False, device=device)
    batch = [part[:MEMBERS] for part in task.batch]
    if name in CROPPED:
        batch = [part[..., :VOLUME_SIDE, :VOLUME_SIDE, :VOLUME_SIDE].clone() for part in batch]
    return task._replace(batch=tuple(batch))


def run_case(device: str, threads: int, case: tuple[str, str]) -> tuple[str, dict[str, Any]]:
    name, precision = case
    torch.set_num_threads(threads)
    audit.set_up(device, precision)
    start = time.perf_counter()
    try:
        row = audit.row_of(audit.audited(audit.stepper(shortened(name, device), device, precision)))
    except Exception as error:  # the other cases are still worth having
        traceback.print_exc()
        row = {"error": repr(error)}
    gc.collect()
    getattr(torch, device).empty_cache()  # for the other processes
    return f"{name}/{precision}", {**row, "seconds": round(time.perf_counter() - start)}


def main() -> None:
    parser = measuring.parser_for(__doc__)
    parser.add_argument("--models", nargs="+", choices=models.NAMES, default=models.NAMES)
    parser.add_argument(
        "--precisions", nargs="+", choices=audit.PRECISIONS, default=audit.PRECISIONS
    )
    parser.add_argument("--processes", type=int, help="by default, one for each core")
    parser.add_argument("--threads", type=int, default=1, help="in each process")
    args = parser.parse_args()
    names = sorted(args.models, key=lambda name: name not in SLOWEST)
    cases = itertools.product(names, args.precisions)
    audit.run_all(args, functools.partial(run_case, args.device, args.threads), cases)


if __name__ == "__main__":
    main()
