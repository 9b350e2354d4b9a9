"""Vision transformers with random weights. `models.py` and `attention.py` train them."""

from __future__ import annotations

import torch
from more_models import Parts
from torch import Tensor, nn

_CLASSES = 21
_THIN_ENCODER = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}


def _own_loss(model: nn.Module, images: Tensor, labels: Tensor) -> Tensor:
    return model(pixel_values=images, labels=labels).loss


def _classifying(model: nn.Module, count: int, side: int) -> Parts:
    return model, (torch.randn(count, 3, side, side), torch.randint(_CLASSES, (count,))), _own_loss


def vit(small: bool, count: int = 32) -> Parts:
    """ViT-B/16 at 224 pixels."""
    from transformers import ViTConfig, ViTForImageClassification

    thin = {**_THIN_ENCODER, "intermediate_size": 32, "image_size": 48} if small else {}
    config = ViTConfig(num_labels=_CLASSES, **thin)
    return _classifying(ViTForImageClassification(config), 2 if small else count, config.image_size)


def dinov2(small: bool, count: int) -> Parts:
    """DINOv2-B at 518 pixels."""
    from transformers import Dinov2Config, Dinov2ForImageClassification

    count, side, thin = (2, 42, _THIN_ENCODER) if small else (count, 518, {})
    config = Dinov2Config(num_labels=_CLASSES, image_size=side, patch_size=14, **thin)
    return _classifying(Dinov2ForImageClassification(config), count, side)


def segformer(small: bool, count: int = 8) -> Parts:
    """SegFormer-B0 at 512 pixels."""
    from transformers import SegformerConfig, SegformerForSemanticSegmentation

    thin = {"depths": [1] * 4, "decoder_hidden_size": 16}
    count, side, thin = (2, 64, thin) if small else (count, 512, {})
    model = SegformerForSemanticSegmentation(SegformerConfig(num_labels=_CLASSES, **thin))
    batch = torch.randn(count, 3, side, side), torch.randint(_CLASSES, (count, side, side))
    return model, batch, _own_loss


BUILDERS = (vit, segformer)
