"""Changes to a training are called rounding or real, and a real one is named."""

import copy
import inspect
import io

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint


class Net(nn.Module):
    def __init__(self, dropout):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 8, 3), nn.GroupNorm(2, 8), nn.GELU())
        self.drop, self.head = nn.Dropout(dropout), nn.Linear(8 * 16, 10)
        self.align_corners = self.recomputes = False

    def forward(self, images):
        maps = self.stem(images)  # stem
        maps = F.interpolate(maps, 4, mode="bilinear", align_corners=self.align_corners)
        if self.recomputes:
            return self.head(checkpoint(self.drop, maps.flatten(1), use_reentrant=False))
        return self.head(self.drop(maps.flatten(1)))  # head


def line_of(comment):
    lines, first = inspect.getsourcelines(Net)
    return next(number for number, line in enumerate(lines, first) if f"# {comment}" in line)


def train(
    device="cpu",
    parts=1,
    dropout=0.0,
    edit=lambda model: None,
    wrap=lambda model: model,
    half=None,
    factor=1,
    rate=0.05,
    shift=0,
    steps=3,
    averaging=0.9,
    closure=False,
    **options,
):
    model = Net(dropout).to(device)
    edit(model)
    average, called = copy.deepcopy(model), wrap(model)
    optimizer = torch.optim.SGD(model.parameters(), rate, 0.9, nesterov=True, **options)
    for _ in range(steps):
        batch = (torch.randn(8, 3, 9, 9) + shift).to(device), torch.randint(10, [8]).to(device)

        def compute_gradients(batch=batch):
            optimizer.zero_grad()
            for images, labels in zip(*(each.chunk(parts) for each in batch)):
                with torch.autocast(device, half, enabled=bool(half)):
                    loss = F.cross_entropy(called(images), labels)
                (loss * factor / parts).backward()

        optimizer.step(compute_gradients if closure else compute_gradients())
        with torch.no_grad():
            for kept, new in zip(average.parameters(), model.parameters()):
                kept.lerp_(new, 1 - averaging)


def setting(path, **values):
    return lambda model: vars(model.get_submodule(path)).update(values)


def test_the_same_training_is_identical_with_a_closure_and_with_a_checkpoint(compared):
    found = compared(train, {"dropout": 0.3}, closure=True, edit=setting("", recomputes=True))
    assert (found["verdict"], found["steps"]) == ("identical", 3)


@pytest.mark.parametrize(
    "change",
    [
        {"parts": 4},
        {"edit": lambda model: model.to(memory_format=torch.channels_last), "foreach": True},
        {"parts": 2, "wrap": lambda model: torch.compile(model, backend="aot_eager")},
        {"parts": 2, "wrap": nn.Sequential},
    ],
    ids=["accumulation", "channels_last and foreach", "compiled", "renamed"],
)
def test_a_sound_change_is_rounding(compared, change):
    found = compared(train, **change)
    assert (found["verdict"], found["first"]) == ("rounding", None)
    assert 1e-6 < found["sensitivity"]["gradient"] < 1e-3
    assert "It would have taken a relative change of" in found["text"]


def test_another_device_draws_the_same_masks(compared, gpu):
    found = compared(train, {"dropout": 0.3}, device=gpu, parts=1)
    assert found["verdict"] in ("identical", "rounding")
    assert "each device draws other numbers" in found["text"]


@pytest.mark.parametrize(
    ("change", "what", "name", "step", "looks"),
    [
        ({"edit": setting("stem.1", eps=1e-3)}, "output", "Net.stem.1", 0, ""),
        ({"edit": setting("", align_corners=True)}, "input", "Net.drop", 0, "leads to this call"),
        ({"shift": 0.01}, "input", "Net", 0, "other data"),
        ({"edit": lambda m: m.head.reset_parameters()}, "weight", "Net.head.weight", 0, "initial"),
        ({"parts": 4, "factor": 4}, "gradient", "Net.head.bias", 0, "gradients are scaled by 4."),
        ({"rate": 0.1}, "weight", "Net.stem.0.weight", 1, "updates are scaled by 2,"),
        ({"dropout": 0.1}, "output", "Net.drop", 0, "other dropout: none, and then 0.1"),
        ({"averaging": 0.5}, "untrained weight", "Net.stem.0.weight", 2, ""),
    ],
    ids=["epsilon", "align_corners", "data", "start", "scale", "rate", "dropout", "average"],
)
def test_a_real_change_is_named(compared, change, what, name, step, looks):
    found = compared(train, **change)
    first = found["first"]
    assert (found["verdict"], first["what"], first["name"], first["step"]) == (
        *("different", what, name, step),
    )
    assert first["error"] > first["allowed"] and looks in found["text"]
    if name == "Net.stem.1":
        assert (first["module"], first["file"], first["line"]) == (
            *("Net.stem.1 (GroupNorm)", __file__, line_of("stem")),
        )


def test_a_change_that_bfloat16_would_hide_is_found_in_float32(compared):
    narrow = {"half": torch.bfloat16}
    found = compared(train, narrow, edit=setting("stem.2", approximate="tanh"))
    assert found["first"]["name"] == "Net.stem.2" and "both in float32" in found["text"]
    found = compared(train, **narrow)
    assert found["verdict"] == "rounding" and found["sensitivity"]["gradient"] < 1e-3


def test_masks_in_other_sizes_are_left_out_and_a_real_change_still_shows(compared):
    found = compared(train, {"dropout": 0.3}, parts=2)
    assert found["verdict"] == "rounding" and "Dropout was off in both runs" in found["text"]
    assert compared(train, {"dropout": 0.3}, parts=2, factor=2)["verdict"] == "different"


