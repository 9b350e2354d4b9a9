"""Whole models with random weights, each with a seeded batch and its loss. Nothing is downloaded.

A small model keeps its architecture's operators, and is thin enough to train on a CPU.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import attention_models
import more_models
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only
from torchvision import ops
from torchvision.models import detection, segmentation
from torchvision.models.detection import faster_rcnn, keypoint_rcnn, mask_rcnn
from torchvision.models.detection.backbone_utils import BackboneWithFPN

THIN = 16  # channels
CLASSES = 21
KEYPOINTS = 17
IGNORED_PIXEL = 255

_sgd = partial(torch.optim.SGD, lr=1e-3, momentum=0.9)
_adamw = partial(torch.optim.AdamW, lr=1e-4)


class Task(NamedTuple):
    model: nn.Module
    batch: tuple[Any, Any]  # images and targets
    loss: Callable[[nn.Module, Any, Any], Tensor]  # takes the model, images and targets
    optimizer: Callable[..., torch.optim.Optimizer]  # takes the parameters


def build(name: str, *, small: bool, device: torch.device | str = "cpu") -> Task:
    """The same weights and batch at every call. It seeds torch's random generators."""
    torch.manual_seed(0)
    task = _BUILDERS[name](small)
    batch = tree_map_only(Tensor, lambda tensor: tensor.to(device), task.batch)
    return task._replace(model=task.model.to(device).train(), batch=batch)


def _random_boxes(count: int) -> Tensor:
    """Corners, as fractions of the image's sides."""
    sides = 0.1 + 0.4 * torch.rand(count, 2)
    corner = (1 - sides) * torch.rand(count, 2)
    return torch.cat([corner, corner + sides], dim=1)


def _thin_stages(count: int) -> list[nn.Module]:
    """Layers that each halve the size of the map."""
    return [ops.Conv2dNormActivation(THIN if i else 3, THIN, stride=2) for i in range(count)]


