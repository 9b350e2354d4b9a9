"""Training on the simulated XPU gives what the CPU gives."""

import copy
from functools import partial

import pytest
import torch
from torch import nn, optim
from torchvision.models import detection, segmentation
from torchvision.models.detection.anchor_utils import AnchorGenerator


def trained(model, inputs, make_optimizer, device):
    model = copy.deepcopy(model).to(device)
    optimizer = make_optimizer(model.parameters(), lr=0.1)
    scaler = torch.amp.GradScaler(device)
    for _ in range(2):
        optimizer.zero_grad()
        for batch in inputs.to(device):  # Two backward passes, so that gradients accumulate.
            scaler.scale(model(batch).square().mean()).backward()
        scaler.step(optimizer)
        scaler.update()
    return [(weight, weight.grad) for weight in model.parameters()]


def assert_trains_as_on_the_cpu(*task):
    torch.testing.assert_close(trained(*task, "xpu"), trained(*task, "cpu"), check_device=False)


@pytest.mark.parametrize("foreach", [False, True])
@pytest.mark.parametrize("optimizer", [partial(optim.SGD, momentum=0.9), optim.Adam, optim.AdamW])
def test_optimizers(xpu, optimizer, foreach):
    optimizer = partial(optimizer, foreach=foreach)
    assert_trains_as_on_the_cpu(nn.Linear(3, 2), torch.randn(2, 4, 3), optimizer)


@pytest.mark.skipif(torch.__version__ < "2.6", reason="Intel added sparse kernels in 2.6")
@pytest.mark.parametrize("optimizer", [optim.SGD, optim.Adagrad, optim.SparseAdam])
@pytest.mark.parametrize("table", [nn.Embedding, nn.EmbeddingBag])
def test_sparse_embeddings(xpu, table, optimizer):
    assert_trains_as_on_the_cpu(table(9, 3, sparse=True), torch.randint(9, (2, 4, 3)), optimizer)


def test_grad_scaler_skips_a_step_that_overflows(xpu):
    weight = torch.ones(1, device=xpu, requires_grad=True)
    scaler = torch.amp.GradScaler("xpu", init_scale=4.0)
    scaler.scale(weight.sum() * torch.inf).backward()
    scaler.step(optim.SGD([weight], lr=1))
    scaler.update()
    assert (weight.item(), scaler.get_scale()) == (1, 2)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_autocast(xpu, dtype):
    features = nn.Sequential(nn.Conv2d(2, 4, 1), nn.BatchNorm2d(4), nn.GroupNorm(2, 4))
    attention = nn.TransformerEncoderLayer(4, 2, 8, dropout=0, batch_first=True)
    model = nn.Sequential(features, nn.Flatten(1, 2), attention, nn.Linear(4, 3)).to(xpu)
    images = torch.randn(2, 2, 4, 4, device=xpu)
    with torch.autocast("xpu", dtype):
        logits = model(images)
        loss = nn.functional.cross_entropy(logits[:, 0], torch.tensor([0, 2], device=xpu))
    loss.backward()
    assert (logits.dtype, loss.dtype) == (dtype, torch.float32)
    torch.testing.assert_close(logits.float(), model(images), atol=0.15, rtol=0)
    assert features[0].weight.grad.norm() > 0


def backbone():
    layers = nn.Sequential(nn.Conv2d(3, 4, 4, stride=4), nn.ReLU())
    layers.out_channels = 4
    return layers


def reseed(*_):
    torch.manual_seed(0)


def r_cnn(kind, **heads):
    anchors = AnchorGenerator(((16,),), ((1.0,),))
    box_head = detection.faster_rcnn.TwoMLPHead(4 * 7 * 7, 1024)
    small = {"min_size": 32, "max_size": 32, "box_batch_size_per_image": 4, "box_head": box_head}
    model = kind(backbone(), 2, rpn_anchor_generator=anchors, **small, **heads)
    # The transform draws from the CPU's generator, so sampling would start from different states.
    model.rpn.register_forward_pre_hook(reseed)

    def loss(model, images):
        target = {
            "boxes": torch.tensor([[4.0, 4, 20, 20]]),
            "labels": torch.tensor([1]),
            "masks": torch.ones(1, 32, 32, dtype=torch.uint8).tril(),
            "keypoints": torch.full((1, 17, 3), 9.0),
        }
        target = {name: value.to(images.device) for name, value in target.items()}
        return sum(model(list(images), [target] * len(images)).values())

    return model, loss


def segmenter(model):
    def loss(model, images):
        return nn.functional.cross_entropy(model(images)["out"], (images[:, 0] > 0.5).long())

    return model, loss


def deeplab():
    features = named_features({"1": "out"})
    return segmenter(segmentation.DeepLabV3(features, segmentation.deeplabv3.DeepLabHead(4, 2)))


def named_features(names):
    return segmentation.deeplabv3.IntermediateLayerGetter(backbone(), names)


MODELS = {
    "Mask R-CNN": lambda: r_cnn(detection.MaskRCNN),
    "Keypoint R-CNN": lambda: r_cnn(detection.KeypointRCNN, keypoint_head=nn.Conv2d(4, 512, 1)),
    "DeepLabV3": deeplab,
    "LR-ASPP": lambda: segmenter(
        segmentation.LRASPP(named_features({"0": "low", "1": "high"}), 4, 4, 2)
    ),
}


@pytest.mark.parametrize("name", MODELS)
def test_vision_models(xpu, name, monkeypatch):
    if torch.__version__ < "2.5":  # Intel had no per-pixel loss yet.
        monkeypatch.setenv("PYTORCH_ENABLE_XPU_FALLBACK", "1")
    torch.manual_seed(0)
    model, loss_of = MODELS[name]()
    images = torch.rand(2, 3, 32, 32)
    for module in model.modules():
        if isinstance(module, nn.Dropout):
            module.eval()  # Its CPU and GPU code draw their numbers differently.

    def step(device):
        moved = copy.deepcopy(model).to(device)
        loss = loss_of(moved, images.to(device))
        return loss, torch.autograd.grad(loss, list(moved.parameters()))

    torch.testing.assert_close(step(xpu), step("cpu"), check_device=False, atol=1e-4, rtol=1e-3)
