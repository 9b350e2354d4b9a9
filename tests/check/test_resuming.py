"""The code in docs/guides/resuming.md, as it stands there, and `check --weights` as its proof."""

import random

import numpy as np
import pytest
import torch
from support.docs import code_blocks, commands
from torch import nn

OWN_LOOP = code_blocks("guides/resuming.md", "In your own loop")
MIDDLE_OF_AN_EPOCH = code_blocks("guides/resuming.md", "In the middle of an epoch")
CALLBACK = code_blocks("guides/resuming.md", "In Lightning")
KEEP_XPU_STATE = code_blocks("guides/resuming.md", "In Trainer")
STRATEGY = code_blocks("guides/trainers.md", "Lightning")


def seed_everything(seed):
    random.seed(seed), np.random.seed(seed), torch.manual_seed(seed)


def new_model():
    return nn.Sequential(nn.Linear(4, 16), nn.Dropout(), nn.Linear(16, 1))


def new_loader():
    return torch.utils.data.DataLoader(torch.arange(24.0).view(6, 4), batch_size=2, shuffle=True)


def loss_of(model, batch):
    return model(batch * random.random() + np.random.randn()).tanh().mean()


def test_a_loop_resumes_to_the_same_bits(device, tmp_path):
    exec(OWN_LOOP, page := {})
    device = torch.device(device)

    def train(seed, *, resume, restore=True):
        seed_everything(seed)
        model = new_model().to(device)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
        parts = {"model": model, "optimizer": optimizer}
        if resume:
            page["load"](tmp_path / "saved", parts, device)
            if not restore:
                seed_everything(seed)
        for epoch in range(int(resume), 2):
            for batch in new_loader():
                optimizer.zero_grad()
                loss_of(model, batch.to(device)).backward()
                optimizer.step()
            if epoch == 0:
                page["save"](tmp_path / "saved", parts, device)
        return model[0].weight

    whole = train(0, resume=False)
    assert torch.equal(train(1, resume=True), whole)
    assert not torch.equal(train(0, resume=True, restore=False), whole)


class Augmented(torch.utils.data.Dataset):
    def __len__(self):
        return 12

    def __getitem__(self, index):
        return torch.rand(4) * random.random() + np.random.randn() + index


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("saved_after", [1, 3, 6, 8])
def test_the_middle_of_an_epoch_resumes_to_the_same_bits(saved_after, workers, tmp_path):
    pytest.importorskip("torchdata")
    exec(OWN_LOOP + MIDDLE_OF_AN_EPOCH, page := {})
    cpu, path, steps_in_epoch = torch.device("cpu"), tmp_path / "saved", 6

    def train(seed, step):
        seed_everything(seed)
        model = new_model()
        optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
        options = {"batch_size": 2, "shuffle": True, "num_workers": workers}
        loader = page["resumable_loader"](Augmented(), **options)
        parts = {"model": model, "optimizer": optimizer, "loader": loader}
        batches = page["resume_epoch"](path, parts, cpu) if step else iter(loader)
        while True:
            while (batch := next(batches, None)) is not None:
                optimizer.zero_grad()
                loss_of(model, batch).backward()
                optimizer.step()
                step += 1
                if step == saved_after:
                    page["save"](path, parts, cpu)
            if step >= 3 * steps_in_epoch:
                return model[0].weight
            batches = iter(loader)

    assert torch.equal(train(0, step=0), train(1, step=saved_after))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("validates", [None, 1.0, 0.5])