def rcnn_target(height: int, width: int, count: int) -> dict[str, Tensor]:
    boxes = _random_boxes(count) * torch.tensor([width, height, width, height])
    masks = torch.zeros(count, height, width, dtype=torch.uint8)
    for mask, (left, top, right, bottom) in zip(masks, boxes.int().tolist()):
        mask[top:bottom, left : (left + right) // 2] = 1
    points = torch.lerp(boxes[:, None, :2], boxes[:, None, 2:], torch.rand(count, KEYPOINTS, 2))
    return {
        "boxes": boxes,
        "labels": torch.ones(count, dtype=torch.int64),
        "masks": masks,
        "keypoints": F.pad(points, (0, 1), value=1),  # all are visible
    }


def _rcnn_task(model: nn.Module, small: bool, without: str) -> Task:
    height, width, objects = (64, 96, 2) if small else (800, 1216, 8)
    targets = [rcnn_target(height, width, objects) for _ in range(2)]
    for target in targets:
        del target[without]
    images = list(torch.rand(2, 3, height, width))
    return Task(model, (images, targets), lambda model, *batch: sum(model(*batch).values()), _sgd)


def _thin_rcnn_parts() -> dict[str, Any]:
    levels = {str(stage): str(stage - 1) for stage in range(1, 5)}
    return {
        "backbone": BackboneWithFPN(nn.Sequential(*_thin_stages(5)), levels, [THIN] * 4, THIN),
        "box_head": faster_rcnn.TwoMLPHead(THIN * 7 * 7, THIN),
        "box_predictor": faster_rcnn.FastRCNNPredictor(THIN, num_classes=2),
        "min_size": 64,
        "max_size": 96,
        "rpn_pre_nms_top_n_train": 50,
        "rpn_post_nms_top_n_train": 20,
        "box_batch_size_per_image": 16,
    }


def _mask_rcnn(small: bool) -> Task:
    if small:
        model = detection.MaskRCNN(
            **_thin_rcnn_parts(),
            mask_head=mask_rcnn.MaskRCNNHeads(THIN, [THIN], dilation=1),
            mask_predictor=mask_rcnn.MaskRCNNPredictor(THIN, THIN, num_classes=2),
        )
    else:
        model = detection.maskrcnn_resnet50_fpn(weights_backbone=None)
    return _rcnn_task(model, small, without="keypoints")


def _keypoint_rcnn(small: bool) -> Task:
    if small:
        model = detection.KeypointRCNN(
            **_thin_rcnn_parts(),
            keypoint_head=keypoint_rcnn.KeypointRCNNHeads(THIN, [THIN]),
            keypoint_predictor=keypoint_rcnn.KeypointRCNNPredictor(THIN, KEYPOINTS),
        )
    else:
        model = detection.keypointrcnn_resnet50_fpn(weights_backbone=None)
    return _rcnn_task(model, small, without="masks")


def _segmentation_task(model: nn.Module, small: bool) -> Task:
    count, side = (2, 48) if small else (8, 520)
    labels = torch.randint(CLASSES + 1, (count, side, side))
    labels[labels == CLASSES] = IGNORED_PIXEL

    def loss(model: nn.Module, images: Tensor, labels: Tensor) -> Tensor:
        heads = model(images).values()
        return sum(F.cross_entropy(head, labels, ignore_index=IGNORED_PIXEL) for head in heads)

    return Task(model, (torch.randn(count, 3, side, side), labels), loss, _sgd)


def _deeplabv3(small: bool) -> Task:
    if small:
        model = segmentation.deeplabv3_mobilenet_v3_large(weights_backbone=None, aux_loss=True)
    else:
        model = segmentation.deeplabv3_resnet50(weights_backbone=None, aux_loss=True)
    return _segmentation_task(model, small)


def _lraspp(small: bool) -> Task:
    return _segmentation_task(segmentation.lraspp_mobilenet_v3_large(weights_backbone=None), small)


def _detr_task(model: nn.Module, count: int, height: int, width: int) -> Task:
    labels = [
        {
            "class_labels": torch.randint(CLASSES, (8,)),
            "boxes": ops.box_convert(_random_boxes(8), "xyxy", "cxcywh"),
        }
        for _ in range(count)
    ]

    def loss(model: nn.Module, images: Tensor, labels: list[dict[str, Tensor]]) -> Tensor:
        return model(pixel_values=images, labels=labels).loss

    return Task(model, (torch.randn(count, 3, height, width), labels), loss, _adamw)


_THIN_RESNET = {"embedding_size": THIN, "hidden_sizes": [THIN] * 4, "depths": [1] * 4}
_THIN_TRANSFORMER = {
    "d_model": 32,
    "encoder_ffn_dim": 32,
    "decoder_ffn_dim": 32,
    "encoder_layers": 1,
    "decoder_layers": 2,
    "num_queries": 12,
}


def _rt_detr(small: bool) -> Task:
    from transformers import RTDetrConfig, RTDetrForObjectDetection, RTDetrResNetConfig

    thin = {
        **_THIN_TRANSFORMER,
        "encoder_hidden_dim": 32,
        "encoder_in_channels": [THIN] * 3,
        "decoder_in_channels": [32] * 3,
        "num_denoising": 16,
    }
    backbone = RTDetrResNetConfig(out_indices=[2, 3, 4], **(_THIN_RESNET if small else {}))
    config = RTDetrConfig(backbone_config=backbone, num_labels=CLASSES, **(thin if small else {}))
    return _detr_task(RTDetrForObjectDetection(config), *((2, 64, 64) if small else (4, 640, 640)))


def _deformable_detr(small: bool) -> Task:
    from transformers import DeformableDetrConfig, DeformableDetrForObjectDetection, ResNetConfig

    config = DeformableDetrConfig(
        backbone_config=ResNetConfig(out_indices=[2, 3, 4], **(_THIN_RESNET if small else {})),
        num_labels=CLASSES,
        **(_THIN_TRANSFORMER if small else {}),
    )
    model = DeformableDetrForObjectDetection(config)
    return _detr_task(model, *((2, 64, 96) if small else (2, 800, 1216)))


def _with_adamw(parts: Callable[[bool], more_models.Parts], small: bool) -> Task:
    return Task(*parts(small), _adamw)


_BUILDERS = {
    "mask_rcnn": _mask_rcnn,
    "keypoint_rcnn": _keypoint_rcnn,
    "deeplabv3": _deeplabv3,
    "lraspp": _lraspp,
    "rt_detr": _rt_detr,
    "deformable_detr": _deformable_detr,
    **{
        parts.__name__: partial(_with_adamw, parts)
        for parts in (*more_models.BUILDERS, *attention_models.BUILDERS)
    },
}
NAMES = tuple(_BUILDERS)