def test_draws_that_cannot_be_lined_up_are_not_blamed_on_the_change(compared):
    def noisy(model):
        return lambda images: model(images + torch.randn_like(images))

    found = compared(train, {"wrap": noisy}, parts=2)
    assert found["verdict"] is None and "no stream can line them up" in found["text"]


def test_an_inner_difference_that_reaches_no_result_is_only_noted(compared):
    def rescale(model):
        model.drop.forward = lambda values: values * 3
        model.head.forward = lambda values: F.linear(values / 3, model.head.weight, model.head.bias)

    found = compared(train, edit=rescale)
    assert found["verdict"] == "rounding" and "reaches no result: the output of" in found["text"]


def spoil_a_gradient(model):
    model.head.bias.register_hook(lambda gradient: gradient * torch.nan)


@pytest.mark.parametrize(
    ("first", "second", "reason"),
    [
        ({}, {"steps": 2}, "one ends after 3 optimizer steps"),
        ({"edit": spoil_a_gradient}, {"parts": 2}, "gradients hold NaN"),
        ({"wrap": lambda model: lambda x: (model(x) * 1e7).sin()}, {"parts": 2}, "could hide"),
    ],
    ids=["fewer steps", "NaN", "chaos"],
)
def test_what_cannot_be_told_is_no_pass(compared, first, second, reason):
    found = compared(train, first, **second)
    assert found["verdict"] is None and reason in found["text"]


def test_a_choice_that_rounding_flips_raises_no_alarm_and_hides_nothing_before_it(compared):
    class Detector(nn.Module):
        def __init__(self):
            super().__init__()
            self.score = nn.Sequential(nn.Linear(64, 32), nn.Linear(32, 1))
            self.head = nn.Linear(64, 32)

        def forward(self, boxes, order):
            scores = self.score(boxes)[:, 0]
            ties = (boxes[:, order] * 0.1).sum(1) + 0.1 - (boxes * 0.1).sum(1)
            return self.head(boxes[ties.topk(4).indices]).square().mean() / 1e5 + scores.mean()

    def step(order=slice(None), scale=1):
        model = Detector()
        model.score[0].register_forward_hook(lambda *call: call[2] * scale)
        model(torch.randn(200, 64), order).backward()
        torch.optim.SGD(model.parameters(), 0.1).step()

    found = compared(step, order=[*range(63, -1, -1)])
    assert found["verdict"] != "different" and "flips choices" in found["text"]
    assert compared(step, scale=1.01)["verdict"] == "different"


@pytest.mark.parametrize("foreach", [False, True])
def test_the_cpus_long_norm_is_rounding(compared, foreach):
    """In older versions of torch, it is off by thousands of roundings."""

    def clip(in_rows):
        weight = nn.Parameter(torch.zeros(2048, 4096))
        weight.grad = torch.rand(weight.shape)
        if in_rows:
            weight.grad /= weight.grad.square().sum(1).sum().sqrt()
        else:
            nn.utils.clip_grad_norm_(weight, 1, foreach=foreach)
        torch.optim.SGD([weight], 0.1).step()

    found = compared(clip, {"in_rows": False}, in_rows=True)
    assert found["verdict"] in ("identical", "rounding")


def test_steps_that_a_scaler_skips_are_not_blamed_on_the_change(compared):
    batches = torch.randn(4, 2, 8)

    def scaled(scale):
        model, scaler = nn.Linear(8, 8), torch.amp.GradScaler("cpu", scale, backoff_factor=1e-30)
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        for batch in batches:
            optimizer.zero_grad()
            scaler.scale(model(batch * 100).square().sum()).backward()
            scaler.step(optimizer), scaler.update()

    found = compared(scaled, {"scale": 1.0}, scale=2.0**127)
    assert found["verdict"] is None and "skips 0 of one run's steps and 1" in found["text"]


def test_a_saved_optimizers_settings_are_no_result(compared):
    def step(fused):
        model = nn.Linear(8, 8)
        optimizer = torch.optim.AdamW(model.parameters(), fused=fused)
        model(torch.randn(8)).square().sum().backward()
        optimizer.step()
        torch.save(optimizer.state_dict(), io.BytesIO())

    assert compared(step, {"fused": None}, fused=True)["verdict"] in ("identical", "rounding")


def test_attention_with_dropout_draws_alike_on_each_device(compared, gpu):
    def attend(device):
        layer = nn.TransformerEncoderLayer(16, 2, 16, dropout=0.2).to(device)
        layer(torch.randn(5, 2, 16).to(device)).sin().sum().backward()
        torch.optim.SGD(layer.parameters(), 0.1).step()

    assert compared(attend, {"device": "cpu"}, device=gpu)["verdict"] in ("identical", "rounding")


@pytest.mark.slow
def test_inductor_draws_the_same_masks(compared, device):
    found = compared(train, {"dropout": 0.3, "device": device}, wrap=torch.compile)
    assert found["verdict"] == "rounding" and "Inductor draws other numbers" in found["text"]


@pytest.mark.slow
def test_a_compiled_backward_that_leaves_float32_is_a_real_difference(compared):
    gradients = []

    def route(gate, values):
        with torch.autocast("cpu", enabled=False):
            return gate(values.float())

    def step(wrap):
        gate = nn.Linear(32, 4, bias=False)
        with torch.autocast("cpu", torch.bfloat16):
            output = wrap(route)(gate, torch.randn(16, 32))
        output.backward(torch.randn(16, 4))
        gradients.append(gate.weight.grad)
        torch.optim.SGD(gate.parameters(), 0.1).step()

    found = compared(step, {"wrap": lambda function: function}, wrap=torch.compile)
    has_the_fault = not torch.allclose(gradients[0], gradients[1], atol=1e-4)
    assert (found["verdict"] == "different") == has_the_fault
