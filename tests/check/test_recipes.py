"""Each command in docs/guides/trainers.md, as it stands there."""

import importlib.util
import json
import os
import shlex
import subprocess
import sysconfig
import textwrap

import numpy as np
import pytest
from PIL import Image
from support.docs import code_blocks, commands
from support.user_environment import user_environment

pytestmark = pytest.mark.slow

# The scripts set no seed. So two runs reach the same weights only if both were seeded.
START = """
    import os, zlib
    import torch

    def leave_result(model):
        weights = torch.cat([weight.detach().cpu().flatten() for weight in model.parameters()])
        with open(f"result-{os.getpid()}", "w") as file:
            print(weights.numel(), zlib.crc32(weights.numpy().tobytes()), file=file)
"""
MODEL = """
    model = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.Dropout(), torch.nn.Linear(8, 1))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    loader = torch.utils.data.DataLoader(torch.randn(8, 4), 4, shuffle=True)
    backward = torch.Tensor.backward
"""
LOOP = """
    for batch in loader:
        optimizer.zero_grad()
        backward(model(batch).square().mean())
        optimizer.step()
    leave_result(model)
"""
DISTRIBUTED = """
    torch.distributed.init_process_group("gloo")
    model = torch.nn.parallel.DistributedDataParallel(model)
"""
ACCELERATED = """
    from accelerate import Accelerator

    accelerator = Accelerator()
    model, optimizer, loader = accelerator.prepare(model, optimizer, loader)
    backward = accelerator.backward
"""
LIGHTNING = """
    class Module(lightning.LightningModule):
        def training_step(self, batch):
            assert batch.is_xpu
            assert (output := self.model(batch)).dtype == torch.bfloat16
            return output.square().mean()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=0.1)

    module = Module()
    module.model = model
    lightning.Trainer(strategy=strategy, plugins=[bfloat16], max_epochs=1).fit(module, loader)
    leave_result(model)
"""
DETR = """
    import albumentations as A, numpy as np
    from transformers import DetrForObjectDetection, Trainer, TrainingArguments

    augment = A.Compose([A.HorizontalFlip(), A.RandomBrightnessContrast(p=1)])

    class Images(torch.utils.data.Dataset):
        def __len__(self):
            return 4

        def __getitem__(self, index):
            image = np.random.default_rng(index).random((64, 64, 3), np.float32)
            return torch.from_numpy(augment(image=image)["image"]).permute(2, 0, 1)

    def collate(images):
        box = {"class_labels": torch.tensor([1]), "boxes": torch.tensor([[0.5, 0.5, 0.4, 0.4]])}
        return {"pixel_values": torch.stack(images), "labels": [box] * len(images)}

    model = DetrForObjectDetection.from_pretrained(
        "facebook/detr-resnet-50", num_labels=2, ignore_mismatched_sizes=True
    )
    arguments = TrainingArguments(
        "out",
        max_steps=2,
        per_device_train_batch_size=2,
        dataloader_num_workers=2,
        remove_unused_columns=False,
        save_strategy="no",
        report_to=[],
    )
    Trainer(model, arguments, collate, Images()).train()
    assert model.device.type == "xpu"
    leave_result(model)
"""


def follow(page, heading, folder, *, options=(), arguments=(), **variables):
    """Run the commands under that heading. Gives the report of `check`."""
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
    for command, *rest in commands(page, heading):
        result = subprocess.run(
            ["xpu-compile-enable", command, *options, "--json", *rest, *arguments],
            cwd=folder,
            env=user_environment(PATH=path, **variables),
            capture_output=True,
            text=True,
        )
        assert result.returncode == 0, result.stdout + result.stderr
    return json.loads(result.stdout)


def assert_repeats(report, folder, *, processes=1):
    assert (report["repeatable"], report["steps"]) == (True, 2)
    results = [path.read_text() for path in folder.glob("result-*")]
    assert len(results) == 2 * processes and len(set(results)) == 1


def test_torchrun(check):
    check.write(START, MODEL, DISTRIBUTED, LOOP, "torch.distributed.destroy_process_group()")
    assert_repeats(
        follow("guides/trainers.md", "torchrun", check.folder), check.folder, processes=2
    )


def test_accelerate(check):
    pytest.importorskip("accelerate")
    check.write(START, MODEL, ACCELERATED, LOOP)
    assert_repeats(follow("guides/trainers.md", "accelerate", check.folder), check.folder)


def test_lightning(check):
    pytest.importorskip("lightning")
    check.write(START, MODEL, code_blocks("guides/trainers.md", "Lightning"), LIGHTNING)
    report = follow("guides/trainers.md", "Lightning", check.folder, options=["--simulate"])
    assert_repeats(report, check.folder)


def test_trainer(check):
    pytest.importorskip("transformers")
    check.write(START, DETR)
    offline = {"NO_ALBUMENTATIONS_UPDATE": "1"}
    report = follow(
        "guides/trainers.md", "Trainer", check.folder, options=["--simulate"], **offline
    )
    assert_repeats(report, check.folder)


def test_ultralytics(tmp_path):
    if not importlib.util.find_spec("ultralytics"):  # importing it would write its settings
        pytest.skip("needs ultralytics")
    for folder in ("images", "labels", "settings/Ultralytics"):
        (tmp_path / folder).mkdir(parents=True)
    for index in range(4):
        pixels = np.random.default_rng(index).integers(256, size=(64, 64, 3), dtype=np.uint8)
        Image.fromarray(pixels).save(tmp_path / f"images/{index}.png")
        (tmp_path / f"labels/{index}.txt").write_text("0 0.5 0.5 0.6 0.6")
    (tmp_path / "data.yaml").write_text("{train: images, val: images, names: [thing]}")
    (tmp_path / "settings/Ultralytics/Arial.ttf").touch()  # or it would be downloaded
    small = shlex.split("epochs=1 imgsz=64 batch=2 nbs=2 amp=False plots=False pretrained=False")
    offline = {"YOLO_OFFLINE": "true", "YOLO_CONFIG_DIR": str(tmp_path / "settings")}
    report = follow(
        "guides/trainers.md",
        "Ultralytics",
        tmp_path,
        arguments=[*small, f"project={tmp_path}/runs"],
        **offline,
    )
    assert (report["repeatable"], report["steps"]) == (True, 2)
    assert len([*tmp_path.glob("runs/**/last.pt")]) == 2


def test_a_shell_script(check):
    check.write(START, MODEL, LOOP)
    (check.folder / "train.sh").write_text("#!/bin/sh\nexport PYTHONPATH=$PWD\npython train.py\n")
    assert_repeats(follow("guides/trainers.md", "A shell script", check.folder), check.folder)


def test_a_notebook(check):
    def write(*sources):
        cells = [{"cell_type": "code", "source": textwrap.dedent(each)} for each in sources]
        title = {"cell_type": "markdown", "source": "# Training"}
        notebook = {"nbformat": 4, "cells": [title, *cells]}
        (check.folder / "train.ipynb").write_text(json.dumps(notebook))

    write(START, MODEL, LOOP)
    assert_repeats(follow("guides/trainers.md", "A notebook", check.folder), check.folder)

    write(START, "%env UNUSED=1\ntorch.ones(1) * os.getpid()")
    difference = check.difference("train.ipynb")
    assert (difference["cell"], difference["line"]) == (3, 2)
