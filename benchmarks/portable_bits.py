"""Do whole models reach the same bits here, in the portable mode, as in the other settings?

It trains each thin model with dropout on, and runs it in batches of several sizes. With --json, the
digests join those of other settings in that file, under the name that --setting gives.
"""

from __future__ import annotations

import importlib.util
import json
import os
import sys
import tempfile
from typing import Any

import models
import torch
import training
from measuring import parser_for
from torch import Tensor, nn

import xpu_compile_enable as xce
from xpu_compile_enable.cli.verify.portable.trail import digest
from xpu_compile_enable.testing import simulate_xpu

LONG = ("mask_rcnn", "vit", "crnn")  # these also train for --long-steps
OF_MONAI = ("basic_unet", "voxelmorph")
_WITH_WEIGHTS = (nn.Linear, nn.Conv2d, nn.Conv3d, nn.ConvTranspose2d)
PRETRAINED = "facebook/dinov2-small"


def with_dropout(model: nn.Module) -> nn.Module:
    """Turn on the dropout that a model has, and add some before its last layer with weights."""
    for module in model.modules():
        if isinstance(module, nn.Dropout):
            module.p = module.p or 0.1
    *_, last = (each for each in model.modules() if isinstance(each, _WITH_WEIGHTS))
    last.register_forward_pre_hook(
        lambda layer, inputs: nn.functional.dropout(inputs[0], 0.1, layer.training)
    )
    return model


def trained(name: str, device: torch.device, steps: int) -> tuple[nn.Module, Any]:
    model, batch, *rest = models.build(name, small=True, device=device)
    step = training.stepper(with_dropout(model), batch, *rest, device)
    for _ in range(steps):
        step()
    return model, batch


def output_of_one(name: str, model: nn.Module, images: Tensor, place: int) -> Any:
    if name.endswith("rcnn"):
        model.rpn._post_nms_top_n["testing"] = 20  # the default takes a thin model minutes
        return model(list(images))[place]
    if name == "crnn":
        return model(images)[:, place]
    output = model(images, images.flip(2))[0] if name == "voxelmorph" else model(images)
    if isinstance(output, Tensor):
        return output[place]
    return [output[key][place] for key in ("out", "logits", "pred_boxes") if key in output]


@torch.no_grad()
def in_batches(name: str, model: nn.Module, sample: Tensor, sizes: list[int]) -> list[str]:
    """The digest of the sample's output, each time among other neighbours and in another place."""
    digests = []
    for size in sizes:
        images = torch.randn(size, *sample.shape, device=sample.device) * size
        images[size // 2] = sample
        digests.append(digest(output_of_one(name, model.eval(), images, size // 2)))
    return digests


def fine_tuned(source: str, device: torch.device) -> str:
    """The digest of a pretrained DINOv2 after three steps of Trainer."""
    os.environ["USE_HUB_KERNELS"] = "0"  # or transformers downloads kernels for XPU
    import transformers

    transformers.set_seed(0)
    dropout = {"hidden_dropout_prob": 0.1, "attention_probs_dropout_prob": 0.1}
    model = transformers.AutoModelForImageClassification.from_pretrained(source, **dropout)
    data = [{"pixel_values": torch.randn(3, 42, 42), "labels": n % 2} for n in range(6)]
    with tempfile.TemporaryDirectory() as folder:
        arguments = transformers.TrainingArguments(
            folder,
            per_device_train_batch_size=2,
            max_steps=3,
            use_cpu=device.type == "cpu",
            dataloader_pin_memory=False,
            disable_tqdm=True,
            report_to=[],
            save_strategy="no",
        )
        transformers.Trainer(model, arguments, train_dataset=data).train()
    assert next(model.parameters()).device.type == device.type
    return digest(model.state_dict())


def measure(options: Any) -> dict[str, Any]:
    device, found = torch.device(options.device), {}
    for name in options.models:
        if name == "dinov2":
            found[name] = {"weights": fine_tuned(options.pretrained, device)}
        elif name not in OF_MONAI or importlib.util.find_spec("monai"):
            model, (images, _) = trained(name, device, options.steps)
            found[name] = {"weights": digest(model.state_dict())}
            found[name]["outputs"] = in_batches(name, model, images[0], options.batches)
            if name in LONG and options.long_steps:
                found[name]["later"] = digest(
                    trained(name, device, options.long_steps)[0].state_dict()
                )
        print(name, found.get(name, "needs MONAI"), file=sys.stderr, flush=True)
    return found


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--models", nargs="+", default=[*models.NAMES, "dinov2"])
    parser.add_argument("--pretrained", default=PRETRAINED, help="DINOv2's name or folder")
    parser.add_argument("--steps", type=int, default=2)
    parser.add_argument("--long-steps", type=int, default=200)
    parser.add_argument("--batches", type=int, nargs="*", default=[1, 3, 32])
    parser.add_argument("--simulate", action="store_true", help="use the simulated XPU")
    parser.add_argument("--stock", action="store_true", help="leave the mode off")
    parser.add_argument("--setting", default="unnamed")
    options = parser.parse_args()
    if options.simulate:
        simulate_xpu()
    xce.enable(portable=not options.stock)
    found = measure(options)
    print(json.dumps(found))
    if options.json:
        earlier = json.loads(options.json.read_text())["results"] if options.json.exists() else {}
        options.json.write_text(
            json.dumps({"results": {**earlier, options.setting: found}}, indent=1)
        )


if __name__ == "__main__":
    main()
