import json

import lightning
import models
import torch
from lightning.pytorch.accelerators import CPUAccelerator
from lightning.pytorch.strategies import SingleDeviceStrategy
from training import weights_hash

from xpu_compile_enable.testing import simulate_xpu


class XPUAccelerator(CPUAccelerator):
    """Lightning has no accelerator for XPU, so its users bring their own."""

    def setup_device(self, device):
        torch.xpu.set_device(device)


class Detector(lightning.LightningModule):
    def __init__(self, task):
        super().__init__()
        self.model, self.task = task.model, task

    def training_step(self, batch):
        return self.task.loss(self.model, *batch)

    def configure_optimizers(self):
        return self.task.optimizer(self.parameters())


simulate_xpu()
task = models.build("mask_rcnn", small=True)
untrained = weights_hash(task.model)
trainer = lightning.Trainer(
    strategy=SingleDeviceStrategy("xpu:0", accelerator=XPUAccelerator()),
    deterministic=True,
    max_steps=3,
    barebones=True,
)
trainer.fit(Detector(task), torch.utils.data.DataLoader([task.batch], batch_size=None))
print(json.dumps({"untrained": untrained, "trained": weights_hash(task.model)}))
