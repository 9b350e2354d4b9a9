"""Train model zoo configs, thinned, as a harness does: with no trainer and no EventStorage."""

import contextlib
import hashlib
import json
import sys

import torch
from detectron2 import model_zoo
from detectron2.modeling import build_model
from detectron2.structures import BitMasks, Boxes, Instances
from detectron2.utils.events import EventStorage

from xpu_compile_enable.testing import simulate_xpu

CONFIGS = (
    "COCO-InstanceSegmentation/mask_rcnn_R_50_FPN_1x.yaml",
    "COCO-Detection/faster_rcnn_R_50_C4_1x.yaml",
)
THIN = {
    "MODEL.DEVICE": "xpu",
    "MODEL.PIXEL_STD": [57.0] * 3,  # the zoo's 1 suits only its pretrained weights
    "MODEL.RESNETS.NORM": "BN",  # so does frozen batch norm
    "MODEL.RESNETS.STEM_OUT_CHANNELS": 8,
    "MODEL.RESNETS.RES2_OUT_CHANNELS": 8,
    "MODEL.RESNETS.WIDTH_PER_GROUP": 2,
    "MODEL.FPN.OUT_CHANNELS": 8,
    "MODEL.RPN.PRE_NMS_TOPK_TRAIN": 50,
    "MODEL.RPN.POST_NMS_TOPK_TRAIN": 20,
    "MODEL.ROI_HEADS.BATCH_SIZE_PER_IMAGE": 8,
    "MODEL.ROI_BOX_HEAD.FC_DIM": 16,
    "MODEL.ROI_MASK_HEAD.CONV_DIM": 8,
}


def example():
    masks = torch.zeros(2, 64, 96, dtype=torch.bool)
    masks[0, 8:40, 5:30] = masks[1, 20:60, 50:90] = True
    instances = Instances(
        (64, 96),
        gt_boxes=Boxes(torch.tensor([[4.5, 6.3, 41.2, 44.9], [40.1, 18.7, 92.4, 61.0]])),
        gt_classes=torch.tensor([3, 17]),
        gt_masks=BitMasks(masks),
    )
    return {"image": 255 * torch.rand(3, 64, 96), "instances": instances}


def weights_hash(model):
    flat = torch.cat([parameter.detach().cpu().flatten() for parameter in model.parameters()])
    assert flat.isfinite().all()
    return hashlib.sha256(flat.numpy()).hexdigest()


def train(config, dtype):
    torch.manual_seed(0)
    settings = model_zoo.get_config(config)
    settings.merge_from_list([item for pair in THIN.items() for item in pair])
    model, batch = build_model(settings), [example(), example()]
    untrained = weights_hash(model)
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3, momentum=0.9)
    for _ in range(2):
        optimizer.zero_grad()
        with torch.autocast("xpu", torch.bfloat16, enabled=dtype == "bfloat16"):
            losses = model(batch)
        sum(losses.values()).backward()
        optimizer.step()
    assert weights_hash(model) != untrained
    return weights_hash(model)


simulate_xpu()
torch.use_deterministic_algorithms(True)
with EventStorage() if "--in-storage" in sys.argv else contextlib.nullcontext():
    hashes = [train(config, dtype) for config in CONFIGS for dtype in ("float32", "bfloat16")]
print(
    json.dumps(
        {"hashes": hashes, "our_roi_align": "xpu_compile_enable.ops.roi_align" in sys.modules}
    )
)