def test_lightning_resumes_to_the_same_bits(validates, xpu, tmp_path):
    lightning = pytest.importorskip("lightning")
    exec(OWN_LOOP + CALLBACK, page := {})

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.model = new_model()

        def training_step(self, batch):
            assert batch.is_xpu
            return loss_of(self.model, batch)

        validation_step = training_step

        def configure_optimizers(self):
            return torch.optim.Adam(self.parameters())

    def train(seed, callbacks, checkpoint=None):
        seed_everything(seed)
        exec(STRATEGY, page)
        module = Module()
        every_epoch = lightning.pytorch.callbacks.ModelCheckpoint(
            tmp_path, "{epoch}", save_top_k=-1, save_on_train_epoch_end=True
        )
        lightning.Trainer(
            strategy=page["strategy"],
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


WEIGHTS = ("--seed=0", "--weights", "--json")
MIXED_PRECISION = """
    import sys

    cpu = torch.device("cpu")
    model = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.Dropout(), torch.nn.Linear(8, 1))
    optimizer = torch.optim.Adam(model.parameters())
    parts = {
        "model": model,
        "optimizer": optimizer,
        "scheduler": torch.optim.lr_scheduler.StepLR(optimizer, 3),
        "scaler": torch.amp.GradScaler("cpu", 3.0, growth_factor=1.7, growth_interval=1),
    }
    data = torch.arange(24.0).view(6, 4).sin()
    first = 0
    if "--resume" in sys.argv:
        load("saved.pt", {name: part for name, part in parts.items() if name not in sys.argv}, cpu)
        first = 2
        if "random" in sys.argv:
            torch.manual_seed(0)
        if "order" in sys.argv:
            data = data.flip(0)
    for step in range(first, 6):
        optimizer.zero_grad()
        parts["scaler"].scale(model(data[step]).square().sum()).backward()
        parts["scaler"].step(optimizer)
        parts["scaler"].update()
        parts["scheduler"].step()
        if step == 1:
            save("saved.pt", parts, cpu)
"""


@pytest.mark.slow
def test_check_says_what_a_resumed_loop_left_out(check):
    check.write(OWN_LOOP, MIXED_PRECISION)
    (_, *whole), (_, *resumed) = commands("guides/resuming.md")
    check(*whole, status=0)
    report = check("--json", *resumed, status=0)
    assert (report["resumed_at"], report["steps"]) == (2, 4)

    for left_out, step, state in [
        (["scheduler"], 3, ["learning-rate"]),
        (["optimizer", "scaler", "random"], 2, ["optimizer", "loss-scale", "random-state"]),
        (["order"], 2, []),
    ]:
        difference = check.difference(*resumed, *left_out)
        assert (difference["step"], difference["state"]) == (step, state)
        assert difference["operator"] is difference["cause"] is difference["line"] is None
        assert ("the data's order" in difference["advice"]) == (not state)


WITH_LIGHTNING = """
    import sys

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.model = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.Dropout())

        def training_step(self, batch):
            return self.model(batch).square().mean()

        def configure_optimizers(self):
            return torch.optim.Adam(self.parameters())

    every_epoch = lightning.pytorch.callbacks.ModelCheckpoint(".", "{epoch}", save_top_k=-1)
    callbacks = [every_epoch, KeepRandomStates()]
    loader = torch.utils.data.DataLoader(torch.rand(4, 4), batch_size=2, shuffle=True)
    trainer = lightning.Trainer(accelerator="cpu", max_epochs=3, callbacks=callbacks)
    trainer.fit(Module(), loader, ckpt_path="epoch=0.ckpt" if "resume" in sys.argv else None)
"""


@pytest.mark.slow
def test_check_proves_a_resume_in_lightning(check):
    pytest.importorskip("lightning")
    check.write(OWN_LOOP, CALLBACK, WITH_LIGHTNING)
    check(*WEIGHTS, "--save=whole", "train.py", status=0)
    report = check(*WEIGHTS, "--against=whole", "train.py", "resume", status=0)
    assert (report["resumed_at"], report["steps"]) == (2, 4)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_trainer_resumes_on_xpu_only_with_the_callback(xpu, tmp_path):
    transformers = pytest.importorskip("transformers")
    exec(KEEP_XPU_STATE, page := {})

    class Model(nn.Sequential):
        def forward(self, values):
            assert values.is_xpu
            return {"loss": super().forward(values).square().mean()}

    def train(resumed, *, keeps_the_state):
        seed_everything(0)
        options = {"max_steps": 4, "save_steps": 2, "report_to": [], "disable_tqdm": True}
        trainer = transformers.Trainer(
            Model(*new_model()),
            transformers.TrainingArguments(tmp_path, dataloader_pin_memory=False, **options),
            train_dataset=[{"values": values} for values in torch.rand(32, 4)],
            callbacks=[page["KeepXPUState"](resumed)] * keeps_the_state,
        )
        trainer.train(resume_from_checkpoint=resumed)
        return trainer.model[0].weight

    whole, middle = train(None, keeps_the_state=True), str(tmp_path / "checkpoint-2")
    assert torch.equal(train(middle, keeps_the_state=True), whole)
    assert not torch.equal(train(middle, keeps_the_state=False), whole)
