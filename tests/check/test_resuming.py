"""The code in docs/resuming.md, as it stands there."""

import random
import re
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

PAGE = Path(__file__).parents[2] / "docs" / "resuming.md"
FUNCTIONS, CALLBACK = re.findall(r"```python\n(.*?)```", PAGE.read_text(), re.DOTALL)


def seed_everything(seed):
    random.seed(seed), np.random.seed(seed), torch.manual_seed(seed)


def new_model():
    return nn.Sequential(nn.Linear(4, 16), nn.Dropout(), nn.Linear(16, 1))


def new_loader():
    return torch.utils.data.DataLoader(torch.arange(24.0).view(6, 4), batch_size=2, shuffle=True)


def loss_of(model, batch):
    return model(batch * random.random() + np.random.randn()).tanh().mean()


def test_a_loop_resumes_to_the_same_bits(device, tmp_path):
    exec(FUNCTIONS, page := {})
    device = torch.device(device)

    def train(seed, *, resume, restore=True):
        seed_everything(seed)
        model = new_model().to(device)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
        if resume:
            weights, states = torch.load(tmp_path / "saved", device, weights_only=True)
            model.load_state_dict(weights)
            if restore:
                page["set_random_states"](states, device)
        for epoch in range(int(resume), 2):
            for batch in new_loader():
                optimizer.zero_grad()
                loss_of(model, batch.to(device)).backward()
                optimizer.step()
            if epoch == 0:
                states = page["get_random_states"](device)
                torch.save([model.state_dict(), states], tmp_path / "saved")
        return model[0].weight

    whole = train(0, resume=False)
    assert torch.equal(train(1, resume=True), whole)
    assert not torch.equal(train(0, resume=True, restore=False), whole)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("validates", [None, 1.0, 0.5])
def test_lightning_resumes_to_the_same_bits(validates, xpu, tmp_path):
    lightning = pytest.importorskip("lightning")
    exec(FUNCTIONS + CALLBACK, page := {})

    class OnXPU(lightning.pytorch.accelerators.CPUAccelerator):
        def setup_device(self, device):
            torch.xpu.set_device(device)

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.model = new_model()

        def training_step(self, batch):
            return loss_of(self.model, batch)

        validation_step = training_step

        def configure_optimizers(self):
            return torch.optim.Adam(self.parameters())

    def train(seed, callbacks, checkpoint=None):
        seed_everything(seed)
        module = Module()
        every_epoch = lightning.pytorch.callbacks.ModelCheckpoint(
            tmp_path, "{epoch}", save_top_k=-1, save_on_train_epoch_end=True
        )
        lightning.Trainer(
            strategy=lightning.pytorch.strategies.SingleDeviceStrategy("xpu:0", OnXPU()),
            max_epochs=3,
            val_check_interval=validates,
            logger=False,
            enable_progress_bar=False,
            callbacks=[*callbacks, every_epoch],
        ).fit(module, new_loader(), new_loader() if validates else None, ckpt_path=checkpoint)
        return module.model[0].weight

    whole = train(0, [page["KeepRandomStates"]()])
    assert torch.equal(train(1, [page["KeepRandomStates"]()], tmp_path / "epoch=0.ckpt"), whole)
    assert not torch.equal(train(0, [], tmp_path / "epoch=0.ckpt"), whole)
